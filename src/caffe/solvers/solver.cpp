#include "caffe/solver.hpp"

#include <boost/make_shared.hpp>
#include <filesystem>

#include "caffe/base/random.hpp"
#include "caffe/data/data_key.hpp"
#include "caffe/io/file.hpp"
#include "caffe/io/hdf5_file.hpp"
#include "caffe/io/weights_file.hpp"
#include "caffe/plan/executor.hpp"
#include "caffe/solvers/loss_ledger.hpp"
#include "caffe/solvers/loss_scaler.hpp"
#include "caffe/solvers/scores.hpp"
#include "caffe/solvers/settings.hpp"
#include "caffe/util/io.hpp"

namespace caffe {

// Users' scripts pick the training and the testing lines out of a log by these two positions, which
// they have in BVLC Caffe 1.0.
constexpr int kTrainLogLine = 218;
constexpr int kTestLogLine = 330;

static void LogFromLine(int line, const string& message) {
  google::LogMessage("solver.cpp", line).stream() << message;
}

template <typename Dtype>
static shared_ptr<Net<Dtype>> BuildSolverNet(const SolverParameter& solver,
                                             const core::NetSource& source, bool for_training) {
  const core::DataSeedScope data_seed(solver.random_seed());
  auto net = boost::make_shared<Net<Dtype>>(source.net, source.lines);
  if (solver.has_precision()) net->set_precision(ParsePrecision(solver.precision()));
  for (const string& list : solver.weights()) {
    std::istringstream files(list);
    for (string file; std::getline(files, file, ',');) {
      file.erase(0, file.find_first_not_of(' '));
      file.erase(file.find_last_not_of(' ') + 1);
      LOG(INFO) << "Finetuning from " << file;
      try {
        net->CopyTrainedLayersFrom(file);
      } catch (const core::NoMatchingWeights&) {
        // A file may be meant for layers that only training has, such as a teacher's.
        if (for_training) throw;
      }
    }
  }
  return net;
}

template <typename Dtype>
static void RequireFiniteWeights(const Net<Dtype>& net, int iteration) {
  for (size_t i = 0; i < net.layers().size(); ++i) {
    for (const auto& blob : net.layers()[i]->blobs()) {
      if (std::ranges::all_of(blob->host_data(), [](Dtype x) { return std::isfinite(x); }))
        continue;
      throw Error("training has diverged: at iteration ", iteration, " the weights of layer \"",
                  net.layer_names()[i], "\" are not finite, so they were not saved");
    }
  }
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
  throw SolverError(file_.empty() ? reason : Text(file_, ": ", reason));
}

template <typename Dtype>
void Solver<Dtype>::Init(const SolverParameter& param) {
  LOG_IF(INFO, Caffe::root_solver()) << "Initializing solver from parameters: \n"
                                     << param.DebugString();
  if (const string fault = core::FindSolverFault(param); !fault.empty()) Refuse(fault);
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
  LOG_IF(INFO, Caffe::root_solver()) << "Solver scaffolding done.";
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
}

template <typename Dtype>
void Solver<Dtype>::Solve(const char* state_file) {
  LOG(INFO) << "Solving " << net_->name();
  LOG(INFO) << "Learning Rate Policy: " << param_.lr_policy();
  if (state_file != nullptr) {
    LOG(INFO) << "Restoring previous solver status from " << state_file;
    Restore(state_file);
  }
  if (param_.snapshot_after_train()) CheckSnapshotWritePermissions();
  Train(std::max(0, param_.max_iter() - iter_));
  if (param_.snapshot_after_train() && saved_iter_ != iter_) Snapshot();
  if (requested_early_exit_) {
    LOG(INFO) << "Optimization stopped early.";
    return;
  }

  lean_ = net_->lean();
  if (Due(param_.display())) {
    ledger_->Open(iter_);
    net_->Run({.lean = lean_, .key = TrainKey(0)});
    ledger_->AddPass(core::LossesOf(*net_));
    ledger_->Close(nullptr);
    Settle();
    LOG(INFO) << "Iteration " << iter_ << ", loss = " << smoothed_loss_;
  }
  observe_tests_ = true;
  if (Due(param_.test_interval())) TestAll();
  observe_tests_ = false;
  LOG(INFO) << "Optimization Done.";
}

template <typename Dtype>
void Solver<Dtype>::Step(int iterations) {
  if (iterations < 0 || iterations > INT_MAX - iter_) {
    throw Error("cannot take ", iterations, " steps from iteration ", iter_);
  }
  Train(iterations);
}

template <typename Dtype>
void Solver<Dtype>::Train(int iterations) {
  const int end = iter_ + iterations;
  if (!fixed_rate_ && iterations > 0) {
    if (const string fault = core::FindScheduleFault(param_); !fault.empty()) Refuse(fault);
  }
  if (const int every = param_.snapshot(); every > 0 && end / every > iter_ / every) {
    CheckSnapshotWritePermissions();
  }
  ledger_->Restart(core::ModeDevice(), param_.average_loss());
  requested_early_exit_ = stop_requested_ = false;
  saved_iter_ = -1;
  displayed_iter_ = iter_;
  display_timer_.Stop();
  display_timer_.Start();

  while (iter_ < end && !requested_early_exit_) {
    if (Due(param_.test_interval()) && (iter_ > 0 || param_.test_initialization())) {
      observe_tests_ = end - iter_ <= param_.test_interval();
      if (Caffe::root_solver()) TestAll();
      observe_tests_ = false;
      if (requested_early_exit_) break;
    }
    const bool display = Due(param_.display());
    const bool debug = display && param_.debug_info();
    net_->set_debug_info(debug);
    lean_ = MayBeLean(*net_, /*observed=*/iter_ + 1 == end) && !debug;
    Iterate(display);
    ++iter_;
    if (Due(param_.snapshot()) && Caffe::root_solver()) Snapshot();
    ServeRequests();
  }
  Settle();
}

template <typename Dtype>
bool Solver<Dtype>::MayBeLean(const Net<Dtype>& net, bool observed) const {
  return net.lean() || (!observed && callbacks_.empty());
}

template <typename Dtype>
uint64_t Solver<Dtype>::TrainKey(int pass) const {
  return core::DeriveKey(seed_, int64_t{iter_} * param_.iter_size() + pass);
}

template <typename Dtype>
void Solver<Dtype>::Iterate(bool display) {
  net_->ClearParamDiffs();
  for (Callback* callback : callbacks_) callback->on_start();
  const bool scaled = net_->precision() == Precision::kFp16;
  const auto prepare_update = [&] {
    core::Updater* updater = FusedUpdate();
    if (updater != nullptr) {
      updater->task().keep_update = !lean_ || param_.snapshot_diff();
      updater->task().loss_scale = scaled ? scaler_->storage() : nullptr;
    }
    return updater;
  };

  // A layer's callback, like a solver's, may want the gradients or change the learning rate.
  const bool watched = !callbacks_.empty() || !net_->after_backward().empty();
  core::Updater* updater = watched ? nullptr : prepare_update();
  ledger_->Open(iter_);
  for (int pass = 0; pass < param_.iter_size(); ++pass) {
    RunPass(pass, scaled, pass + 1 == param_.iter_size() ? updater : nullptr);
  }
  net_->executor().CheckLabels(/*wait=*/false);

  if (updater == nullptr) {
    const Blobs<Dtype>& learnable = net_->learnable_params();
    const vector<BlobBase*> parameters(learnable.begin(), learnable.end());
    if (scaled) scaler_->RemoveFromGradients(parameters);
    for (Callback* callback : callbacks_) callback->on_gradients_ready();
    updater = prepare_update();
    if (updater == nullptr) {
      ledger_->Close(nullptr);
      if (display) Display();
      ledger_->Collect(/*wait=*/false);
      const auto verdict = scaled ? scaler_->Judge(parameters) : core::GradientVerdict();
      core::RequireScalable(verdict, iter_);
      if (verdict.overflowed_at == 0) ApplyUpdate();
      return;
    }
    updater->Run();
  }

  ledger_->Close(updater->verdict());
  if (display) Display();
  DisplayRate(AdvanceSchedule());
  Collect(/*wait=*/false);
}

template <typename Dtype>
void Solver<Dtype>::RunPass(int index, bool scaled, core::Updater* then) {
  const vector<BlobBase*> losses = core::LossesOf(*net_);
  if (scaled) scaler_->Apply(losses);
  try {
    net_->Run({.lean = lean_, .backward = true, .key = TrainKey(index), .then = then});
  } catch (...) {
    if (scaled) scaler_->Remove(losses);
    throw;
  }
  if (scaled) scaler_->Remove(losses);
  ledger_->AddPass(losses);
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
  for (const core::NetOutput& output : core::OutputsOf(*net_)) {
    for (const Dtype value : static_cast<Blob<Dtype>*>(output.blob)->host_data()) {
      LOG(INFO) << "    Train net output #" << index++ << ": " << DescribeScore(output, value);
    }
  }
}

template <typename Dtype>
SolverAction::Enum Solver<Dtype>::GetRequestedAction() {
  if (poll_hook_) poll_hook_();
  if (stop_requested_.exchange(false)) return SolverAction::STOP;
  return action_request_function_ ? action_request_function_() : SolverAction::NONE;
}

template <typename Dtype>
void Solver<Dtype>::ServeRequests() {
  const SolverAction::Enum action = GetRequestedAction();
  if (action == SolverAction::SNAPSHOT && saved_iter_ != iter_) Snapshot();
  if (action == SolverAction::STOP) requested_early_exit_ = true;
}

template <typename Dtype>
void Solver<Dtype>::TestAll() {
  for (int i = 0; i < std::ssize(test_nets_) && !requested_early_exit_; ++i) Test(i);
}

template <typename Dtype>
void Solver<Dtype>::Test(int test_net_id) {
  Settle();
  LogFromLine(kTestLogLine, Text("Iteration ", iter_, ", Testing net (#", test_net_id, ")"));
  Net<Dtype>& net = *test_nets_.at(test_net_id);
  net.ShareTrainedLayersWith(net_.get());
  const bool lean = MayBeLean(net, observe_tests_) && !param_.debug_info();
  const uint64_t key = core::DeriveKey(core::DeriveKey(~seed_, test_net_id), iter_);
  core::MeanScores scores(core::ModeDevice(), core::OutputsOf(net),
                          param_.test_compute_loss() ? core::LossesOf(net) : vector<BlobBase*>());
  for (int batch = 0; batch < param_.test_iter(test_net_id); ++batch) {
    ServeRequests();
    if (requested_early_exit_) {
      LOG(INFO) << "Test interrupted.";
      return;
    }
    net.Run({.lean = lean, .key = core::DeriveKey(key, batch)});
    scores.Add();
  }
  net.executor().CheckLabels(/*wait=*/true);
  if (param_.test_compute_loss()) LOG(INFO) << "Test loss: " << scores.Loss();
  int index = 0;
  for (const string& line : scores.Lines()) {
    LOG(INFO) << "    Test net output #" << index++ << ": " << line;
  }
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
    LOG_IF(INFO, Caffe::root_solver())
        << "MultiStep Status: Iteration " << iter_ << ", step = " << current_step_;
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
  param_.set_base_lr(rate);
}

template <typename Dtype>
float Solver<Dtype>::loss_scale() const {
  return net_->precision() == Precision::kFp16 ? scaler_->get().next : 1;
}

template <typename Dtype>
string Solver<Dtype>::SnapshotFilename(const string& extension) const {
  return Text(param_.snapshot_prefix(), "_iter_", iter_, extension);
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
  std::filesystem::remove(probe);
}

template <typename Dtype>
void Solver<Dtype>::Snapshot() {
  Settle();
  RequireFiniteWeights(*net_, iter_);
  const bool hdf5 = param_.snapshot_format() == SolverParameter::HDF5;
  SnapshotSolverState(hdf5 ? SnapshotToHDF5() : SnapshotToBinaryProto());
  saved_iter_ = iter_;
}

template <typename Dtype>
string Solver<Dtype>::SnapshotToBinaryProto() {
  string file = SnapshotFilename(".caffemodel");
  LOG(INFO) << "Snapshotting to binary proto file " << file;
  NetParameter weights;
  net_->ToProto(&weights, param_.snapshot_diff());
  WriteProtoToBinaryFile(weights, file);
  return file;
}

template <typename Dtype>
string Solver<Dtype>::SnapshotToHDF5() {
  string file = SnapshotFilename(".caffemodel.h5");
  LOG(INFO) << "Snapshotting to HDF5 file " << file;
  net_->ToHDF5(file, param_.snapshot_diff());
  return file;
}

template <typename Dtype>
void Solver<Dtype>::Restore(const char* state_file) {
  if (core::IsHdf5File(state_file)) return RestoreSolverStateFromHDF5(state_file);
  RestoreSolverStateFromBinaryProto(state_file);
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
  return state;
}

template <typename Dtype>
void Solver<Dtype>::RestoreProgress(const SolverState& state) {
  iter_ = state.iter();
  current_step_ = state.current_step();
  if (state.has_random_seed()) seed_ = state.random_seed();
  if (state.has_loss_scale()) scaler_->set({state.loss_scale(), state.loss_scale_age()});
}

INSTANTIATE_CLASS(Solver);

}  // namespace caffe
