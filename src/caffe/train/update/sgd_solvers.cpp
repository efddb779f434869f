#include "caffe/sgd_solvers.hpp"

#include <boost/make_shared.hpp>
#include <typeindex>

#include "caffe/format/file/file.hpp"
#include "caffe/train/snapshot/snapshot_folder.hpp"
#include "caffe/train/snapshot/state_file.hpp"
#include "caffe/train/solver/loss_tracker.hpp"
#include "caffe/train/solver/setting_error.hpp"
#include "caffe/train/solver/settings.hpp"
#include "caffe/train/update/schedule.hpp"
#include "caffe/train/update/updater.hpp"
#include "caffe/train/update/weight_average.hpp"

namespace caffe {

using core::UpdateRule;

/// Whether a rule needs the gradient without weight decay, and so applies that itself.
static bool DecaysByItself(UpdateRule rule) {
  return rule == UpdateRule::kAdamW || rule == UpdateRule::kLars;
}

template <typename Dtype>
static core::Updater::Parameter DescribeParameter(const Net<Dtype>& net, size_t id,
                                                  const vector<shared_ptr<Blob<Dtype>>>& history) {
  const size_t second = net.learnable_params().size() + id;
  return {net.learnable_params().at(id),
          net.params_lr()[id],
          net.params_weight_decay()[id],
          {history.at(id).get(), second < history.size() ? history[second].get() : nullptr}};
}

template <typename Dtype>
template <typename Source>
SGDSolver<Dtype>::SGDSolver(const Source& source, UpdateRule rule)
    : Solver<Dtype>(source),
      rule_(core::RuleOf(this->param_, rule)),
      updater_(std::make_unique<core::Updater>()) {
  core::InSolverFile(this->solver_file(), [&] { core::CheckRule(this->param_, rule); });
  PreSolve();
}

template <typename Dtype>
SGDSolver<Dtype>::~SGDSolver() = default;

template <typename Dtype>
void SGDSolver<Dtype>::PreSolve() {
  const auto fill = [this](vector<shared_ptr<Blob<Dtype>>>& blobs, int sets) {
    blobs.clear();
    for (int set = 0; set < sets; ++set) {
      for (const Blob<Dtype>* parameter : this->net_->learnable_params()) {
        blobs.push_back(boost::make_shared<Blob<Dtype>>(parameter->shape()));
      }
    }
  };
  fill(history_, HistoryCount(rule_) + (this->param_.ema_decay() > 0 ? 1 : 0));
  fill(update_, 1);
  fill(temp_, 1);
}

template <typename Dtype>
std::span<const shared_ptr<Blob<Dtype>>> SGDSolver<Dtype>::WeightAverages() const {
  if (this->param_.ema_decay() == 0) return {};
  return std::span(history_).subspan(HistoryCount(rule_) * update_.size(), update_.size());
}

template <typename Dtype>
bool SGDSolver<Dtype>::built_in() const {
  const std::type_index types[] = {typeid(SGDSolver),
                                   typeid(NesterovSolver<Dtype>),
                                   typeid(AdaGradSolver<Dtype>),
                                   typeid(RMSPropSolver<Dtype>),
                                   typeid(AdaDeltaSolver<Dtype>),
                                   typeid(AdamSolver<Dtype>),
                                   typeid(AdamWSolver<Dtype>),
                                   typeid(LARSSolver<Dtype>)};
  return std::ranges::count(types, std::type_index(typeid(*this))) > 0;
}

template <typename Dtype>
void SGDSolver<Dtype>::Prepare(Dtype rate) {
  const string& asked = this->param_.type();
  if (this->param_.has_type() && asked != type() && !std::exchange(warned_of_type_, true)) {
    LOG(WARNING) << "The solver's settings say type: \"" << asked << "\", but it was made as a "
                 << type() << "Solver and runs as one. caffe.get_solver and "
                 << "SolverRegistry::CreateSolver follow the type.";
  }
  core::Updater::Task& task = updater_->task();
  task = {.rule = rule_,
          .settings = core::SettingsAt(this->param_, rule_, this->iter_, rate),
          .clip = this->param_.clip_gradients(),
          .keep_update = true};
  for (size_t id = 0; id < this->net_->learnable_params().size(); ++id) {
    task.parameters.push_back(DescribeParameter(*this->net_, id, history_));
  }
}

template <typename Dtype>
core::Updater* SGDSolver<Dtype>::FusedUpdate() {
  if (!built_in()) return nullptr;
  Prepare(this->learning_rate());
  return updater_.get();
}

template <typename Dtype>
void SGDSolver<Dtype>::ApplyUpdate() {
  const Dtype rate = GetLearningRate();
  this->DisplayRate(rate);
  if (built_in()) {
    Prepare(rate);
    updater_->Run();
    if (const auto scaling = updater_->ReadScaling()) {
      core::LogClipping(*scaling, this->param_.clip_gradients());
    }
    return;
  }
  ClipGradients();
  for (int id = 0; id < std::ssize(this->net_->learnable_params()); ++id) {
    Normalize(id);
    Regularize(id);
    ComputeUpdateValue(id, rate);
  }
  this->net_->Update();
}

template <typename Dtype>
void SGDSolver<Dtype>::ClipGradients() {
  const float limit = this->param_.clip_gradients();
  if (limit < 0) return;
  const Blobs<Dtype>& parameters = this->net_->learnable_params();
  updater_->task() = {.clip = limit};
  for (Blob<Dtype>* parameter : parameters) updater_->task().parameters.push_back({parameter});
  updater_->Run();
  const core::GradientScaling scaling = updater_->ReadScaling().value_or(core::GradientScaling());
  if (scaling.factor == 1) return;
  core::LogClipping(scaling, limit);
  for (Blob<Dtype>* parameter : parameters)
    parameter->scale_diff(static_cast<Dtype>(scaling.factor));
}

template <typename Dtype>
void SGDSolver<Dtype>::Normalize(int param_id) {
  const int passes = this->param_.iter_size();
  if (passes > 1) this->net_->learnable_params().at(param_id)->scale_diff(Dtype(1) / passes);
}

template <typename Dtype>
void SGDSolver<Dtype>::Regularize(int param_id) {
  const core::UpdateSettings all = core::SettingsAt(this->param_, rule_, this->iter_, 0);
  const float decay_mult = this->net_->params_weight_decay().at(param_id);
  if (decay_mult * this->param_.weight_decay() == 0 || DecaysByItself(rule_)) return;
  updater_->task() = {.parameters = {{this->net_->learnable_params()[param_id], 1, decay_mult}},
                      .rule = UpdateRule::kGradient,
                      .settings = {.l1 = all.l1, .l2 = all.l2},
                      .move_weights = false,
                      .keep_update = true};
  updater_->Run();
}

template <typename Dtype>
void SGDSolver<Dtype>::ComputeUpdateValue(int param_id, Dtype rate) {
  core::UpdateSettings settings = core::SettingsAt(this->param_, rule_, this->iter_, rate);
  settings.gradient_factor = 1;
  if (!DecaysByItself(rule_)) settings.l1 = settings.l2 = 0;
  updater_->task() = {.parameters = {DescribeParameter(*this->net_, param_id, history_)},
                      .rule = rule_,
                      .settings = settings,
                      .move_weights = false,
                      .keep_update = true};
  updater_->Run();
}

template <typename Dtype>
void SGDSolver<Dtype>::SnapshotSolverState(const string& model_filename) {
  if (this->param_.snapshot_format() == SolverParameter::HDF5) {
    return SnapshotSolverStateToHDF5(model_filename);
  }
  SnapshotSolverStateToBinaryProto(model_filename);
}

template <typename Dtype>
void SGDSolver<Dtype>::WriteState(const string& model_filename, bool hdf5) {
  const string file = core::SnapshotFiles(this->SnapshotFilename(""), hdf5).AnnounceState();
  SolverState state = this->Progress();
  state.set_learned_net(model_filename);
  for (const auto& blob : history_) blob->ToProto(state.add_history());
  core::WriteFile(file, core::EncodeState(state, hdf5, file));
}

template <typename Dtype>
void SGDSolver<Dtype>::SnapshotSolverStateToBinaryProto(const string& model_filename) {
  WriteState(model_filename, /*hdf5=*/false);
}

template <typename Dtype>
void SGDSolver<Dtype>::SnapshotSolverStateToHDF5(const string& model_filename) {
  WriteState(model_filename, /*hdf5=*/true);
}

template <typename Dtype>
void SGDSolver<Dtype>::RestoreSolverStateFromBinaryProto(const string& state_file) {
  ReadState(state_file, /*hdf5=*/false);
}

template <typename Dtype>
void SGDSolver<Dtype>::RestoreSolverStateFromHDF5(const string& state_file) {
  ReadState(state_file, /*hdf5=*/true);
}

/// Old files give every blob four axes, padded with ones on the left.
static bool SameButForLeadingOnes(const vector<int>& a, const vector<int>& b) {
  const auto skip = [](const vector<int>& shape) {
    return std::ranges::find_if(shape, [](int size) { return size != 1; });
  };
  return std::equal(skip(a), a.end(), skip(b), b.end());
}

template <typename Dtype>
void SGDSolver<Dtype>::ReadState(const string& file, bool hdf5) {
  const auto [state, history] = core::ReadState<Dtype>(file, hdf5);
  if (history.size() != history_.size()) {
    throw FileError(file, " holds ", history.size(), " blobs of history, but this ", type(),
                    " solver has ", history_.size(),
                    "; it is of another net or type of solver, or only one has an ema_decay");
  }
  for (size_t i = 0; i < history.size(); ++i) {
    if (SameButForLeadingOnes(history[i]->shape(), history_[i]->shape())) continue;
    throw FileError(file, " is of another net: blob ", i, " of its history is ",
                    history[i]->shape_string(), " but ", history_[i]->shape_string(), " is needed");
  }
  if (state.has_learned_net()) {
    this->net_->CopyTrainedLayersFrom(core::FindWeightsOfState(file, state));
  }
  for (size_t i = 0; i < history.size(); ++i) {
    std::ranges::copy(history[i]->host_data(), history_[i]->mutable_host_data().begin());
  }
  // The weights' file has the averages, and the state the weights that training goes on from.
  if (state.iter() > 0) core::WeightAverage(*this->net_, WeightAverages()).Exchange();
  this->RestoreProgress(state);
}

// NOLINTBEGIN(bugprone-macro-parentheses): the argument is a name.
#define CAFFE_DEFINE_SOLVER(Type, rule)                                                   \
  template <typename Dtype>                                                               \
  Type##Solver<Dtype>::Type##Solver(const SolverParameter& param)                         \
      : SGDSolver<Dtype>(param, rule) {}                                                  \
  template <typename Dtype>                                                               \
  Type##Solver<Dtype>::Type##Solver(const string& file) : SGDSolver<Dtype>(file, rule) {} \
  INSTANTIATE_CLASS(Type##Solver);                                                        \
  REGISTER_SOLVER_CLASS(Type)
// NOLINTEND(bugprone-macro-parentheses)

CAFFE_DEFINE_SOLVER(SGD, UpdateRule::kSgd);
CAFFE_DEFINE_SOLVER(Nesterov, UpdateRule::kNesterov);
CAFFE_DEFINE_SOLVER(AdaGrad, UpdateRule::kAdaGrad);
CAFFE_DEFINE_SOLVER(RMSProp, UpdateRule::kRmsProp);
CAFFE_DEFINE_SOLVER(AdaDelta, UpdateRule::kAdaDelta);
CAFFE_DEFINE_SOLVER(Adam, UpdateRule::kAdam);
CAFFE_DEFINE_SOLVER(AdamW, UpdateRule::kAdamW);
CAFFE_DEFINE_SOLVER(LARS, UpdateRule::kLars);

}  // namespace caffe
