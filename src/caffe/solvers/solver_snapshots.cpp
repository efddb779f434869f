// How a Solver saves and restores itself.
#include <filesystem>

#include "caffe/io/file.hpp"
#include "caffe/io/hdf5_file.hpp"
#include "caffe/solver.hpp"
#include "caffe/solvers/loss_scaler.hpp"
#include "caffe/util/io.hpp"

namespace caffe {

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

#define CAFFE_SOLVER_SNAPSHOTS(T)                                   \
  template string Solver<T>::SnapshotFilename(const string&) const; \
  template void Solver<T>::CheckSnapshotWritePermissions();         \
  template void Solver<T>::Snapshot();                              \
  template string Solver<T>::SnapshotToBinaryProto();               \
  template string Solver<T>::SnapshotToHDF5();                      \
  template void Solver<T>::Restore(const char*);                    \
  template SolverState Solver<T>::Progress() const;                 \
  template void Solver<T>::RestoreProgress(const SolverState&)
CAFFE_SOLVER_SNAPSHOTS(float);
CAFFE_SOLVER_SNAPSHOTS(double);

}  // namespace caffe
