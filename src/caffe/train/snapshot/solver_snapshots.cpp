// How a Solver saves itself.
#include <filesystem>

#include "caffe/base/suggest.hpp"
#include "caffe/format/file/file.hpp"
#include "caffe/format/file/staged_file.hpp"
#include "caffe/format/hdf5/hdf5_probe.hpp"
#include "caffe/net/executor.hpp"
#include "caffe/solver.hpp"
#include "caffe/train/ranks/replica.hpp"
#include "caffe/train/report/scores.hpp"
#include "caffe/train/snapshot/snapshot_folder.hpp"
#include "caffe/train/snapshot/snapshot_writer.hpp"
#include "caffe/train/solver/loss_ledger.hpp"
#include "caffe/util/io.hpp"

namespace caffe {

template <typename Dtype>
static int64_t BytesOfBlobs(const vector<shared_ptr<Blob<Dtype>>>& blobs) {
  int64_t bytes = 0;
  for (const auto& blob : blobs) bytes += blob->count() * int64_t{sizeof(Dtype)};
  return bytes;
}

/// What is to follow a snapshot, on whichever thread has written it.
static std::function<void()> Pruning(const SolverParameter& param, int iteration,
                                     const RunState& run) {
  return [prefix = param.snapshot_prefix(), keep = param.snapshot_keep(), iteration,
          best = run.has_best_iter() ? std::optional(run.best_iter()) : std::nullopt] {
    if (keep > 0) core::PruneSnapshots(prefix, iteration, keep, best);
  };
}

template <typename Dtype>
string Solver<Dtype>::SnapshotFilename(const string& extension) const {
  return Text(core::SnapshotPathStart(param_.snapshot_prefix()), iter_, extension);
}

template <typename Dtype>
void Solver<Dtype>::CheckSnapshotWritePermissions() {
  if (!Caffe::root_solver()) return;
  const string probe = core::TemporaryBeside(SnapshotFilename(".solverstate"));
  if (!std::ofstream(probe)) {
    const string reason = core::SystemReason(errno);
    Refuse(Text("snapshot_prefix is \"", param_.snapshot_prefix(),
                "\", but no file can be written in its folder: ", reason));
  }
  std::error_code ignored;
  std::filesystem::remove(probe, ignored);
  const int64_t weights = BytesOfBlobs(net_->params()) * (param_.snapshot_diff() ? 2 : 1);
  const int64_t history = PlainHistory() != nullptr ? BytesOfBlobs(*PlainHistory()) : 0;
  const int64_t bytes = std::max(weights, history);
  if (param_.snapshot_format() == SolverParameter::HDF5) core::RequireHdf5("snapshot_format: HDF5");
  if (bytes > INT_MAX && param_.snapshot_format() != SolverParameter::HDF5) {
    Refuse(Text("a file of a snapshot would have ", bytes,
                " bytes, beyond Protocol Buffers' limit of 2 GiB; set snapshot_format: HDF5"));
  }
  if (!std::exchange(swept_, true)) {
    core::RemoveAbandonedFiles(core::SnapshotPathStart(param_.snapshot_prefix()));
    core::WarnOfFullDisk(param_.snapshot_prefix(), weights + history);
  }
}

template <typename Dtype>
void Solver<Dtype>::Save(bool together, bool on_gpu) {
  const bool writes = !together || Caffe::root_solver();
  const auto* history = PlainHistory();
  if (writes && history != nullptr) {
    writer_->Capture(*net_, param_.snapshot_diff(), *history, on_gpu);
  }
  // This waits for the last iteration but not for the copies, which keep the GPU busy meanwhile.
  Collect(/*wait=*/true);
  net_->executor().CheckLabels(/*wait=*/false);
  saved_iter_ = iter_;

  if (together && replica_ != nullptr) {
    run_.clear_rank();
    run_.set_rank_count(replica_->ranks().size());
    for (const string& text : replica_->ranks().GatherTexts(OwnState().SerializeAsString())) {
      if (!run_.add_rank()->ParseFromString(text)) throw RankError("a rank's state is damaged");
    }
  }
  if (!writes) return;

  const bool hdf5 = param_.snapshot_format() == SolverParameter::HDF5;
  if (history != nullptr) {
    const string stem = SnapshotFilename("");
    return writer_->Start(
        Progress(), {core::AnnounceWeights(stem, hdf5), core::AnnounceState(stem, hdf5), hdf5},
        Pruning(param_, iter_, run_));
  }
  for (const auto& layer : net_->layers()) {
    LayerParameter saved;
    layer->ToProto(&saved);
    core::RequireFiniteWeights(saved, iter_);
  }
  SnapshotSolverState(hdf5 ? SnapshotToHDF5() : SnapshotToBinaryProto());
  Pruning(param_, iter_, run_)();
}

template <typename Dtype>
void Solver<Dtype>::SaveInRun() {
  // Callbacks may expect the files, as they expect every blob.
  const bool in_background =
      iter_ < end_iter_ && !requested_early_exit_ && MayBeLean(*net_, /*observed=*/false);
  Save(/*together=*/true, /*on_gpu=*/in_background && Caffe::mode() == Caffe::GPU);
  if (!in_background) writer_->Wait();
}

template <typename Dtype>
void Solver<Dtype>::Snapshot() {
  try {
    Settle();
  } catch (const core::Divergence& divergence) {
    Explain(divergence, /*together=*/false);
  }
  // With ranks, the others do not know of it, and must not find this one to have saved already.
  const int saved_together = saved_iter_;
  Save(/*together=*/false, /*on_gpu=*/false);
  if (replica_ != nullptr) saved_iter_ = saved_together;
  writer_->Wait();
}

template <typename Dtype>
string Solver<Dtype>::SnapshotToBinaryProto() {
  string file = core::AnnounceWeights(SnapshotFilename(""), /*hdf5=*/false);
  NetParameter weights;
  net_->ToProto(&weights, param_.snapshot_diff());
  WriteProtoToBinaryFile(weights, file);
  return file;
}

template <typename Dtype>
string Solver<Dtype>::SnapshotToHDF5() {
  string file = core::AnnounceWeights(SnapshotFilename(""), /*hdf5=*/true);
  net_->ToHDF5(file, param_.snapshot_diff());
  return file;
}

template <typename Dtype>
void Solver<Dtype>::FindScoredNet() {
  scored_net_ = -1;
  if (!param_.has_snapshot_best()) return;
  const string& name = param_.snapshot_best();
  vector<string> known;
  for (int id = 0; id < std::ssize(test_nets_); ++id) {
    for (const core::NetOutput& output : core::OutputsOf(*test_nets_[id], param_)) {
      known.push_back(output.name);
      if (output.name != name) continue;
      if (output.blob->count() != 1 && !output.detections) {
        Refuse(Text("snapshot_best is \"", name, "\", but that output has ", output.blob->count(),
                    " values; it needs one"));
      }
      scored_net_ = id;
      return;
    }
  }
  Refuse(Text("snapshot_best is \"", name, "\", but no test net has that output",
              core::Suggestion(name, known)));
}

template <typename Dtype>
void Solver<Dtype>::SaveIfBest(const core::MeanScores& scores) {
  const string& name = param_.snapshot_best();
  const vector<core::NetOutput> outputs = core::OutputsOf(*test_nets_[scored_net_]);
  const bool is_loss = std::ranges::find(outputs, name, &core::NetOutput::name)->loss_weight > 0;
  const bool least =
      param_.has_snapshot_best_goal() ? param_.snapshot_best_goal() == "min" : is_loss;
  const double score = scores.Mean(name);
  const bool better = least ? score < run_.best_score() : score > run_.best_score();
  if (!std::isfinite(score) || (run_.best_output() == name && !better)) return;
  run_.set_best_output(name);
  run_.set_best_score(score);
  run_.set_best_iter(iter_);
  LOG_IF(INFO, Caffe::root_solver())
      << "The best " << name << " so far is " << score << ", that of " << SnapshotFilename("");
  SaveInRun();  // Even if this iteration has been saved, since its state is to say so.
}

#define CAFFE_SOLVER_SNAPSHOTS(T)                                   \
  template string Solver<T>::SnapshotFilename(const string&) const; \
  template void Solver<T>::CheckSnapshotWritePermissions();         \
  template void Solver<T>::SaveInRun();                             \
  template void Solver<T>::Save(bool, bool);                        \
  template void Solver<T>::Snapshot();                              \
  template string Solver<T>::SnapshotToBinaryProto();               \
  template string Solver<T>::SnapshotToHDF5();                      \
  template void Solver<T>::FindScoredNet();                         \
  template void Solver<T>::SaveIfBest(const core::MeanScores&)
CAFFE_SOLVER_SNAPSHOTS(float);
CAFFE_SOLVER_SNAPSHOTS(double);

}  // namespace caffe
