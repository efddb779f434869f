#include "caffe/train/snapshot/snapshot_writer.hpp"

#include <csignal>

#include "caffe/format/file/staged_file.hpp"
#include "caffe/format/proto/weights_file.hpp"
#include "caffe/format/proto/wire_format.hpp"
#include "caffe/net/lowering.hpp"
#include "caffe/train/snapshot/state_file.hpp"

namespace caffe::core {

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
