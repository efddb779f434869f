#include "caffe/solver.hpp"

#include <boost/make_shared.hpp>

#include "caffe/base/random.hpp"
#include "caffe/data/source/data_key.hpp"
#include "caffe/diagnosis/doctor.hpp"
#include "caffe/format/proto/solver_lines.hpp"
#include "caffe/format/proto/text_format.hpp"
#include "caffe/format/proto/weights_file.hpp"
#include "caffe/net/executor.hpp"
#include "caffe/train/ranks/replica.hpp"
#include "caffe/train/ranks/test_share.hpp"
#include "caffe/train/report/event_writer.hpp"
#include "caffe/train/report/scores.hpp"
#include "caffe/train/snapshot/snapshot_folder.hpp"
#include "caffe/train/snapshot/snapshot_writer.hpp"
#include "caffe/train/solver/fault_finder.hpp"
#include "caffe/train/solver/loss_ledger.hpp"
#include "caffe/train/solver/preflight.hpp"
#include "caffe/train/solver/settings.hpp"
#include "caffe/train/update/loss_scaler.hpp"

namespace caffe {

// Users' scripts pick the training and the testing lines out of a log by these two positions, which
// they have in BVLC Caffe 1.0.
constexpr int kTrainLogLine = 218;
constexpr int kTestLogLine = 330;

static void LogFromLine(int line, const string& message) {
  google::LogMessage("solver.cpp", line).stream() << message;
}

#define CAFFE_ROOT_LOG LOG_IF(INFO, Caffe::root_solver())

template <typename Dtype>
static shared_ptr<Net<Dtype>> BuildSolverNet(const SolverParameter& solver,
                                             const core::NetSource& source, bool for_training) {
  const core::DataSeedScope data_seed(solver.random_seed());
  auto net = boost::make_shared<Net<Dtype>>(source.net, source.lines);
  core::SurveyData(net->executor());
  if (solver.has_precision()) net->set_precision(ParsePrecision(solver.precision()));
  const auto on_mismatch = solver.reinit_mismatched() ? OnMismatch::kSkip : OnMismatch::kThrow;
  for (const string& list : solver.weights()) {
    std::istringstream files(list);
    for (string file; std::getline(files, file, ',');) {
      file.erase(0, file.find_first_not_of(' '));
      file.erase(file.find_last_not_of(' ') + 1);
      CAFFE_ROOT_LOG << "Finetuning from " << file;
      try {
        net->CopyTrainedLayersFrom(file, on_mismatch);
      } catch (const core::NoMatchingWeights&) {
        // A file may be meant for layers that only training has, such as a teacher's.
        if (for_training) throw;
      }
    }
  }
  return net;
}

template <typename Dtype>
Solver<Dtype>::Solver(const SolverParameter& param) {
  Init(param);
}

template <typename Dtype>
Solver<Dtype>::Solver(const string& file) : file_(file) {
  Init(ReadSolverFile(file));
}

template <typename Dtype>
Solver<Dtype>::~Solver() = default;

template <typename Dtype>
void Solver<Dtype>::Refuse(const string& reason) const {
  throw SolverError(core::PlacedInSolver(file_, reason));
}

template <typename Dtype>
void Solver<Dtype>::Init(const SolverParameter& param) {
  const string fault = core::FindSolverFault(param);
  if (fault.empty() && Caffe::root_solver()) {
    core::LogHeadLines(param.has_precision() ? ParsePrecision(param.precision())
                                             : Caffe::precision());
  }
  CAFFE_ROOT_LOG << "Initializing solver from parameters: \n" << core::PrintTextMessage(param);
  if (!fault.empty()) Refuse(fault);
  param_ = param;
  if (param_.random_seed() >= 0) {
    Caffe::set_random_seed(static_cast<unsigned>(param_.random_seed() + Caffe::solver_rank()));
  }
  InitTrainNet();
  InitTestNets();
  iter_ = current_step_ = 0;
  seed_ = Caffe::random_key();
  ledger_ = std::make_unique<core::LossLedger>();
  scaler_ = std::make_unique<core::LossScaler>();
  finder_ = std::make_unique<core::FaultFinder<Dtype>>();
  writer_ = std::make_unique<core::SnapshotWriter>();
  std::erase(watchers_, std::exchange(events_, nullptr));
  run_.Clear();
  before_tests_.reset();
  FindScoredNet();
  CAFFE_ROOT_LOG << "Solver scaffolding done.";
}

template <typename Dtype>
void Solver<Dtype>::InitTrainNet() {
  net_ = BuildSolverNet<Dtype>(param_, core::TrainNetOf(param_), /*for_training=*/true);
}

template <typename Dtype>
void Solver<Dtype>::InitTestNets() {
  test_nets_.clear();
  for (int i = 0; i < param_.test_iter_size(); ++i) {
    const auto net =
        BuildSolverNet<Dtype>(param_, core::TestNetOf(param_, i), /*for_training=*/false);
    net->set_debug_info(param_.debug_info());
    net->ShareTrainedLayersWith(net_.get());
    test_nets_.push_back(net);
  }
  const auto detects = [&](const shared_ptr<Net<Dtype>>& net) {
    return std::ranges::any_of(core::OutputsOf(*net, param_), [](const core::NetOutput& output) {
      return output.detections.has_value();
    });
  };
  if (param_.eval_type() == "detection" && !test_nets_.empty() &&
      std::ranges::none_of(test_nets_, detects)) {
    Refuse(R"(eval_type is "detection", but no test net ends in a DetectionEvaluate layer)");
  }
}

template <typename Dtype>
void Solver<Dtype>::Solve(const char* state_file) {
  CAFFE_ROOT_LOG << "Solving " << net_->name();
  CAFFE_ROOT_LOG << "Learning Rate Policy: " << param_.lr_policy();
  if (state_file != nullptr) {
    CAFFE_ROOT_LOG << "Restoring previous solver status from " << state_file;
    Restore(state_file);
  }
  try {
    if (param_.snapshot_after_train() || snapshot_on_stop_) CheckSnapshotWritePermissions();
  } catch (const SolverError& error) {
    if (param_.snapshot_after_train()) throw;
    LOG(WARNING) << "Nothing can be saved if this run is stopped: " << error.what();
  }
  if (param_.snapshot_after_train() && Caffe::root_solver()) {
    const string fault =
        core::FindNameFault(param_.snapshot_prefix(), std::max(iter_, param_.max_iter()),
                            param_.snapshot_format() == SolverParameter::HDF5);
    if (!fault.empty()) Refuse(fault);
  }
  Guard([&] {
    Train(std::max(0, param_.max_iter() - iter_));
    if (interruption_) return;
    Grant({.snapshot = param_.snapshot_after_train()});
    if (requested_early_exit_) {
      CAFFE_ROOT_LOG << "Optimization stopped early.";
      return;
    }

    before_tests_.emplace(iter_, OwnState());
    lean_ = net_->lean();
    if (Due(param_.display())) {
      const core::RankScope ranks(net_->executor(), replica_);
      ledger_->Open(iter_);
      finder_->Mark(iter_, current_step_);
      net_->Run({.lean = lean_, .key = TrainKey(0)});
      ledger_->AddPass(core::LossesOf(*net_));
      ledger_->Close(nullptr, {});
      Settle();
      CAFFE_ROOT_LOG << "Iteration " << iter_ << ", loss = " << smoothed_loss_;
      for (const auto& watcher : watchers_) {
        watcher->OnDisplay(iter_, {{"loss", {smoothed_loss_}}}, {});
      }
    }
    observe_tests_ = true;
    if (Due(param_.test_interval())) TestAll();
    observe_tests_ = false;
    CAFFE_ROOT_LOG << "Optimization Done.";
  });
}

template <typename Dtype>
void Solver<Dtype>::Step(int iterations) {
  if (iterations < 0 || iterations > INT_MAX - iter_) {
    throw Error("cannot take ", iterations, " steps from iteration ", iter_);
  }
  Guard([&] { Train(iterations); });
}

template <typename Dtype>
void Solver<Dtype>::Train(int iterations) {
  const int end = end_iter_ = iter_ + iterations;
  if (!fixed_rate_ && iterations > 0) {
    if (const string fault = core::FindScheduleFault(param_); !fault.empty()) Refuse(fault);
  }
  if (const int every = param_.snapshot();
      (every > 0 && end / every > iter_ / every) || (scored_net_ >= 0 && !swept_)) {
    CheckSnapshotWritePermissions();
  }
  FindReplica();
  ledger_->Restart(core::ModeDevice(), param_.average_loss(),
                   replica_ != nullptr ? &replica_->ranks() : nullptr);
  finder_->Watch(*net_);
  run_.clear_rank();
  before_tests_.reset();
  requested_early_exit_ = stop_requested_ = false;
  saved_iter_ = -1;
  displayed_iter_ = iter_;
  display_timer_.Stop();
  display_timer_.Start();
  ReportStart();

  while (iter_ < end && !requested_early_exit_) {
    if (Due(param_.test_interval()) && (iter_ > 0 || param_.test_initialization())) {
      observe_tests_ = end - iter_ <= param_.test_interval();
      if (Caffe::root_solver() || replica_ != nullptr) TestAll();
      observe_tests_ = false;
      if (requested_early_exit_) break;
    }
    const bool display = Due(param_.display());
    const bool debug = display && param_.debug_info();
    net_->set_debug_info(debug);
    lean_ = MayBeLean(*net_, /*observed=*/iter_ + 1 == end) && !debug;
    Iterate(display);
    ++iter_;
    ReportStep();
    writer_->Poll();
    Grant({.snapshot = Due(param_.snapshot())});
    ServeRequests();
  }
  Settle();
  ReportStep();
  Grant(ledger_->TakeWishes(/*all=*/true));
}

template <typename Dtype>
void Solver<Dtype>::ReportStart() {
  if (!events_ && !param_.tensorboard_dir().empty() && Caffe::root_solver()) {
    events_ = std::make_shared<core::EventWriter>(param_.tensorboard_dir());
    watchers_.push_back(events_);
  }
  for (const auto& watcher : watchers_) watcher->OnStart(iter_, end_iter_);
}

template <typename Dtype>
void Solver<Dtype>::ReportStep() {
  if (ledger_->recent().empty()) return;
  for (const auto& watcher : watchers_) {
    watcher->OnStep(iter_ - ledger_->unread(), ledger_->recent().back());
  }
}

template <typename Dtype>
void Solver<Dtype>::FindReplica() {
  replica_ = nullptr;
  for (Callback* callback : callbacks_) {
    core::Replica* replica = callback->replica();
    if (replica == nullptr || replica == replica_) continue;
    if (replica_ != nullptr) throw RankError("the solver has two NCCL callbacks; it needs one");
    replica_ = replica;
  }
  if (replica_ == nullptr) return;
  replica_->BeginSteps(net_->lean(), HasUserCallbacks() || net_->layer_by_layer());
}

template <typename Dtype>
bool Solver<Dtype>::HasUserCallbacks() const {
  return std::ranges::any_of(callbacks_, [](Callback* each) { return each->replica() == nullptr; });
}

template <typename Dtype>
bool Solver<Dtype>::MayBeLean(const Net<Dtype>& net, bool observed) const {
  return net.lean() || (!observed && !HasUserCallbacks());
}

template <typename Dtype>
uint64_t Solver<Dtype>::TrainKey(int pass) const {
  const uint64_t key = core::DeriveKey(seed_, int64_t{iter_} * param_.iter_size() + pass);
  // Ranks have one seed once they have restored or broadcast a state.
  return Caffe::root_solver() ? key : core::DeriveKey(key, Caffe::solver_rank());
}

template <typename Dtype>
core::Updater* Solver<Dtype>::PrepareUpdate(bool scaled) {
  core::Updater* updater = FusedUpdate();
  if (updater != nullptr) {
    updater->task().keep_update = !lean_ || param_.snapshot_diff();
    updater->task().loss_scale = scaled ? scaler_->storage() : nullptr;
    updater->task().alarm = ledger_->alarm();
  }
  return updater;
}

template <typename Dtype>
void Solver<Dtype>::Iterate(bool display) {
  net_->ClearParamDiffs();
  for (Callback* callback : callbacks_) callback->on_start();
  const bool scaled = net_->precision() == Precision::kFp16;
  // A layer's callback, like a solver's, may want the gradients or change the learning rate.
  const bool watched =
      HasUserCallbacks() ||
      std::ranges::any_of(net_->after_backward(), &Net<Dtype>::Callback::needs_each_layer);
  core::Updater* updater = watched ? nullptr : PrepareUpdate(scaled);
  if (updater != nullptr && replica_ != nullptr) {
    for (size_t id = 0; core::Updater::Parameter & parameter : updater->task().parameters) {
      parameter.gradient = replica_->buckets().Mean(id++);
    }
  }

  run_.clear_rank();
  ledger_->Open(iter_);
  finder_->Mark(iter_, current_step_);
  for (int pass = 0; pass < param_.iter_size(); ++pass) RunPass(pass, scaled, updater);
  net_->executor().CheckLabels(/*wait=*/false);
  if (updater == nullptr) return UpdateApart(display, scaled);
  CloseIteration(updater->verdict(), display);
  DisplayRate(AdvanceSchedule());
  Collect(/*wait=*/false);
}

/// Whether ranks average their gradients in the last pass, given the replica of the first callback.
/// One that comes before NCCL's gets the rank's own, unless all must send them with a loss scale.
static bool AveragesInPass(bool scaled, const core::Replica* first) {
  return scaled || first != nullptr;
}

template <typename Dtype>
void Solver<Dtype>::RunPass(int index, bool scaled, core::Updater* then) {
  core::Pass pass{.lean = lean_, .backward = true, .key = TrainKey(index)};
  if (index + 1 == param_.iter_size()) {
    pass.then = then;
    if (replica_ != nullptr && AveragesInPass(scaled, callbacks_[0]->replica())) {
      replica_->buckets().Restart();
      pass.buckets = &replica_->buckets();
      pass.overlap = replica_->overlaps();
    }
  }
  const core::RankScope ranks(net_->executor(), replica_);
  const vector<BlobBase*> losses = core::LossesOf(*net_);
  if (pass.then != nullptr) then->task().losses = losses;
  if (scaled) scaler_->Apply(losses);
  try {
    net_->Run(pass);
  } catch (...) {
    if (scaled) scaler_->Remove(losses);
    throw;
  }
  if (scaled) scaler_->Remove(losses);
  ledger_->AddPass(losses);
}

template <typename Dtype>
void Solver<Dtype>::UpdateApart(bool display, bool scaled) {
  const Blobs<Dtype>& learnable = net_->learnable_params();
  const vector<BlobBase*> parameters(learnable.begin(), learnable.end());
  const bool averaged = replica_ != nullptr && AveragesInPass(scaled, callbacks_[0]->replica());
  if (averaged) replica_->buckets().Unpack();
  if (scaled) scaler_->RemoveFromGradients(parameters);
  for (Callback* callback : callbacks_) {
    if (!averaged || callback->replica() == nullptr) callback->on_gradients_ready();
  }
  if (core::Updater* updater = PrepareUpdate(scaled)) {
    updater->Run();
    CloseIteration(updater->verdict(), display);
    DisplayRate(AdvanceSchedule());
    return Collect(/*wait=*/false);
  }
  CloseIteration(nullptr, display);
  ledger_->Collect(/*wait=*/false);
  const auto verdict = scaled ? scaler_->Judge(parameters) : core::GradientVerdict();
  core::RequireScalable(verdict, iter_);
  if (verdict.overflowed_at == 0) ApplyUpdate();
}

template <typename Dtype>
void Solver<Dtype>::CloseIteration(const core::GradientVerdict* verdict, bool display) {
  ledger_->Close(verdict, replica_ != nullptr ? PollWishes() : core::Wishes());
  if (display) Display();
}

template <typename Dtype>
void Solver<Dtype>::Collect(bool wait) {
  ledger_->Collect(wait);
  for (const auto& verdict : ledger_->TakeVerdicts()) {
    core::LogClipping(verdict, param_.clip_gradients());
  }
}

template <typename Dtype>
void Solver<Dtype>::Settle() {
  net_->executor().CheckLabels(/*wait=*/true);
  Collect(/*wait=*/true);
  smoothed_loss_ = static_cast<Dtype>(ledger_->MeanLoss());
}

template <typename Dtype>
void Solver<Dtype>::Display() {
  net_->executor().CheckLabels(/*wait=*/true);
  ledger_->Collect(/*wait=*/true);
  smoothed_loss_ = static_cast<Dtype>(ledger_->MeanLoss());
  const float seconds = display_timer_.Seconds();
  const float rate = seconds > 0 ? static_cast<float>(iter_ - displayed_iter_) / seconds : 0;
  display_timer_.Start();
  displayed_iter_ = iter_;
  if (!Caffe::root_solver()) return;

  LogFromLine(kTrainLogLine, Text("Iteration ", iter_, " (", rate, " iter/s, ", seconds, "s/",
                                  param_.display(), " iters), loss = ", smoothed_loss_));
  int index = 0;
  vector<core::Score> outputs;
  for (const core::NetOutput& output : core::OutputsOf(*net_)) {
    const auto values = static_cast<Blob<Dtype>*>(output.blob)->host_data();
    for (const Dtype value : values) {
      LOG(INFO) << "    Train net output #" << index++ << ": " << DescribeScore(output, value);
    }
    outputs.push_back({output.name, vector<double>(values.begin(), values.end())});
  }
  if (watchers_.empty()) return;
  vector<core::Score> own = {{"loss", {smoothed_loss_}}, {"learning_rate", {learning_rate()}}};
  if (rate > 0) own.push_back({"iterations_per_second", {rate}});
  for (const auto& watcher : watchers_) watcher->OnDisplay(iter_, own, outputs);
}

template <typename Dtype>
void Solver<Dtype>::TestAll() {
  if (test_nets_.empty()) return;
  before_tests_.emplace(iter_, OwnState());
  for (int i = 0; i < std::ssize(test_nets_) && !requested_early_exit_; ++i) Test(i);
}

template <typename Dtype>
void Solver<Dtype>::Test(int test_net_id) {
  Settle();
  ReportStep();
  if (Caffe::root_solver()) {
    LogFromLine(kTestLogLine, Text("Iteration ", iter_, ", Testing net (#", test_net_id, ")"));
  }
  Net<Dtype>& net = *test_nets_.at(test_net_id);
  net.ShareTrainedLayersWith(net_.get());
  const bool lean = MayBeLean(net, observe_tests_) && !param_.debug_info();
  const uint64_t key = core::DeriveKey(core::DeriveKey(~seed_, test_net_id), iter_);
  core::MeanScores scores(core::ModeDevice(), core::OutputsOf(net, param_),
                          param_.test_compute_loss() ? core::LossesOf(net) : vector<BlobBase*>());
  core::TestShare share(replica_, net, *net_, param_.test_iter(test_net_id));
  for (int round = 0; round < share.rounds(); ++round) {
    for (const auto& watcher : watchers_) watcher->OnTestBatch(round, share.rounds());
    constexpr int kRoundsBetweenVotes = 16;  // A vote waits for every rank's device.
    if (replica_ == nullptr) {
      ServeRequests();
    } else if (round % kRoundsBetweenVotes == 0) {
      Grant(ledger_->TakeWishes(/*all=*/true) | replica_->Agree(PollWishes()));
    }
    if (requested_early_exit_) {
      share.Finish();
      CAFFE_ROOT_LOG << "Test interrupted.";
      return;
    }
    if (const int batch = share.first() + round; batch < share.end()) {
      net.Run({.lean = lean, .key = core::DeriveKey(key, batch)});
      scores.Add();
    }
  }
  share.Finish();
  net.executor().CheckLabels(/*wait=*/true);
  if (replica_ != nullptr) scores.Merge(replica_->ranks());
  if (Caffe::root_solver()) {
    if (param_.test_compute_loss()) LOG(INFO) << "Test loss: " << scores.Loss();
    scores.LogClasses(param_.show_per_class_result());
    int index = 0;
    for (const string& line : scores.Lines()) {
      LOG(INFO) << "    Test net output #" << index++ << ": " << line;
    }
    for (const auto& watcher : watchers_) watcher->OnTested(iter_, test_net_id, scores.Values());
  }
  if (test_net_id == scored_net_) SaveIfBest(scores);
}

template <typename Dtype>
Dtype Solver<Dtype>::learning_rate() const {
  if (fixed_rate_) return *fixed_rate_;
  if (const string fault = core::FindScheduleFault(param_); !fault.empty()) Refuse(fault);
  return static_cast<Dtype>(core::RateAt(param_, iter_, current_step_).rate);
}

template <typename Dtype>
Dtype Solver<Dtype>::AdvanceSchedule() {
  const Dtype rate = learning_rate();
  const int before = std::exchange(current_step_, core::RateAt(param_, iter_, current_step_).step);
  if (current_step_ != before && param_.lr_policy() == "multistep") {
    CAFFE_ROOT_LOG << "MultiStep Status: Iteration " << iter_ << ", step = " << current_step_;
  }
  return rate;
}

template <typename Dtype>
void Solver<Dtype>::DisplayRate(Dtype rate) const {
  LOG_IF(INFO, Due(param_.display()) && Caffe::root_solver())
      << "Iteration " << iter_ << ", lr = " << rate;
}

template <typename Dtype>
void Solver<Dtype>::set_learning_rate(std::optional<Dtype> rate) {
  if (rate && !std::isfinite(*rate)) throw SolverError("the learning rate cannot be ", *rate);
  fixed_rate_ = rate;
}

template <typename Dtype>
void Solver<Dtype>::set_base_lr(float rate) {
  if (!std::isfinite(rate)) throw SolverError("base_lr cannot be ", rate);
  run_.set_configured_base_lr(configured_base_lr());
  run_.set_changed_base_lr(rate);
  param_.set_base_lr(rate);
}

template <typename Dtype>
float Solver<Dtype>::loss_scale() const {
  return net_->precision() == Precision::kFp16 ? scaler_->get().next : 1;
}

INSTANTIATE_CLASS(Solver);

}  // namespace caffe
