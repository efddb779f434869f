// Solver is a facade. The work is done by TrainingLoop, Tester and Snapshots.
#include "caffe/solver.hpp"

#include "caffe/base/random.hpp"
#include "caffe/base/scope_guards.hpp"
#include "caffe/format/proto/text_format.hpp"
#include "caffe/train/report/solver_log.hpp"
#include "caffe/train/solver/epochs.hpp"
#include "caffe/train/solver/setting_error.hpp"
#include "caffe/train/solver/settings.hpp"
#include "caffe/train/solver/solver_nets.hpp"
#include "caffe/train/solver/training_loop.hpp"
#include "caffe/train/update/schedule.hpp"
#include "caffe/util/io.hpp"

namespace caffe {

template <typename Dtype>
struct Solver<Dtype>::Parts {
  Parts(SolverParameter& param, string file) : file(std::move(file)), rates(param) {}

  string file;
  core::RateOverrides rates;
  core::LoopControls controls;
  // Init makes these three afresh.
  std::unique_ptr<core::Tester<Dtype>> tester;
  std::unique_ptr<core::Snapshots<Dtype>> snapshots;
  std::unique_ptr<core::TrainingLoop<Dtype>> loop;
};

template <typename Dtype>
Solver<Dtype>::Solver(const SolverParameter& param, const string& file)
    : parts_(std::make_unique<Parts>(param_, file)) {
  core::InSolverFile(file, [&] { Init(param); });
}

template <typename Dtype>
Solver<Dtype>::Solver(const SolverParameter& param) : Solver(param, "") {}

template <typename Dtype>
Solver<Dtype>::Solver(const string& file) : Solver(ReadSolverFile(file), file) {}

template <typename Dtype>
Solver<Dtype>::~Solver() = default;

template <typename Dtype>
void Solver<Dtype>::Init(const SolverParameter& param) {
  constexpr int kPlausibleEpoch = 1000;  // Until the net can tell.
  core::CheckSettings(core::InIterations(param, kPlausibleEpoch));
  if (Caffe::root_solver()) {
    core::log_system_facts(param.has_precision() ? ParsePrecision(param.precision())
                                                 : Caffe::precision());
    CAFFE_LOG_VERBATIM(INFO) << "Initializing solver from parameters: \n"
                             << core::PrintTextMessage(param);
  }
  param_ = param;
  if (param_.random_seed() >= 0) {
    Caffe::set_random_seed(static_cast<unsigned>(param_.random_seed() + Caffe::solver_rank()));
  }
  InitTrainNet();
  param_ = core::InIterations(
      param, core::CountsEpochs(param) ? core::IterationsPerEpoch(param, *net_) : 0);
  core::CheckSettings(param_);
  InitTestNets();
  iter_ = current_step_ = 0;
  Parts& parts = *parts_;
  parts.rates.ForgetBaseRate();
  parts.tester = std::make_unique<core::Tester<Dtype>>(*this);
  parts.snapshots = std::make_unique<core::Snapshots<Dtype>>(*this);
  parts.loop = std::make_unique<core::TrainingLoop<Dtype>>(*this, parts.controls, *parts.tester,
                                                           *parts.snapshots);
  core::SolverLog("Solver scaffolding done.");
}

template <typename Dtype>
void Solver<Dtype>::InitTrainNet() {
  net_ = core::BuildTrainNet<Dtype>(param_);
}

template <typename Dtype>
void Solver<Dtype>::InitTestNets() {
  test_nets_.clear();
  for (int i = 0; i < param_.test_iter_size(); ++i) {
    test_nets_.push_back(core::BuildTestNet(param_, i, *net_));
  }
}

template <typename Dtype>
void Solver<Dtype>::Solve(const char* state_file) {
  core::SolverLog("Solving ", net_->name());
  core::SolverLog("Learning Rate Policy: ", param_.lr_policy());
  if (state_file != nullptr) {
    core::SolverLog("Restoring previous solver status from ", state_file);
    Restore(state_file);
  }
  core::InSolverFile(solver_file(), [&] { parts_->loop->Solve(); });
}

template <typename Dtype>
void Solver<Dtype>::Step(int iterations) {
  if (iterations < 0 || iterations > INT_MAX - iter_) {
    throw Error("cannot take ", iterations, " steps from iteration ", iter_);
  }
  core::InSolverFile(solver_file(), [&] { parts_->loop->Step(iterations); });
}

template <typename Dtype>
void Solver<Dtype>::TestAll() {
  parts_->loop->TestAll();
}

template <typename Dtype>
void Solver<Dtype>::Test(int test_net_id) {
  parts_->loop->Test(test_net_id);
}

template <typename Dtype>
void Solver<Dtype>::Snapshot() {
  parts_->loop->Snapshot();
}

template <typename Dtype>
void Solver<Dtype>::Restore(const char* state_file) {
  parts_->snapshots->Restore(state_file);
}

template <typename Dtype>
std::optional<string> Solver<Dtype>::Resume() {
  return parts_->snapshots->Resume();
}

template <typename Dtype>
void Solver<Dtype>::CheckSnapshotWritePermissions() {
  core::InSolverFile(solver_file(), [&] { parts_->snapshots->CheckFolder(); });
}

template <typename Dtype>
string Solver<Dtype>::SnapshotFilename(const string& extension) const {
  return Text(core::SnapshotPathStart(param_.snapshot_prefix()), iter_, extension);
}

template <typename Dtype>
string Solver<Dtype>::SnapshotToBinaryProto() {
  string file = core::SnapshotFiles(SnapshotFilename(""), /*hdf5=*/false).AnnounceWeights();
  NetParameter weights;
  net_->ToProto(&weights, param_.snapshot_diff());
  WriteProtoToBinaryFile(weights, file);
  return file;
}

template <typename Dtype>
string Solver<Dtype>::SnapshotToHDF5() {
  string file = core::SnapshotFiles(SnapshotFilename(""), /*hdf5=*/true).AnnounceWeights();
  net_->ToHDF5(file, param_.snapshot_diff());
  return file;
}

template <typename Dtype>
SolverState Solver<Dtype>::Progress() const {
  SolverState state;
  state.set_iter(iter_);
  state.set_current_step(current_step_);
  parts_->loop->SaveTo(state);
  parts_->rates.SaveTo(*state.mutable_run());
  parts_->tester->SaveTo(*state.mutable_run());
  parts_->snapshots->SaveTo(*state.mutable_run());
  return state;
}

template <typename Dtype>
SolverState Solver<Dtype>::ProgressForRanks() const {
  SolverState state = Progress();
  if (!parts_->snapshots->has_rank_states()) state.mutable_run()->clear_rank();
  return state;
}

template <typename Dtype>
void Solver<Dtype>::RestoreProgress(const SolverState& state) {
  iter_ = state.iter();
  current_step_ = core::StepAt(param_, iter_ - 1).value_or(state.current_step());
  parts_->loop->RestoreFrom(state);
  parts_->rates.RestoreFrom(state.run());
  parts_->tester->RestoreFrom(state.run());
  parts_->snapshots->RestoreFrom(state.run(), core::DeriveKey(parts_->loop->seed(), iter_));
}

template <typename Dtype>
Dtype Solver<Dtype>::learning_rate() const {
  if (const auto fixed = parts_->rates.fixed_rate) return static_cast<Dtype>(*fixed);
  core::InSolverFile(solver_file(), [&] { core::CheckSchedule(param_); });
  return static_cast<Dtype>(core::RateAt(param_, iter_, parts_->tester->plateaus()));
}

template <typename Dtype>
Dtype Solver<Dtype>::AdvanceSchedule() {
  const int step = core::StepAt(param_, iter_).value_or(current_step_);
  if (std::exchange(current_step_, step) != step && param_.lr_policy() == "multistep") {
    core::SolverLog("MultiStep Status: Iteration ", iter_, ", step = ", step);
  }
  return learning_rate();
}

template <typename Dtype>
void Solver<Dtype>::DisplayRate(Dtype rate) const {
  if (parts_->loop->Due(param_.display())) core::SolverLog("Iteration ", iter_, ", lr = ", rate);
}

template <typename Dtype>
void Solver<Dtype>::set_learning_rate(std::optional<Dtype> rate) {
  if (rate && !std::isfinite(*rate)) throw SolverError("the learning rate cannot be ", *rate);
  parts_->rates.fixed_rate = rate;
}

template <typename Dtype>
void Solver<Dtype>::set_base_lr(float rate) {
  if (!std::isfinite(rate)) throw SolverError("base_lr cannot be ", rate);
  parts_->rates.SetBaseRate(rate);
}

template <typename Dtype>
SolverParameter Solver<Dtype>::ConfiguredParam() const {
  return parts_->rates.ConfiguredParam();
}

template <typename Dtype>
SolverAction::Enum Solver<Dtype>::GetRequestedAction() {
  if (parts_->controls.poll_hook) parts_->controls.poll_hook();
  if (parts_->controls.stop_requested.exchange(false)) return SolverAction::STOP;
  return action_request_function_ ? action_request_function_() : SolverAction::NONE;
}

template <typename Dtype>
void Solver<Dtype>::RequestStop() {
  parts_->controls.stop_requested = true;
}

template <typename Dtype>
void Solver<Dtype>::set_snapshot_on_stop(bool enabled) {
  parts_->controls.snapshot_on_stop = enabled;
}

template <typename Dtype>
void Solver<Dtype>::Fit(const std::function<bool(int pass)>& feed) {
  parts_->controls.feed = feed;
  const core::ScopeExit end([&] { parts_->controls.feed = nullptr; });
  Step(std::max(0, (param_.max_iter() > 0 ? param_.max_iter() : INT_MAX) - iter_));
}

template <typename Dtype>
void Solver<Dtype>::set_poll_hook(std::function<void()> hook) {
  parts_->controls.poll_hook = std::move(hook);
}

template <typename Dtype>
void Solver<Dtype>::add_watcher(std::shared_ptr<core::Watcher> watcher) {
  parts_->controls.watchers.push_back(std::move(watcher));
}

template <typename Dtype>
float Solver<Dtype>::loss_scale() const {
  return parts_->loop->loss_scale();
}

template <typename Dtype>
bool Solver<Dtype>::stepping_with_ranks() const {
  return parts_->loop->with_ranks();
}

template <typename Dtype>
const string& Solver<Dtype>::solver_file() const {
  return parts_->file;
}

template <typename Dtype>
void Solver<Dtype>::set_file(const string& file) {
  parts_->file = file;
}

INSTANTIATE_CLASS(Solver);

}  // namespace caffe
