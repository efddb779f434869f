// Compares a net's results in two configurations.
//
// Errors grow from layer to layer, and one flipped ReLU changes a gradient by far more than any
// rounding. So each layer is first run by itself, on the same operands on both sides, where only
// its own arithmetic shows. Then the fused plan is compared with the unfused layers. Its bounds are
// measured, by running those layers on operands that are perturbed by a rounding error.
#pragma once

#include "caffe/diagnosis/trial_net.hpp"
#include "caffe/diagnosis/verdict.hpp"

namespace caffe::core {

struct VerifyOptions {
  Configuration tested, against;
  std::vector<std::string> weights;
  bool backward = true;
  /// See FixBatch.
  int batch = 0;
};

/// The error that one layer may have in this precision, unless its sums cancel.
double LayerBound(Precision precision);

/// It changes the calling thread's mode, precision, engine and seed.
class Verifier {
 public:
  Verifier(const NetParameter& param, const SourceLines& lines, const VerifyOptions& options);

  Net<float>& tested_net() { return tested_->net(); }
  /// Call it once.
  Verdict Run();

 private:
  void ChooseParams(const std::vector<std::string>& weights);
  double BoundOfPrecisions() const;
  /// Returns the layer's tops.
  HostTensors CheckLayer(int layer, HostTensors bottoms, LayerVerdict& verdict);
  TrialResults RunExpected(const HostTensors& bottoms, const HostTensors& params, Trial& trial,
                           LayerVerdict& verdict);
  bool DrawsItsOwnNumbers(int layer, const HostTensors& bottoms, const HostTensors& tops,
                          double bound);
  void CheckPlans();

  FixedBatchNet source_;
  std::optional<TrialNet> expected_, tested_;
  std::vector<HostTensors> params_;  // By layer.
  bool backward_;
  /// Whether the net has no loss, so that it runs backward only for this check.
  bool forced_ = false;
  bool plans_run_backward_;
  bool plans_repeat_ = true;
  Verdict verdict_;
  std::map<int, size_t> rows_;  // In the verdict, by layer.
};

}  // namespace caffe::core
