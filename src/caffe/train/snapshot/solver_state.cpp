// What a Solver's state holds, and how it is found and restored.
#include <unistd.h>

#include "caffe/base/random.hpp"
#include "caffe/format/file/file.hpp"
#include "caffe/format/hdf5/hdf5_probe.hpp"
#include "caffe/solver.hpp"
#include "caffe/train/snapshot/layer_states.hpp"
#include "caffe/train/snapshot/snapshot_folder.hpp"
#include "caffe/train/snapshot/snapshot_writer.hpp"
#include "caffe/train/snapshot/state_file.hpp"
#include "caffe/train/solver/loss_ledger.hpp"
#include "caffe/train/update/loss_scaler.hpp"

namespace caffe {

template <typename Dtype>
vector<Net<Dtype>*> Solver<Dtype>::Nets() const {
  vector<Net<Dtype>*> nets = {net_.get()};
  nets.reserve(test_nets_.size() + 1);
  for (const auto& net : test_nets_) nets.push_back(net.get());
  return nets;
}

template <typename Dtype>
RankState Solver<Dtype>::OwnState() const {
  if (before_tests_ && before_tests_->first == iter_) return before_tests_->second;
  return core::SaveRank(Nets());
}

template <typename Dtype>
SolverState Solver<Dtype>::Progress() const {
  SolverState state;
  state.set_iter(iter_);
  state.set_current_step(current_step_);
  state.set_random_seed(seed_);
  if (net_->precision() == Precision::kFp16) {
    const core::LossScale scale = scaler_->get();
    state.set_loss_scale(scale.next);
    state.set_loss_scale_age(scale.age);
  }
  RunState& run = *state.mutable_run() = run_;
  if (run.rank().empty()) {
    run.set_rank_count(Caffe::solver_count());
    *run.add_rank() = OwnState();
  }
  run.mutable_recent_loss()->Add(ledger_->recent().begin(), ledger_->recent().end());
  run.set_configured_base_lr(configured_base_lr());
  if (fixed_rate_) run.set_fixed_lr(*fixed_rate_);
  return state;
}

template <typename Dtype>
void Solver<Dtype>::RestoreProgress(const SolverState& state) {
  iter_ = state.iter();
  current_step_ = state.current_step();
  if (state.has_random_seed()) seed_ = state.random_seed();
  if (state.has_loss_scale()) scaler_->set({state.loss_scale(), state.loss_scale_age()});
  before_tests_.reset();

  const RunState& run = state.run();
  ledger_->Inherit({run.recent_loss().data(), static_cast<size_t>(run.recent_loss_size())});
  // A rate that this program has set, or that the user has edited, is a later wish than the
  // state's.
  if (!fixed_rate_ && !run_.has_changed_base_lr() && run.configured_base_lr() == param_.base_lr()) {
    if (run.has_fixed_lr()) fixed_rate_ = static_cast<Dtype>(run.fixed_lr());
    if (run.has_changed_base_lr()) set_base_lr(run.changed_base_lr());
    LOG_IF(INFO, (fixed_rate_ || run.has_changed_base_lr()) && Caffe::root_solver())
        << "The state sets "
        << (fixed_rate_ ? Text("the learning rate to ", *fixed_rate_)
                        : Text("base_lr to ", param_.base_lr()));
  }
  // Going back to an earlier iteration does not undo a later best.
  if (run.has_best_iter() && !run_.has_best_iter()) {
    run_.set_best_output(run.best_output());
    run_.set_best_score(run.best_score());
    run_.set_best_iter(run.best_iter());
  }
  run_.set_rank_count(run.rank_count());
  *run_.mutable_rank() = run.rank();
  if (iter_ > 0 || run.rank_size() > 0) {
    core::RestoreRank(run, core::DeriveKey(seed_, iter_), Nets());
  }
}

template <typename Dtype>
void Solver<Dtype>::Restore(const char* state_file) {
  writer_->Wait();
  if (core::IsHdf5File(state_file)) return RestoreSolverStateFromHDF5(state_file);
  RestoreSolverStateFromBinaryProto(state_file);
}

/// A file that cannot be opened now may be whole, and starting before it would overwrite it.
static void RequireReadableIfThere(const string& path) {
  if (access(path.c_str(), R_OK) == 0 || errno == ENOENT) return;
  throw FileError("cannot resume from ", path, ": ", core::SystemReason(errno));
}

template <typename Dtype>
std::optional<string> Solver<Dtype>::Resume() {
  writer_->Wait();
  // Only a subclass knows the form of its states, so for one the test is to restore them.
  const bool plain = PlainHistory() != nullptr;
  for (const core::ListedSnapshot& snapshot : core::ListSnapshots(param_.snapshot_prefix())) {
    RequireReadableIfThere(snapshot.state);
    RequireReadableIfThere(snapshot.weights);
    try {
      plain ? core::RequireWholeSnapshot(snapshot.state) : Restore(snapshot.state);
    } catch (const FileError& damage) {
      LOG(WARNING) << "Passing over " << snapshot.state << ": " << damage.what();
      continue;
    }
    LOG(INFO) << "Resuming from " << snapshot.state;
    if (plain) Restore(snapshot.state);
    return snapshot.state;
  }
  LOG(INFO) << "There is no snapshot of " << param_.snapshot_prefix() << " to resume from";
  return std::nullopt;
}

#define CAFFE_SOLVER_STATE(T)                                   \
  template vector<Net<T>*> Solver<T>::Nets() const;             \
  template RankState Solver<T>::OwnState() const;               \
  template SolverState Solver<T>::Progress() const;             \
  template void Solver<T>::RestoreProgress(const SolverState&); \
  template void Solver<T>::Restore(const char*);                \
  template std::optional<string> Solver<T>::Resume()
CAFFE_SOLVER_STATE(float);
CAFFE_SOLVER_STATE(double);

}  // namespace caffe
