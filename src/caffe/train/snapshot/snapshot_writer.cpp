#include "caffe/train/snapshot/snapshot_writer.hpp"

#include <csignal>
#include <cstring>

#include "caffe/compiler/runtime/storage.hpp"
#include "caffe/format/file/staged_file.hpp"
#include "caffe/format/proto/weights_file.hpp"
#include "caffe/format/proto/wire_format.hpp"
#include "caffe/net/lowering.hpp"
#include "caffe/train/snapshot/state_file.hpp"

namespace caffe::core {

void* BlobCopier::Array::Destination() const {
  const auto grow = [&](auto* field) -> void* {
    field->Reserve(count);
    return field->AddNAlreadyReserved(count);
  };
  if (doubles) return grow(diff ? proto->mutable_double_diff() : proto->mutable_double_data());
  return grow(diff ? proto->mutable_diff() : proto->mutable_data());
}

void BlobCopier::Add(const BlobBase& blob, bool with_diff, BlobProto& proto) {
  proto.mutable_shape()->mutable_dim()->Add(blob.shape().begin(), blob.shape().end());
  if (blob.count() == 0) return;
  const bool doubles = blob.data_storage().dtype() == DType::kF64;
  arrays_.push_back({&blob.data_storage(), doubles, /*diff=*/false, blob.count(), &proto});
  if (!with_diff) return;
  arrays_.push_back({&blob.diff_storage(), doubles, /*diff=*/true, blob.count(), &proto});
}

bool BlobCopier::Reserve() {
  constexpr size_t kAlignment = 256;
  constexpr size_t kMostPinned = size_t{8} << 20;
  size_t bytes = 0;
  for (Array& array : arrays_) {
    array.offset = bytes;
    bytes += RoundUp(array.bytes(), kAlignment);
  }
  try {
    held_.Reserve(Device::kGpu, bytes);
  } catch (const OutOfGpuMemory& shortage) {
    LOG_FIRST_N(WARNING, 1) << "Training will wait while snapshots are copied to the host, as the "
                            << "GPU has no room for a copy (" << shortage.what() << ')';
    return false;
  }
  if (const size_t piece = std::min(bytes, kMostPinned); pinned_.size() < piece) {
    pinned_ = Buffer::Pinned(piece);
  }
  if (!stream_) {
    gpu_ = CurrentGpu();
    stream_ = MakeStream();
    captured_.emplace();
  }
  return true;
}

void BlobCopier::Capture(bool on_gpu) {
  const auto is_here = [](const Array& array) { return array.source->gpu() == CurrentGpu(); };
  if (on_gpu && std::ranges::any_of(arrays_, is_here) && Reserve()) {
    for (const Array& array : arrays_) {
      CopyBytes(Device::kGpu, held_.data<std::byte>() + array.offset,
                array.source->Read(Device::kGpu), array.bytes());
    }
    captured_->Record();
    return;
  }
  for (const Array& array : arrays_) {
    std::memcpy(array.Destination(), array.source->Read(Device::kCpu), array.bytes());
  }
  Clear();
}

void BlobCopier::Deliver() {
  if (arrays_.empty()) return;
  SelectGpu(gpu_);
  captured_->Block(stream_.get());
  // A copy to pageable memory would hold up the launches of other threads.
  for (const Array& array : arrays_) {
    auto* to = static_cast<std::byte*>(array.Destination());
    for (size_t done = 0; done < array.bytes(); done += pinned_.size()) {
      const size_t piece = std::min(pinned_.size(), array.bytes() - done);
      CopyBytes(Device::kGpu, pinned_.data(), held_.data<std::byte>() + array.offset + done, piece,
                stream_.get());
      Synchronize(stream_.get());
      std::memcpy(to + done, pinned_.data(), piece);
    }
  }
  Clear();
}

void RequireFiniteWeights(const LayerParameter& layer, int iteration) {
  if (AllFinite(layer)) return;
  throw Error("training has diverged: at iteration ", iteration, " the weights of layer \"",
              layer.name(), "\" are not finite, so they were not saved");
}

/// Empties a message and frees its memory, which Clear would keep.
template <typename Message>
static void Release(Message& message) {
  Message().Swap(&message);
}

template <typename Dtype>
void SnapshotWriter::Capture(const Net<Dtype>& net, bool diffs,
                             const vector<shared_ptr<Blob<Dtype>>>& history, bool on_gpu) {
  LOG_IF(INFO, writing_.valid() &&
                   writing_.wait_for(std::chrono::seconds(0)) != std::future_status::ready)
      << "Waiting for the previous snapshot to be written";
  Wait();
  copier_.Clear();
  Release(weights_);
  Release(state_);
  diffs_ = diffs;
  weights_.set_name(net.name());
  for (const auto& each : net.layers()) {
    Layer<Dtype>& layer = *each;
    LayerParameter& saved = *weights_.add_layer();
    if (!IsBuiltin(typeid(layer))) {
      layer.ToProto(&saved, diffs);  // It may be overridden.
      continue;
    }
    saved = layer.layer_param();
    saved.clear_blobs();
    for (const auto& blob : layer.blobs()) copier_.Add(*blob, diffs, *saved.add_blobs());
  }
  for (const auto& blob : history) copier_.Add(*blob, /*with_diff=*/false, *state_.add_history());
  copier_.Capture(on_gpu);
}

template void SnapshotWriter::Capture(const Net<float>&, bool,
                                      const vector<shared_ptr<Blob<float>>>&, bool);
template void SnapshotWriter::Capture(const Net<double>&, bool,
                                      const vector<shared_ptr<Blob<double>>>&, bool);

void SnapshotWriter::Write(const SnapshotFiles& files, const Finish& finish) {
  copier_.Deliver();
  for (const LayerParameter& layer : weights_.layer()) RequireFiniteWeights(layer, state_.iter());
  std::string bytes = files.hdf5 ? EncodeHdf5Weights(weights_, diffs_, files.weights)
                                 : EncodeMessage(weights_, files.weights);
  Release(weights_);
  StagedFile weights(files.weights, bytes);
  state_.set_learned_net(files.weights);
  state_.mutable_run()->set_weights_digest(DigestOfFile(bytes));
  std::string().swap(bytes);
  StagedFile state(files.state, EncodeState(state_, files.hdf5, files.state));
  Release(state_);
  finish([&] {
    weights.Publish();
    state.Publish();
  });
}

void SnapshotWriter::Start(const SolverState& progress, const SnapshotFiles& files,
                           const Finish& finish) {
  state_.MergeFrom(progress);
  writing_ = std::async(std::launch::async, [this, files, finish] {
    // A limit on the size of files then fails the write, in place of killing the process.
    sigset_t too_large;
    sigemptyset(&too_large);
    sigaddset(&too_large, SIGXFSZ);
    pthread_sigmask(SIG_BLOCK, &too_large, nullptr);
    try {
      Write(files, finish);
    } catch (...) {
      failed_ = true;
      throw;
    }
  });
}

void SnapshotWriter::Wait() {
  if (!writing_.valid()) return;
  writing_.wait();
  failed_ = false;
  writing_.get();
}

}  // namespace caffe::core
