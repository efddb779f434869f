// What a net puts out, as the log shows it.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "caffe/comm/communicator.hpp"
#include "caffe/detection/metrics/average_precision.hpp"
#include "caffe/device/memory.hpp"
#include "caffe/net.hpp"
#include "caffe/train/report/watcher.hpp"

namespace caffe::core {

struct NetOutput {
  BlobBase* blob;
  std::string name;
  double loss_weight;
  /// Set if it holds DetectionEvaluate's rows, whose score is their mean average precision.
  std::optional<ApVersion> detections;
};

template <typename Dtype>
std::vector<NetOutput> OutputsOf(
    const Net<Dtype>& net, const SolverParameter& solver = SolverParameter::default_instance()) {
  std::set<const BlobBase*> verdicts;
  for (size_t i = 0; i < net.layers().size(); ++i) {
    if (net.layers()[i]->layer_param().type() == "DetectionEvaluate")
      verdicts.insert(net.top_vecs()[i][0]);
  }
  std::vector<NetOutput> outputs;
  for (const int id : net.output_blob_indices()) {
    BlobBase* blob = net.blobs()[id].get();
    outputs.push_back({blob, net.blob_names()[id], net.blob_loss_weights()[id]});
    if (verdicts.contains(blob) || (solver.eval_type() == "detection" && blob->num_axes() == 4 &&
                                    blob->width() == kVerdictColumns)) {
      outputs.back().detections = ParseApVersion(solver.ap_version());
    }
  }
  return outputs;
}

/// The blobs that have a loss weight.
template <typename Dtype>
std::vector<BlobBase*> LossesOf(const Net<Dtype>& net) {
  std::vector<BlobBase*> losses;
  for (size_t id = 0; id < net.blob_loss_weights().size(); ++id) {
    if (net.blob_loss_weights()[id] != 0) losses.push_back(net.blobs()[id].get());
  }
  return losses;
}

/// "loss = 0.5 (* 2 = 1 loss)", or for an output without a loss weight "accuracy = 0.9".
std::string DescribeScore(const NetOutput& output, double value);

/// The means of a net's loss and of each element of its outputs, over several passes. They are
/// added up on the device, which is waited for only when they are read. An output of detections has
/// one value instead, over the passes of rank 0, which runs all of such a net's.
class MeanScores {
 public:
  MeanScores(Device device, std::vector<NetOutput> outputs, std::vector<BlobBase*> losses);

  /// Call it after each pass. An element that some passes lack counts as 0 in those.
  void Add();
  /// Adds the passes of all other ranks, each of which must call it too.
  void Merge(Communicator& ranks);

  double Loss() const;
  /// The first element of the output of this name. NaN if no pass gave it any.
  double Mean(const std::string& output) const;
  /// DescribeScore for each element of each output.
  std::vector<std::string> Lines() const;
  /// The same as numbers.
  std::vector<Score> Values() const;
  /// Warns of classes that had no objects, and logs the average precision of `each` if asked.
  void LogClasses(bool each) const;

 private:
  struct Detector {
    ApVersion version;
    AveragePrecisions precisions;
    /// Once the ranks have merged.
    std::optional<double> agreed;
  };

  std::vector<double> Means(const Buffer& sums) const;
  std::vector<double> ScoreOf(size_t output) const;

  Device device_;
  std::vector<NetOutput> outputs_;
  std::vector<BlobBase*> losses_;
  std::vector<Buffer> output_sums_;
  /// By the index of their output.
  std::map<size_t, Detector> detectors_;
  Buffer loss_sum_;
  int passes_ = 0;
};

}  // namespace caffe::core
