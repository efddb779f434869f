// What a net puts out, as the log shows it.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "caffe/comm/communicator.hpp"
#include "caffe/device/memory.hpp"
#include "caffe/net.hpp"
#include "caffe/solvers/watcher.hpp"

namespace caffe::core {

struct NetOutput {
  BlobBase* blob;
  std::string name;
  double loss_weight;
};

template <typename Dtype>
std::vector<NetOutput> OutputsOf(const Net<Dtype>& net) {
  std::vector<NetOutput> outputs;
  for (const int id : net.output_blob_indices()) {
    outputs.push_back({net.blobs()[id].get(), net.blob_names()[id], net.blob_loss_weights()[id]});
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
/// added up on the device, which is waited for only when they are read.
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

 private:
  std::vector<double> Means(const Buffer& sums) const;

  Device device_;
  std::vector<NetOutput> outputs_;
  std::vector<BlobBase*> losses_;
  std::vector<Buffer> output_sums_;
  Buffer loss_sum_;
  int passes_ = 0;
};

}  // namespace caffe::core
