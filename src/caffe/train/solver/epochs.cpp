#include "caffe/train/solver/epochs.hpp"

#include "caffe/base/tensor_desc.hpp"
#include "caffe/train/report/solver_log.hpp"
#include "caffe/train/solver/setting_error.hpp"

namespace caffe::core {

/// Each field in epochs, and the one in iterations that it stands for.
constexpr std::pair<const char*, const char*> kEpochFields[] = {
    {"epochs", "max_iter"},          {"warmup_epochs", "warmup_iter"},
    {"snapshot_epochs", "snapshot"}, {"test_interval_epochs", "test_interval"},
    {"stepsize_epochs", "stepsize"}, {"stepvalue_epochs", "stepvalue"}};

static const google::protobuf::FieldDescriptor* SolverField(const char* name) {
  return SolverParameter::descriptor()->FindFieldByName(name);
}

static int TimesGiven(const SolverParameter& solver, const char* name) {
  const auto* field = SolverField(name);
  const auto& access = *SolverParameter::GetReflection();
  return field->is_repeated() ? access.FieldSize(solver, field)
                              : int{access.HasField(solver, field)};
}

bool CountsEpochs(const SolverParameter& solver) {
  return std::ranges::any_of(
      kEpochFields, [&](const auto& names) { return TimesGiven(solver, names.first) > 0; });
}

template <typename Dtype>
int64_t IterationsPerEpoch(const SolverParameter& solver, const Net<Dtype>& net) {
  for (SeekableData* data : DataLayersOf(net)) {
    const std::optional<Epoch> epoch = data->CountEpoch();
    if (!epoch) continue;
    const int64_t iterations = CeilDiv(
        epoch->records, int64_t{epoch->batch_size} * Caffe::solver_count() * solver.iter_size());
    SolverLog("An epoch of ", epoch->records, " records takes ", iterations, " iterations");
    return iterations;
  }
  throw SettingError({"epochs"},
                     "the training net has no data layer that can count its records, "
                     "so lengths must be given in iterations");
}

SolverParameter InIterations(SolverParameter solver, int64_t iterations_per_epoch) {
  const auto& access = *SolverParameter::GetReflection();
  for (const auto& [name, counterpart] : kEpochFields) {
    const auto *from = SolverField(name), *to = SolverField(counterpart);
    const int given = TimesGiven(solver, name);
    if (given > 0 && TimesGiven(solver, counterpart) > 0)
      RefuseSetting(name, " and ", counterpart, " are both set; give one");
    for (int i = 0; i < given; ++i) {
      const double epochs = from->is_repeated() ? access.GetRepeatedFloat(solver, from, i)
                                                : access.GetFloat(solver, from);
      const double exact = epochs * static_cast<double>(iterations_per_epoch);
      if (!(exact >= 0 && exact < INT_MAX))
        RefuseSetting(name, " is ", epochs, "; it must be 0 or more, and under 2^31 iterations");
      const int whole = std::max(static_cast<int>(std::lrint(exact)), int{epochs > 0});
      to->is_repeated() ? access.AddInt32(&solver, to, whole) : access.SetInt32(&solver, to, whole);
    }
    access.ClearField(&solver, from);
  }
  if (solver.test_whole_set() && solver.test_iter().empty()) {
    const int listed = solver.test_net_size() + solver.test_net_param_size();
    solver.mutable_test_iter()->Resize(std::max({listed, solver.test_state_size(), 1}), 0);
  }
  return solver;
}

template <typename Dtype>
Epoch PrepareWholeSet(const Net<Dtype>& net) {
  std::optional<Epoch> whole;
  for (SeekableData* data : DataLayersOf(net)) {
    const std::optional<Epoch> own = data->CountEpoch();
    if (own && whole && own != whole) {
      RefuseSetting("test_whole_set", " needs data layers that agree, but one has ", own->records,
                    " records in batches of ", own->batch_size, ", and another ", whole->records,
                    " in batches of ", whole->batch_size);
    }
    whole = own;
    if (!own) break;
    try {
      data->CutBatchesAtEpochs();
    } catch (const Error& error) {
      RefuseSetting("test_whole_set", " does not suit a data layer: ", error.what());
    }
  }
  if (!whole) RefuseSetting("test_whole_set", " needs data layers that can count their records");
  return *whole;
}

template int64_t IterationsPerEpoch(const SolverParameter&, const Net<float>&);
template int64_t IterationsPerEpoch(const SolverParameter&, const Net<double>&);
template Epoch PrepareWholeSet(const Net<float>&);
template Epoch PrepareWholeSet(const Net<double>&);

}  // namespace caffe::core
