#pragma once

#include "caffe/compiler/runtime/lanes.hpp"
#include "caffe/layers/recurrent_layer.hpp"
#include "caffe/model/mode_device.hpp"
#include "caffe/model/run_options.hpp"
#include "caffe/net.hpp"
#include "caffe/net/executor.hpp"
#include "caffe/net/lowering.hpp"
#include "caffe/net/shared_weights.hpp"
#include "caffe/predictor.hpp"

namespace caffe::core {

/// One call of a Predictor at a time: a net with activations of its own, over shared weights.
/// On a GPU it feeds the net on the main stream, and runs it on one of its own.
/// It may move between threads, whose Caffe::mode() must be that in which it was made.
class PredictorWorker {
 public:
  /// `owner` is the net of `param` that holds the weights, and never runs.
  PredictorWorker(const NetParameter& param, const SourceLines& lines, const Net<float>& owner,
                  SharedWeights& shared, const std::vector<Predictor::Port>& outputs)
      : device_(ModeDevice()), lanes_(device_) {
    net_ = std::make_unique<Net<float>>(param, lines, RunOptions{.quiet = true, .unfilled = true});
    net_->executor().set_lanes(&lanes_);
    net_->set_precision(owner.precision());
    for (const Predictor::Port& port : outputs) {
      outputs_.push_back(net_->blob_by_name(port.name).get());
      net_->executor().Keep(outputs_.back(), /*with_diff=*/false);
    }
    for (const auto& layer : net_->layers()) {
      if (auto* each = dynamic_cast<RecurrentLayer<float>*>(layer.get()))
        recurrent_.push_back(each);
    }
    ShareWeights(owner, shared);
    if (device_ == Device::kGpu) stream_ = MakeStream(/*urgent=*/true);
  }

  /// Whether its last call had inputs of these shapes, so that it has their program.
  bool Fits(const std::vector<Predictor::Input>& inputs) const {
    return std::ranges::equal(inputs, net_->input_blobs(), [](const auto& input, const auto* blob) {
      return input.shape == blob->shape();
    });
  }

  void Reshape(const std::vector<Predictor::Shape>& inputs) {
    for (size_t i = 0; i < inputs.size(); ++i) net_->input_blobs()[i]->Reshape(inputs[i]);
    net_->Reshape();
  }

  /// Does not wait for the GPU, where the work follows what is on `stream` now.
  void Forward(const std::vector<Predictor::Input>& inputs, Stream stream) {
    order_.Follow(kMainStream, stream);
    if (std::exchange(in_flight_, true)) order_.Follow(kMainStream, stream_.get());
    for (size_t i = 0; i < inputs.size(); ++i) Feed(*net_->input_blobs()[i], inputs[i]);
    // The last call on this worker may have been another caller's.
    for (RecurrentLayer<float>* layer : recurrent_) layer->Reset();
    net_->Run({.lean = true, .key = ++key_, .stream = stream_.get()});
  }

  const Blob<float>& output(size_t index) const { return *outputs_[index]; }
  /// Host memory has the values on return.
  void Deliver(size_t index, float* values, Predictor::Memory memory) {
    const TensorDesc plain{Shape(outputs_[index]->shape()), DType::kF32};
    if (plain.bytes() == 0) return;
    Storage& storage = outputs_[index]->data_storage();
    const bool to_gpu = memory == Predictor::Memory::kGpu;
    if (!to_gpu && (device_ == Device::kCpu || storage.held_on(Device::kCpu)))
      return CopyBytes(Device::kCpu, values, storage.Read(Device::kCpu), plain.bytes());
    // In the format that was written, or the Storage would convert it on the main stream.
    const Shape shape = storage.NativeFormat(device_, plain.shape).value_or(plain).shape;
    const TensorDesc written = storage.WrittenFormat(device_, shape).value_or(plain);
    const void* const result = storage.Read(device_, written);
    const Stream stream = stream_.get();
    order_.Follow(stream, kMainStream);
    const auto convert = [&](void* to) {
      ConvertTensor(device_, written, result, written.Plain(DType::kF32), to, /*accumulate=*/false,
                    stream);
    };
    if (to_gpu) return convert(values);
    if (pinned_.size() < plain.bytes()) pinned_ = Buffer::Pinned(plain.bytes());
    if (plain.bytes() <= Uploader::kMostMapped) {
      convert(pinned_.data());
      Synchronize(stream);
    } else {
      converted_.Reserve(device_, plain.bytes());
      convert(converted_.data());
      Download(pinned_.data(), converted_.data(), plain.bytes(), stream);
    }
    CopyBytes(Device::kCpu, values, pinned_.data(), plain.bytes());
  }

  /// Waits for the GPU, or makes `stream` wait for it.
  void Finish(bool wait, Stream stream) {
    if (wait && stream_) Synchronize(stream_.get());
    in_flight_ = !wait;
    if (!wait) order_.Follow(stream, stream_.get());
    net_->executor().CheckLabels(/*wait=*/false);
  }

 private:
  void ShareWeights(const Net<float>& owner, SharedWeights& shared) {
    const std::scoped_lock lock(shared.mutex);
    net_->executor().set_shared_weights(&shared);
    for (int layer = 0; layer < std::ssize(net_->layers()); ++layer) {
      Layer<float>& each = *net_->layers()[layer];
      // Only lowered layers reach their blobs under the lock. Others may even write to them.
      const bool lowered = IsBuiltin(typeid(each));
      const auto& ours = each.blobs();
      for (size_t i = 0; i < ours.size(); ++i) {
        const Blob<float>& theirs = *owner.layers()[layer]->blobs().at(i);
        if (lowered) {
          ours[i]->ShareData(theirs);
        } else {
          std::ranges::copy(theirs.host_data(), ours[i]->mutable_host_data().begin());
        }
      }
    }
  }

  void Feed(Blob<float>& blob, const Predictor::Input& input) {
    const bool same_shape = blob.shape() == input.shape;
    if (!same_shape) blob.Reshape(input.shape);
    Storage& storage = blob.data_storage();
    const TensorDesc plain{Shape(input.shape), DType::kF32};
    const bool uploads = device_ == Device::kGpu && input.memory == Predictor::Memory::kHost;
    // Straight into the format that the first layer reads, if kernels can read the values.
    const bool aligned = uploads || reinterpret_cast<uintptr_t>(input.values) % 16 == 0;
    const TensorDesc native =
        same_shape && aligned ? storage.PreferredFormat(device_, plain.shape) : plain;
    if (uploads) return storage.Assign(plain, input.values, native);
    ConvertTensor(device_, plain, input.values, native, storage.Write(device_, native));
  }

  Device device_;
  Lanes lanes_;
  std::shared_ptr<CUstream_st> stream_;
  StreamOrder order_;
  /// Whether the last call may still be running.
  bool in_flight_ = false;
  Buffer converted_, pinned_;
  std::unique_ptr<Net<float>> net_;
  Blobs<float> outputs_;
  std::vector<RecurrentLayer<float>*> recurrent_;
  uint64_t key_ = Caffe::random_key();
};

}  // namespace caffe::core
