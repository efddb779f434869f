// How a Solver's run is cut short: by a request, by an exception, or by divergence.
#include "caffe/net/executor.hpp"
#include "caffe/solver.hpp"
#include "caffe/train/ranks/replica.hpp"
#include "caffe/train/snapshot/snapshot_writer.hpp"
#include "caffe/train/solver/fault_finder.hpp"

namespace caffe {

template <typename Dtype>
SolverAction::Enum Solver<Dtype>::GetRequestedAction() {
  if (poll_hook_) poll_hook_();
  if (stop_requested_.exchange(false)) return SolverAction::STOP;
  return action_request_function_ ? action_request_function_() : SolverAction::NONE;
}

template <typename Dtype>
core::Wishes Solver<Dtype>::PollWishes() {
  try {
    const SolverAction::Enum action = GetRequestedAction();
    const bool stop = action == SolverAction::STOP;
    return {.stop = stop,
            .snapshot = action == SolverAction::SNAPSHOT || (stop && snapshot_on_stop_)};
  } catch (...) {
    if (!interruption_) interruption_ = std::current_exception();
    return {.stop = true};
  }
}

template <typename Dtype>
void Solver<Dtype>::Grant(const core::Wishes& wishes) {
  if (wishes.stop) requested_early_exit_ = true;
  if (wishes.snapshot && saved_iter_ != iter_) SaveInRun();
}

template <typename Dtype>
void Solver<Dtype>::ServeRequests() {
  Grant(replica_ != nullptr ? ledger_->TakeWishes(/*all=*/false) : PollWishes());
}

template <typename Dtype>
void Solver<Dtype>::Guard(const std::function<void()>& work) {
  try {
    try {
      work();
    } catch (const core::Divergence& divergence) {
      Explain(divergence, /*together=*/replica_ != nullptr);
    }
  } catch (...) {
    interruption_ = std::current_exception();
  }
  replica_ = nullptr;
  run_.clear_rank();
  try {
    writer_->Wait();
  } catch (const std::exception& failure) {
    if (!interruption_) throw;
    LOG(ERROR) << failure.what();
  }
  if (interruption_) std::rethrow_exception(std::exchange(interruption_, nullptr));
}

template <typename Dtype>
void Solver<Dtype>::Explain(const core::Divergence& divergence, bool together) {
  net_->executor().CheckLabels(/*wait=*/true);
  // The host may have run ahead, but the updates since then have changed nothing.
  iter_ = divergence.iteration;
  current_step_ = finder_->StepAt(iter_);
  string finding;
  if (!divergence.of_loss) {
    finding = finder_->ExplainGradients();
  } else if (const core::LossAlarm alarm = ledger_->ReadAlarm();
             alarm.raised && alarm.iteration == iter_) {
    finding = finder_->ExplainLoss(alarm, TrainKey(alarm.pass));
  }
  if (together && replica_->ranks().size() > 1) {
    const vector<string> findings = replica_->ranks().GatherTexts(finding);
    const auto first = std::ranges::find_if_not(findings, &string::empty);
    if (first != findings.end()) finding = Text(*first, " (rank ", first - findings.begin(), ')');
  }
  throw Error(divergence.what(), finding.empty() ? "; try a lower base_lr" : ". " + finding);
}

#define CAFFE_SOLVER_ENDINGS(T)                                 \
  template SolverAction::Enum Solver<T>::GetRequestedAction();  \
  template core::Wishes Solver<T>::PollWishes();                \
  template void Solver<T>::Grant(const core::Wishes&);          \
  template void Solver<T>::ServeRequests();                     \
  template void Solver<T>::Guard(const std::function<void()>&); \
  template void Solver<T>::Explain(const core::Divergence&, bool)
CAFFE_SOLVER_ENDINGS(float);
CAFFE_SOLVER_ENDINGS(double);

}  // namespace caffe
