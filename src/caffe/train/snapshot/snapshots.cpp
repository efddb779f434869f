#include "caffe/train/snapshot/snapshots.hpp"

#include <unistd.h>

#include <filesystem>

#include "caffe/format/file/file.hpp"
#include "caffe/format/file/staged_file.hpp"
#include "caffe/format/hdf5/hdf5_probe.hpp"
#include "caffe/net/feeds/class_names.hpp"
#include "caffe/train/snapshot/layer_states.hpp"
#include "caffe/train/snapshot/state_file.hpp"
#include "caffe/train/solver/setting_error.hpp"

namespace caffe::core {

template <typename Dtype>
static int64_t BytesOfBlobs(const vector<shared_ptr<Blob<Dtype>>>& blobs) {
  int64_t bytes = 0;
  for (const auto& blob : blobs) bytes += blob->count() * int64_t{sizeof(Dtype)};
  return bytes;
}

template <typename Dtype>
void Snapshots<Dtype>::CheckFolder() {
  namespace fs = std::filesystem;
  if (!Caffe::root_solver()) return;
  const string probe = TemporaryBeside(solver_.SnapshotFilename(".solverstate"));
  if (!std::ofstream(probe)) {
    const string reason = SystemReason(errno);
    RefuseSetting("snapshot_prefix", " is \"", prefix(),
                  "\", but no file can be written in its folder: ", reason);
  }
  std::error_code failure;
  fs::remove(probe, failure);
  const int copies = solver_.param().snapshot_diff() ? 2 : 1;
  const int64_t weights = BytesOfBlobs(solver_.net()->params()) * copies;
  const int64_t history = solver_.BuiltinHistory() ? BytesOfBlobs(*solver_.BuiltinHistory()) : 0;
  if (hdf5()) {
    RequireHdf5("snapshot_format: HDF5");
  } else if (const int64_t bytes = std::max(weights, history); bytes > INT_MAX) {
    throw SettingError({"snapshot_format"},
                       Text("a file of a snapshot would have ", bytes, " bytes, beyond Protocol ",
                            "Buffers' limit of 2 GiB; set snapshot_format: HDF5"));
  }
  if (std::exchange(checked_folder_, true)) return;
  RemoveAbandonedFiles(SnapshotPathStart(prefix()), "*");
  const fs::space_info disk = fs::space(fs::path(prefix()).parent_path() / ".", failure);
  LOG_IF(WARNING, !failure && disk.capacity > 0 && std::cmp_less(disk.available, weights + history))
      << "A snapshot needs " << weights + history << " bytes, but the disk of " << prefix()
      << " has only " << disk.available << " free";
}

template <typename Dtype>
void Snapshots<Dtype>::CheckNames(int iteration) const {
  if (!Caffe::root_solver()) return;
  const SnapshotFiles files(Text(SnapshotPathStart(prefix()), iteration), hdf5());
  for (const string& path : {files.weights, files.state}) {
    int code = access(path.c_str(), W_OK) == 0 || errno == ENOENT ? 0 : errno;
    if (std::error_code missing; std::filesystem::is_directory(path, missing)) code = EISDIR;
    if (code == 0) continue;
    throw SettingError({"snapshot_prefix"}, Text("cannot write ", path, ": ", SystemReason(code)));
  }
}

template <typename Dtype>
void Snapshots<Dtype>::NoteStart() {
  if (!Caffe::root_solver() || !unnoted_start_) return;
  Wait();
  files_.NoteStart(prefix(), *std::exchange(unnoted_start_, std::nullopt));
}

template <typename Dtype>
void Snapshots<Dtype>::Capture(bool on_gpu) {
  if (const auto* history = solver_.BuiltinHistory()) {
    writer_.Capture(*solver_.net(), solver_.param().snapshot_diff(), *history, on_gpu);
  }
}

template <typename Dtype>
void Snapshots<Dtype>::GatherRanks(Communicator& ranks) {
  ranks_.Clear();
  ranks_.set_rank_count(ranks.size());
  for (const string& text : ranks.GatherTexts(OwnState().SerializeAsString())) {
    if (!ranks_.add_rank()->ParseFromString(text)) throw RankError("a rank's state is damaged");
  }
}

template <typename Dtype>
void Snapshots<Dtype>::Write() {
  const SolverState progress = solver_.Progress();
  const SnapshotFiles files(solver_.SnapshotFilename(""), hdf5());
  const int best = progress.run().has_best_iter() ? progress.run().best_iter() : -1;
  const auto finish = [this, files, best, prefix = prefix(), iteration = solver_.iter(),
                       keep = solver_.param().snapshot_keep()](const std::function<void()>& write) {
    files_.Publish(prefix, iteration, files, write);
    if (keep > 0) files_.Prune(prefix, iteration, keep, best);
  };
  if (solver_.BuiltinHistory() != nullptr) {
    files.AnnounceWeights();
    files.AnnounceState();
    return writer_.Start(progress, files, finish);
  }
  for (const auto& layer : solver_.net()->layers()) {
    LayerParameter saved;
    layer->ToProto(&saved);
    RequireFiniteWeights(saved, solver_.iter());
  }
  finish([&] {
    solver_.SnapshotSolverState(hdf5() ? solver_.SnapshotToHDF5()
                                       : solver_.SnapshotToBinaryProto());
  });
}

template <typename Dtype>
void Snapshots<Dtype>::Load(const string& state_file) {
  IsHdf5File(state_file) ? solver_.RestoreSolverStateFromHDF5(state_file)
                         : solver_.RestoreSolverStateFromBinaryProto(state_file);
  files_.Restart(solver_.iter());
}

template <typename Dtype>
void Snapshots<Dtype>::Restore(const string& state_file) {
  Wait();
  if (const auto run = PeekRunState(state_file)) {
    RequireSameTraining(state_file, *run, DescribeTraining());
  }
  Load(state_file);
  files_.BranchIfBehind(prefix(), solver_.iter());
  unnoted_start_ = state_file;
}

/// A file that cannot be opened now may be whole, so a run must not go back to an earlier one.
static void RequireReadableIfThere(const string& path) {
  if (access(path.c_str(), R_OK) == 0 || errno == ENOENT) return;
  throw FileError("cannot resume from ", path, ": ", SystemReason(errno));
}

template <typename Dtype>
std::optional<string> Snapshots<Dtype>::Resume() {
  Wait();
  // Only a subclass knows the form of its states, so for one the test is to restore them.
  const bool builtin = solver_.BuiltinHistory() != nullptr;
  for (const ListedSnapshot& snapshot : SnapshotsOfLastRun(prefix())) {
    const string& state = snapshot.files.state;
    RequireReadableIfThere(state);
    RequireReadableIfThere(snapshot.files.weights);
    if (snapshot.run) RequireSameTraining(state, *snapshot.run, DescribeTraining());
    try {
      builtin ? RequireWholeSnapshot(state) : Load(state);
    } catch (const FileError& damage) {
      LOG(WARNING) << "Passing over " << state << ": " << damage.what();
      continue;
    }
    LOG(INFO) << "Resuming from " << state;
    if (builtin) Load(state);
    unnoted_start_.reset();
    return state;
  }
  LOG(INFO) << "There is no snapshot of " << prefix() << " to resume from";
  return std::nullopt;
}

template <typename Dtype>
vector<Net<Dtype>*> Snapshots<Dtype>::Nets() const {
  vector<Net<Dtype>*> nets = {solver_.net().get()};
  nets.reserve(solver_.test_nets().size() + 1);
  for (const auto& net : solver_.test_nets()) nets.push_back(net.get());
  return nets;
}

template <typename Dtype>
RankState Snapshots<Dtype>::OwnState() const {
  if (before_tests_ && before_tests_->first == solver_.iter()) return before_tests_->second;
  return SaveRank(Nets());
}

template <typename Dtype>
RunState Snapshots<Dtype>::DescribeTraining() const {
  const Net<Dtype>& net = *solver_.net();
  RunState run;
  run.set_solver_type(solver_.type());
  for (int id = 0; const auto& layer : net.layers()) {
    const LayerParameter& param = layer->layer_param();
    for (size_t i = 0; i < layer->blobs().size(); ++i) {
      if (net.param_owners().at(id++) >= 0) continue;
      // Stored states are compared with this text, so it must never change.
      run.add_learned_blob(Text("blob ", i, " of \"", param.name(), "\" (", param.type(), ')'));
    }
  }
  for (const string& name : ClassNames(net)) run.add_class_name(name);
  return run;
}

template <typename Dtype>
void Snapshots<Dtype>::SaveTo(RunState& run) const {
  files_.SaveTo(run);
  run.MergeFrom(DescribeTraining());
  if (has_rank_states()) return run.MergeFrom(ranks_);
  run.set_rank_count(Caffe::solver_count());
  *run.add_rank() = OwnState();
}

template <typename Dtype>
void Snapshots<Dtype>::RestoreFrom(const RunState& run, uint64_t key) {
  Wait();
  files_.RestoreFrom(run);
  before_tests_.reset();
  ranks_.set_rank_count(run.rank_count());
  *ranks_.mutable_rank() = run.rank();
  if (solver_.iter() > 0 || run.rank_size() > 0) RestoreRank(run, key, Nets());
}

INSTANTIATE_CLASS(Snapshots);

}  // namespace caffe::core
