// What a net puts out, as the log shows it.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "caffe/comm/communicator.hpp"
#include "caffe/detection/metrics/average_precision.hpp"
#include "caffe/device/memory.hpp"
#include "caffe/net.hpp"
#include "caffe/net/executor.hpp"
#include "caffe/train/report/watcher.hpp"
#include "caffe/train/solver/layer_traits.hpp"

namespace caffe::core {

struct NetOutput {
  BlobBase* blob;
  std::string name;
  double loss_weight;
  /// Set if it holds DetectionEvaluate's rows, whose score is their mean average precision.
  std::optional<ApVersion> detections;
  /// Set if it is a share of these labels, as an accuracy is; `by_class` if of each class's.
  std::optional<LayerTraits::Labels> labels;
  bool by_class = false;
  /// Whether it holds MeanIoU's counts, whose score is their mean intersection over union.
  bool class_counts = false;
};

template <typename Dtype>
std::vector<NetOutput> OutputsOf(const Net<Dtype>& net) {
  std::vector<NetOutput> outputs;
  for (const int id : net.output_blob_indices()) {
    outputs.push_back({net.blobs()[id].get(), net.blob_names()[id], net.blob_loss_weights()[id]});
  }
  return outputs;
}

/// Works out how each of a net's `outputs` is averaged over a test, and has lean passes keep the
/// labels that this needs. The net's shapes must be current.
std::vector<NetOutput> PrepareScores(Executor& net, std::vector<NetOutput> outputs,
                                     const SolverParameter& solver = {});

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
/// added up on the device, which is waited for only when they are read. An accuracy is over all the
/// labels that counted, however they were spread over the passes. An output of detections has one
/// value, over the passes of rank 0, which runs all of such a net's.
class MeanScores {
 public:
  MeanScores(Device device, std::vector<NetOutput> outputs, std::vector<BlobBase*> losses);

  /// Call it after each pass. An element that some passes lack counts as 0 in those. `share`
  /// is how much of a whole batch the pass had.
  void Add(double share = 1);
  /// Adds the passes of all other ranks, each of which must call it too.
  void Merge(Communicator& ranks);

  double Loss() const;
  /// The first element of the output of this name. NaN if no pass gave it any.
  double Mean(const std::string& output) const;
  /// DescribeScore for each element of each output.
  std::vector<std::string> Lines() const;
  /// The means of each output.
  std::vector<Score> Values() const;
  /// Warns of classes that had no objects, and logs the average precision of `each` if asked.
  void LogClasses(bool each) const;

 private:
  struct Detector {
    ApVersion version;
    AveragePrecisions precisions;
    /// The score of rank 0, once the ranks have merged.
    std::optional<double> agreed;
  };

  std::vector<double> ToHost(const Buffer& sums) const;
  std::vector<double> ScoreOf(size_t output) const;

  Device device_;
  std::vector<NetOutput> outputs_;
  std::vector<BlobBase*> losses_;
  /// By output, with a double for each element. Only a share of labels has counts.
  std::vector<Buffer> output_sums_, label_counts_;
  /// By the index of their output.
  std::map<size_t, Detector> detectors_;
  Buffer loss_sum_;
  double passes_ = 0;
};

}  // namespace caffe::core
