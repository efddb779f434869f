#include "caffe/train/solver/training_loop.hpp"

#include "caffe/base/random.hpp"
#include "caffe/base/scope_guards.hpp"
#include "caffe/net/executor.hpp"
#include "caffe/train/ranks/replica.hpp"
#include "caffe/train/report/solver_log.hpp"
#include "caffe/train/solver/setting_error.hpp"
#include "caffe/train/update/schedule.hpp"

namespace caffe::core {

/// Lets a net's layers and launches see the ranks while the result lives. `replica` may be null.
static auto ShowRanks(Executor& executor, const Replica* replica) {
  executor.set_ranks(replica != nullptr ? &replica->ranks() : nullptr);
  return ScopeExit([&executor] { executor.set_ranks(nullptr); });
}

template <typename Dtype>
TrainingLoop<Dtype>::TrainingLoop(Solver<Dtype>& solver, LoopControls& controls,
                                  Tester<Dtype>& tester, Snapshots<Dtype>& snapshots)
    : solver_(solver),
      param_(solver.param()),
      controls_(controls),
      tester_(tester),
      snapshots_(snapshots) {
  statistics_.Inspect(solver.net());
  for (const auto& test_net : solver.test_nets()) statistics_.Inspect(test_net);
}

template <typename Dtype>
void TrainingLoop<Dtype>::Solve() {
  try {
    if (param_.snapshot_after_train() || controls_.snapshot_on_stop) snapshots_.CheckFolder();
  } catch (const SolverError& error) {
    if (param_.snapshot_after_train()) throw;
    LOG(WARNING) << "Nothing can be saved if this run is stopped: " << error.what();
  }
  if (param_.snapshot_after_train()) {
    snapshots_.CheckNames(std::max(solver_.iter_, param_.max_iter()));
  }
  RunToEnd([&] {
    Train(std::max(0, param_.max_iter() - solver_.iter_));
    if (interruption_) return;
    ApplyRequests({.snapshot = param_.snapshot_after_train()});
    if (solver_.requested_early_exit_) return SolverLog("Optimization stopped early.");

    snapshots_.MarkStartOfTests();
    if (Due(param_.display())) DisplayFinalLoss();
    last_tests_ = true;
    if (Due(param_.test_interval())) TestAll();
    SolverLog("Optimization Done.");
  });
}

template <typename Dtype>
void TrainingLoop<Dtype>::Step(int iterations) {
  RunToEnd([&] { Train(iterations); });
}

template <typename Dtype>
void TrainingLoop<Dtype>::RunToEnd(const std::function<void()>& work) {
  try {
    try {
      work();
    } catch (const Divergence& divergence) {
      ExplainDivergence(divergence, /*together=*/replica_ != nullptr);
    }
  } catch (...) {
    interruption_ = std::current_exception();
  }
  replica_ = nullptr;
  last_tests_ = false;
  snapshots_.ForgetRanks();
  try {
    snapshots_.Wait();
  } catch (const std::exception& failure) {
    if (!interruption_) throw;
    LOG(ERROR) << failure.what();
  }
  if (interruption_) std::rethrow_exception(std::exchange(interruption_, nullptr));
}

template <typename Dtype>
void TrainingLoop<Dtype>::ExplainDivergence(const Divergence& divergence, bool together) {
  net().executor().CheckLabels(/*wait=*/true);
  // The host may have run ahead, but the updates since then have changed nothing.
  solver_.iter_ = divergence.iteration;
  solver_.current_step_ = StepAt(param_, solver_.iter_ - 1).value_or(solver_.current_step_);
  std::string finding;
  if (!divergence.of_loss) {
    finding = fault_finder_.ExplainGradients();
  } else if (const LossAlarm alarm = losses_.ReadAlarm();
             alarm.raised && alarm.iteration == solver_.iter_) {
    finding = fault_finder_.ExplainLoss(alarm, TrainKey(alarm.pass));
  }
  if (together && replica_->ranks().size() > 1) {
    const std::vector<std::string> findings = replica_->ranks().GatherTexts(finding);
    const auto first = std::ranges::find_if_not(findings, &std::string::empty);
    if (first != findings.end()) finding = Text(*first, " (rank ", first - findings.begin(), ')');
  }
  throw Error(divergence.what(), finding.empty() ? "; try a lower base_lr" : ". " + finding);
}

template <typename Dtype>
void TrainingLoop<Dtype>::BeginSteps(int iterations) {
  if (ModeDevice() == Device::kGpu) {  // Before anything is put on a GPU that is not the net's.
    for (const auto* blob : net().learnable_params()) blob->data_storage().RequireCurrentGpu();
  }
  if (param_.ema_decay() > 0 && !average_) {
    if (solver_.WeightAverages().size() != net().learnable_params().size())
      RefuseSetting("ema_decay", " needs a solver that is derived from SGDSolver");
    average_.emplace(net(), solver_.WeightAverages());
  }
  const int start = solver_.iter_;
  end_iter_ = start + iterations;
  if (iterations > 0) solver_.learning_rate();  // Checks the schedule before the first test.
  if (const int every = param_.snapshot(); (every > 0 && end_iter_ / every > start / every) ||
                                           (tester_.keeps_best() && !snapshots_.checked_folder())) {
    snapshots_.CheckFolder();
  }
  if (iterations > 0 && snapshots_.checked_folder()) snapshots_.NoteStart();
  replica_ = nullptr;
  for (Callback* callback : solver_.callbacks_) {
    Replica* replica = callback->replica();
    if (replica == nullptr || replica == replica_) continue;
    if (replica_ != nullptr) throw RankError("the solver has two NCCL callbacks; it needs one");
    replica_ = replica;
  }
  if (replica_ != nullptr) {
    replica_->BeginSteps(net().lean(), HasUserCallbacks() || net().layer_by_layer());
  }
  losses_.Restart(ModeDevice(), param_.average_loss(),
                  replica_ != nullptr ? &replica_->ranks() : nullptr);
  fault_finder_.Watch(net());
  snapshots_.BeginSteps();
  solver_.requested_early_exit_ = controls_.stop_requested = false;
  saved_iter_ = -1;
  displayed_iter_ = start;
  display_timer_.Stop();
  display_timer_.Start();

  if (!events_ && !param_.tensorboard_dir().empty() && Caffe::root_solver()) {
    events_ = OpenEventWriter(param_.tensorboard_dir());
  }
  watchers_.clear();
  for (const auto& watcher : controls_.watchers) watchers_.push_back(watcher.get());
  if (events_) watchers_.push_back(events_.get());
  for (Watcher* watcher : watchers_) watcher->OnStart(start, end_iter_);
}

template <typename Dtype>
void TrainingLoop<Dtype>::Train(int iterations) {
  BeginSteps(iterations);
  const int end = end_iter_;
  int& iter = solver_.iter_;
  while (iter < end && !solver_.requested_early_exit_ && FeedFirstPass()) {
    if (Due(param_.test_interval()) && (iter > 0 || param_.test_initialization())) {
      last_tests_ = end - iter <= param_.test_interval();
      if (Caffe::root_solver() || replica_ != nullptr) TestAll();
      last_tests_ = false;
      if (solver_.requested_early_exit_) break;
    }
    const bool display = Due(param_.display());
    const bool debug = display && param_.debug_info();
    net().set_debug_info(debug);
    lean_ = MayBeLean(net(), /*observed=*/iter + 1 == end) && !debug;
    Iterate(display);
    if (average_) average_->Update(param_.ema_decay(), iter);
    ++iter;
    ReportStep();
    snapshots_.Poll();
    ApplyRequests({.snapshot = Due(param_.snapshot())});
    ApplyRequests(replica_ != nullptr ? losses_.TakeRequests(/*all=*/false) : PollRequests());
  }
  WaitForLosses();
  ReportStep();
  ApplyRequests(losses_.TakeRequests(/*all=*/true));
}

template <typename Dtype>
bool TrainingLoop<Dtype>::FeedFirstPass() {
  try {
    return !controls_.feed || controls_.feed(0);
  } catch (...) {
    interruption_ = std::current_exception();
    return false;
  }
}

template <typename Dtype>
void TrainingLoop<Dtype>::DisplayFinalLoss() {
  const int iter = solver_.iter_;
  const auto ranks = ShowRanks(net().executor(), replica_);
  losses_.Open(iter);
  fault_finder_.Mark(iter);
  const auto pass = [&] { net().Run({.lean = net().lean(), .key = TrainKey(0)}); };
  // A snapshot and a test of this iteration must both have the weights that training left. Without
  // either, the pass moves the statistics, as it does in BVLC Caffe.
  if (saved_iter_ == iter || Due(param_.test_interval())) {
    statistics_.Run(solver_.net_, net(), pass);
  } else {
    pass();
  }
  losses_.AddPass(LossesOf(net()));
  losses_.Close(nullptr, {});
  WaitForDevice();
  SolverLog("Iteration ", iter, ", loss = ", solver_.smoothed_loss_);
  for (Watcher* watcher : watchers_) {
    watcher->OnDisplay(iter, {{"loss", {solver_.smoothed_loss_}}}, {});
  }
}

template <typename Dtype>
bool TrainingLoop<Dtype>::HasUserCallbacks() const {
  return std::ranges::any_of(solver_.callbacks_,
                             [](Callback* each) { return each->replica() == nullptr; });
}

template <typename Dtype>
bool TrainingLoop<Dtype>::MayBeLean(const Net<Dtype>& net, bool observed) const {
  return net.lean() || (!observed && !HasUserCallbacks() && !controls_.feed);
}

template <typename Dtype>
uint64_t TrainingLoop<Dtype>::TrainKey(int pass) const {
  const uint64_t key = DeriveKey(seed_, int64_t{solver_.iter_} * param_.iter_size() + pass);
  // Ranks have one seed once they have restored or broadcast a state.
  return Caffe::root_solver() ? key : DeriveKey(key, Caffe::solver_rank());
}

template <typename Dtype>
void TrainingLoop<Dtype>::Iterate(bool display) {
  net().ClearParamDiffs();
  for (Callback* callback : solver_.callbacks_) callback->on_start();
  scaled_ = net().precision() == Precision::kFp16;
  // A layer's callback, like a solver's, may want the gradients or change the learning rate.
  const bool has_callbacks =
      HasUserCallbacks() ||
      std::ranges::any_of(net().after_backward(), &Net<Dtype>::Callback::needs_each_layer);
  Updater* updater = has_callbacks ? nullptr : PrepareUpdate();
  if (updater != nullptr && replica_ != nullptr) {
    for (size_t id = 0; Updater::Parameter & parameter : updater->task().parameters) {
      parameter.gradient = replica_->buckets().Mean(id++);
    }
  }

  // Ranks' requests and the gradients' scaling travel with the loss, and are known only at the end.
  reports_early_ = (display || solver_.iter_ + 1 == end_iter_) && ModeDevice() == Device::kGpu &&
                   updater != nullptr && replica_ == nullptr && !scaled_ &&
                   updater->task().clip < 0;

  snapshots_.ForgetRanks();
  losses_.Open(solver_.iter_);
  fault_finder_.Mark(solver_.iter_);
  for (int pass = 0; pass < param_.iter_size(); ++pass) RunPass(pass, updater);
  net().executor().CheckLabels(/*wait=*/false);
  updater != nullptr ? CloseIteration(updater, display) : UpdateSeparately(display);
}

template <typename Dtype>
Updater* TrainingLoop<Dtype>::PrepareUpdate() {
  Updater* updater = solver_.FusedUpdate();
  if (updater != nullptr) {
    updater->task().keep_update = !lean_ || param_.snapshot_diff();
    updater->task().loss_scale = scaled_ ? scaler_.storage() : nullptr;
    updater->task().alarm = losses_.alarm();
  }
  return updater;
}

template <typename Dtype>
bool TrainingLoop<Dtype>::AveragesInPass() const {
  // A callback that comes before NCCL's sees this rank's own gradients, unless they are scaled.
  return replica_ != nullptr && (scaled_ || solver_.callbacks_[0]->replica() != nullptr);
}

template <typename Dtype>
void TrainingLoop<Dtype>::RunPass(int index, Updater* then) {
  if (index > 0 && controls_.feed) controls_.feed(index);
  const std::vector<BlobBase*> losses = LossesOf(net());
  Pass pass{.lean = lean_, .backward = true, .key = TrainKey(index)};
  if (index + 1 == param_.iter_size()) {
    pass.then = then;
    if (reports_early_) {
      pass.after_forward = [&] {
        if (Due(param_.display())) {
          for (BlobBase* output : net().output_blobs()) output->data_storage().Prefetch();
        }
        losses_.AddPass(losses);
        losses_.Close(nullptr, {});
      };
    }
    if (AveragesInPass()) {
      replica_->buckets().Restart();
      pass.buckets = &replica_->buckets();
      pass.overlap = replica_->overlaps();
    }
  }
  const auto ranks = ShowRanks(net().executor(), replica_);
  if (pass.then != nullptr) then->task().losses = losses;
  if (scaled_) scaler_.Apply(losses);
  try {
    net().Run(pass);
  } catch (...) {
    if (scaled_) scaler_.Remove(losses);
    throw;
  }
  if (scaled_) scaler_.Remove(losses);
  if (!pass.after_forward) losses_.AddPass(losses);
}

template <typename Dtype>
void TrainingLoop<Dtype>::UpdateSeparately(bool display) {
  const Blobs<Dtype>& learnable = net().learnable_params();
  const std::vector<BlobBase*> parameters(learnable.begin(), learnable.end());
  const bool averaged = AveragesInPass();
  if (averaged) replica_->buckets().Unpack();
  if (scaled_) scaler_.RemoveFromGradients(parameters);
  for (Callback* callback : solver_.callbacks_) {
    if (!averaged || callback->replica() == nullptr) callback->on_gradients_ready();
  }
  Updater* updater = PrepareUpdate();
  if (updater != nullptr) updater->Run();
  CloseIteration(updater, display);
  if (updater != nullptr) return;
  const GradientScaling scaling = scaled_ ? scaler_.CheckOverflow(parameters) : GradientScaling();
  RequireScalable(scaling, solver_.iter_);
  if (scaling.overflowed_at == 0) solver_.ApplyUpdate();
}

template <typename Dtype>
void TrainingLoop<Dtype>::CloseIteration(const Updater* updater, bool display) {
  if (!reports_early_) {
    losses_.Close(updater != nullptr ? updater->scaling() : nullptr,
                  replica_ != nullptr ? PollRequests() : ControlRequests());
  }
  if (display) Display();
  if (updater != nullptr) solver_.DisplayRate(solver_.AdvanceSchedule());
  CollectLosses(/*wait=*/false);
}

template <typename Dtype>
void TrainingLoop<Dtype>::CollectLosses(bool wait) {
  losses_.Collect(wait);
  for (const auto& scaling : losses_.TakeScalings()) LogClipping(scaling, param_.clip_gradients());
}

template <typename Dtype>
void TrainingLoop<Dtype>::WaitForDevice() {
  net().executor().CheckLabels(/*wait=*/true);
  WaitForLosses();
}

template <typename Dtype>
void TrainingLoop<Dtype>::WaitForLosses() {
  CollectLosses(/*wait=*/true);
  net().executor().CheckLabels(/*wait=*/false);
  solver_.smoothed_loss_ = static_cast<Dtype>(losses_.MeanLoss());
}

template <typename Dtype>
void TrainingLoop<Dtype>::Display() {
  losses_.Collect(/*wait=*/true);
  net().executor().CheckLabels(/*wait=*/false);
  const Dtype loss = solver_.smoothed_loss_ = static_cast<Dtype>(losses_.MeanLoss());
  const int iter = solver_.iter_;
  const float seconds = display_timer_.Seconds();
  const float speed = seconds > 0 ? static_cast<float>(iter - displayed_iter_) / seconds : 0;
  display_timer_.Start();
  displayed_iter_ = iter;
  if (!Caffe::root_solver()) return;

  SolverLog(LogLine::kTrainLoss, "Iteration ", iter, " (", speed, " iter/s, ", seconds, "s/",
            param_.display(), " iters), loss = ", loss);
  int index = 0;
  std::vector<Score> outputs;
  for (const NetOutput& output : OutputsOf(net())) {
    const auto values = static_cast<Blob<Dtype>*>(output.blob)->host_data();
    for (const Dtype value : values) {
      SolverLog(LogLine::kTrainOutput, "    Train net output #", index++, ": ",
                DescribeScore(output, value));
    }
    outputs.push_back({output.name, std::vector<double>(values.begin(), values.end())});
  }
  if (watchers_.empty()) return;
  std::vector<Score> own = {{"loss", {loss}}, {"learning_rate", {solver_.learning_rate()}}};
  if (speed > 0) own.push_back({"iterations_per_second", {speed}});
  for (Watcher* watcher : watchers_) watcher->OnDisplay(iter, own, outputs);
}

template <typename Dtype>
void TrainingLoop<Dtype>::ReportStep() {
  if (losses_.recent().empty()) return;
  for (Watcher* watcher : watchers_) {
    watcher->OnStep(solver_.iter_ - losses_.unread(), losses_.recent().back());
  }
}

template <typename Dtype>
void TrainingLoop<Dtype>::TestAll() {
  if (solver_.test_nets_.empty()) return;
  snapshots_.MarkStartOfTests();
  for (int id = 0; id < std::ssize(solver_.test_nets_) && !solver_.requested_early_exit_; ++id) {
    Test(id);
  }
  if (tester_.out_of_patience() && !solver_.requested_early_exit_ && solver_.iter_ < end_iter_) {
    SolverLog("The last ", param_.early_stop_patience(), " tests have not bettered the best ",
              param_.snapshot_best(), ", so training stops.");
    ApplyRequests({.stop = true});
  }
}

template <typename Dtype>
void TrainingLoop<Dtype>::Test(int net_id) {
  WaitForDevice();
  ReportStep();
  const auto interrupt = [&](int batch) {
    constexpr int kBatchesBetweenVotes = 16;  // A vote waits for every rank's device.
    if (replica_ == nullptr) {
      ApplyRequests(PollRequests());
    } else if (batch % kBatchesBetweenVotes == 0) {
      ApplyRequests(losses_.TakeRequests(/*all=*/true) | replica_->Agree(PollRequests()));
    }
    return solver_.requested_early_exit_;
  };
  const shared_ptr<Net<Dtype>>& test_net = solver_.test_nets_.at(net_id);
  test_net->ShareTrainedLayersWith(&net());
  bool best = false;
  const auto run = [&] {
    best = tester_.Run(net_id, {.key = DeriveKey(DeriveKey(~seed_, net_id), solver_.iter_),
                                .lean = MayBeLean(*test_net, last_tests_) && !param_.debug_info(),
                                .replica = replica_,
                                .watchers = watchers_,
                                .interrupt = interrupt});
  };
  WithAverages([&] { statistics_.Run(test_net, net(), run); });
  if (best) SaveInRun();  // Even if this iteration has been saved, since its state is to say so.
}

template <typename Dtype>
void TrainingLoop<Dtype>::WithAverages(const std::function<void()>& work) {
  if (param_.ema_decay() == 0 || solver_.iter_ == 0 || averages_in_net_) return work();
  const WeightAverage average(net(), solver_.WeightAverages());
  average.Exchange();
  averages_in_net_ = true;
  std::exception_ptr failure;
  try {
    work();
  } catch (...) {
    failure = std::current_exception();
  }
  averages_in_net_ = false;
  average.Exchange();
  if (failure) std::rethrow_exception(failure);
}

template <typename Dtype>
ControlRequests TrainingLoop<Dtype>::PollRequests() {
  try {
    const SolverAction::Enum action = solver_.GetRequestedAction();
    const bool stop = action == SolverAction::STOP;
    return {.stop = stop,
            .snapshot = action == SolverAction::SNAPSHOT || (stop && controls_.snapshot_on_stop)};
  } catch (...) {
    if (!interruption_) interruption_ = std::current_exception();
    return {.stop = true};
  }
}

template <typename Dtype>
void TrainingLoop<Dtype>::ApplyRequests(const ControlRequests& requests) {
  if (requests.stop) solver_.requested_early_exit_ = true;
  if (requests.snapshot && saved_iter_ != solver_.iter_) SaveInRun();
}

template <typename Dtype>
void TrainingLoop<Dtype>::Save(bool together, bool on_gpu) {
  const bool writes = !together || Caffe::root_solver();
  statistics_.Undo();
  WithAverages([&] {
    if (writes) snapshots_.Capture(on_gpu);
    // This waits for the last iteration but not for the copies, which keep the GPU busy meanwhile.
    CollectLosses(/*wait=*/true);
    net().executor().CheckLabels(/*wait=*/false);
    // A rank that saves by itself must still take part when all save this iteration.
    if (together || replica_ == nullptr) saved_iter_ = solver_.iter_;
    if (together && replica_ != nullptr) snapshots_.GatherRanks(replica_->ranks());
    if (writes) snapshots_.Write();
  });
}

template <typename Dtype>
void TrainingLoop<Dtype>::SaveInRun() {
  // Callbacks may expect the files, as they expect every blob.
  const bool in_background = solver_.iter_ < end_iter_ && !solver_.requested_early_exit_ &&
                             MayBeLean(net(), /*observed=*/false);
  Save(/*together=*/true, /*on_gpu=*/in_background && Caffe::mode() == Caffe::GPU);
  if (!in_background) snapshots_.Wait();
}

template <typename Dtype>
void TrainingLoop<Dtype>::Snapshot() {
  try {
    WaitForDevice();
  } catch (const Divergence& divergence) {
    ExplainDivergence(divergence, /*together=*/false);
  }
  Save(/*together=*/false, /*on_gpu=*/false);
  snapshots_.Wait();
}

template <typename Dtype>
void TrainingLoop<Dtype>::SaveTo(SolverState& state) {
  state.set_random_seed(seed_);
  if (net().precision() == Precision::kFp16) {
    const LossScale scale = scaler_.get();
    state.set_loss_scale(scale.next);
    state.set_loss_scale_age(scale.age);
  }
  state.mutable_run()->mutable_recent_loss()->Add(losses_.recent().begin(), losses_.recent().end());
}

template <typename Dtype>
void TrainingLoop<Dtype>::RestoreFrom(const SolverState& state) {
  if (state.has_random_seed()) seed_ = state.random_seed();
  if (state.has_loss_scale()) scaler_.set({state.loss_scale(), state.loss_scale_age()});
  const auto& recent = state.run().recent_loss();
  losses_.Inherit({recent.data(), static_cast<size_t>(recent.size())});
}

template <typename Dtype>
float TrainingLoop<Dtype>::loss_scale() {
  return net().precision() == Precision::kFp16 ? scaler_.get().next : 1;
}

INSTANTIATE_CLASS(TrainingLoop);

}  // namespace caffe::core
