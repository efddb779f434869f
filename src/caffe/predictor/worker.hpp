#pragma once

#include "caffe/compiler/runtime/lanes.hpp"
#include "caffe/net.hpp"
#include "caffe/net/shared_weights.hpp"
#include "caffe/predictor.hpp"

namespace caffe::core {

/// One call of a Predictor at a time: a net with activations of its own, over shared weights.
/// It may move between threads, whose Caffe::mode() must be that in which it was made.
class PredictorWorker {
 public:
  /// `owner` is the net of `param` that holds the weights, and never runs.
  PredictorWorker(const NetParameter& param, const SourceLines& lines, const Net<float>& owner,
                  SharedWeights& shared, const std::vector<Predictor::Port>& outputs);

  /// Whether its last call had inputs of these shapes, so that it has their program.
  bool Fits(const std::vector<Predictor::Input>& inputs) const;
  void Reshape(const std::vector<Predictor::Shape>& inputs);
  /// Does not wait for the GPU, where the work follows what is on `stream` now.
  void Forward(const std::vector<Predictor::Input>& inputs, Stream stream);
  const Blob<float>& output(size_t index) const { return *outputs_[index]; }
  void Deliver(size_t index, float* values, Predictor::Memory memory);
  /// Waits for the GPU, or makes `stream` wait for it.
  void Finish(bool wait, Stream stream);

 private:
  void ShareWeights(const Net<float>& owner, SharedWeights& shared);
  void Feed(Blob<float>& blob, const Predictor::Input& input);

  Device device_;
  Lanes lanes_;
  std::optional<Event> stream_event_;
  std::unique_ptr<Net<float>> net_;
  Blobs<float> outputs_;
  uint64_t key_ = Caffe::random_key();
};

}  // namespace caffe::core
