#pragma once

#include "caffe/diagnosis/configuration.hpp"
#include "caffe/diagnosis/fixed_batch.hpp"
#include "caffe/net.hpp"

namespace caffe::core {

struct Trial {
  bool backward = false;
  /// Trials with the same seed draw the same random numbers, on any device.
  unsigned seed = 1;
  /// For one layer: perturbs its tops and their gradients before it runs backward.
  double noise = 0;
  uint64_t noise_key = 0;
  /// For the whole net: runs the lean plan, and not one layer at a time.
  bool fused = false;
};

struct TrialResults {
  HostTensors forward, backward;
  /// For the whole net: the layer that each gradient belongs to, or -1 for an input's.
  std::vector<int> owners;
};

/// A net in one configuration. Each call makes that the calling thread's configuration, and its
/// results depend only on its arguments.
class TrialNet {
 public:
  TrialNet(const FixedBatchNet& source, const Configuration& configuration);

  Net<float>& net() { return *net_; }
  const Configuration& configuration() const { return configuration_; }
  bool has_loss() const;

  /// Moves on to a layer, once those before it have run, and rounds its bottoms to the types in
  /// which they would reach it. Returns whether any is in half precision.
  bool MoveTo(int layer, HostTensors& bottoms);
  /// Runs that layer, backward from random gradients. Gives its tops and parameters, and the
  /// gradients of its bottoms and parameters.
  TrialResults RunLayer(const HostTensors& bottoms, const HostTensors& params, const Trial& trial);

  /// Runs backward from the losses, or without any from random gradients. Gives the outputs, and
  /// as one tensor for each layer the gradients of its parameters; if the net forces them, also
  /// those of its inputs. `params` is by layer.
  TrialResults RunNet(const HostTensors& inputs, const std::vector<HostTensors>& params,
                      const Trial& trial);

 private:
  /// Makes a net run one layer at a time.
  struct Unfuser : Net<float>::Callback {
    void run(int) override {}
  };

  void ChooseOutputs();
  void PutBottom(int index, const HostTensor& tensor);
  /// Sets a layer's parameters, clears their gradients, and resets any state that the layer keeps.
  void PutParams(int layer, const HostTensors& params);
  TrialResults RunLayerOnce(const HostTensors& bottoms, const HostTensors& params,
                            const Trial& trial, float scale);
  TrialResults RunNetOnce(const HostTensors& inputs, const std::vector<HostTensors>& params,
                          const Trial& trial, float scale);
  template <typename Run>
  TrialResults WithLossScale(Run run);

  Configuration configuration_;
  bool forced_;
  Unfuser unfuser_;
  std::unique_ptr<Net<float>> net_;
  std::map<int, std::string> first_states_;  // By layer.
  std::set<int> outputs_;
  int layer_ = 0;
  /// The formats in which each blob, and each bottom of `layer_`, was last written.
  std::vector<std::optional<TensorDesc>> formats_, bottom_formats_;
};

}  // namespace caffe::core
