// The built-in solvers. docs/reference/solvers.md gives their formulas.
#pragma once

#include "caffe/solver.hpp"

namespace caffe {

namespace core {
enum class UpdateRule : uint8_t;
}

/// Gradient descent with momentum, and the base of the other solvers.
///
/// A built-in solver updates all weights in one kernel. For a subclass, ApplyUpdate calls
/// ClipGradients, then Normalize, Regularize and ComputeUpdateValue on each learnable parameter,
/// and subtracts the diffs that they leave.
template <typename Dtype>
class SGDSolver : public Solver<Dtype> {
 public:
  explicit SGDSolver(const SolverParameter& param);
  explicit SGDSolver(const string& file);
  ~SGDSolver() override;

  const char* type() const override { return "SGD"; }
  void ApplyUpdate() override;
  /// The rate of this iteration. Unlike learning_rate(), it logs a step of `multistep`.
  Dtype GetLearningRate() { return this->AdvanceSchedule(); }
  /// A blob for each learnable parameter; AdaDelta and the Adams have a second set after the first.
  /// With `ema_decay`, the weights' averages are a last set.
  const vector<shared_ptr<Blob<Dtype>>>& history() const { return history_; }

 protected:
  /// `Source` is a SolverParameter or a file name.
  template <typename Source>
  SGDSolver(const Source& source, core::UpdateRule rule);

  /// Makes `history_`, `update_` and `temp_`, full of zeros. The constructors have done so.
  void PreSolve();
  virtual void ClipGradients();
  /// Divides a diff by `iter_size`.
  virtual void Normalize(int param_id);
  /// Adds weight decay to a diff.
  virtual void Regularize(int param_id);
  /// Replaces a diff with what is to be subtracted from the weights, and advances their history.
  virtual void ComputeUpdateValue(int param_id, Dtype rate);

  void SnapshotSolverState(const string& model_filename) override;
  virtual void SnapshotSolverStateToBinaryProto(const string& model_filename);
  virtual void SnapshotSolverStateToHDF5(const string& model_filename);
  void RestoreSolverStateFromBinaryProto(const string& state_file) override;
  void RestoreSolverStateFromHDF5(const string& state_file) override;
  const vector<shared_ptr<Blob<Dtype>>>* BuiltinHistory() const override {
    return built_in() ? &history_ : nullptr;
  }
  std::span<const shared_ptr<Blob<Dtype>>> WeightAverages() const override;
  core::Updater* FusedUpdate() override;

  /// The last two are scratch space for subclasses, and take no memory until they are used.
  vector<shared_ptr<Blob<Dtype>>> history_, update_, temp_;

 private:
  bool built_in() const;
  void Prepare(Dtype rate);
  void WriteState(const string& model_filename, bool hdf5);
  void ReadState(const string& file, bool hdf5);

  core::UpdateRule rule_;
  std::unique_ptr<core::Updater> updater_;
  bool warned_of_type_ = false;
};

template <typename Dtype>
class NesterovSolver : public SGDSolver<Dtype> {
 public:
  explicit NesterovSolver(const SolverParameter& param);
  explicit NesterovSolver(const string& file);
  const char* type() const override { return "Nesterov"; }
};

template <typename Dtype>
class AdaGradSolver : public SGDSolver<Dtype> {
 public:
  explicit AdaGradSolver(const SolverParameter& param);
  explicit AdaGradSolver(const string& file);
  const char* type() const override { return "AdaGrad"; }
};

template <typename Dtype>
class RMSPropSolver : public SGDSolver<Dtype> {
 public:
  explicit RMSPropSolver(const SolverParameter& param);
  explicit RMSPropSolver(const string& file);
  const char* type() const override { return "RMSProp"; }
};

template <typename Dtype>
class AdaDeltaSolver : public SGDSolver<Dtype> {
 public:
  explicit AdaDeltaSolver(const SolverParameter& param);
  explicit AdaDeltaSolver(const string& file);
  const char* type() const override { return "AdaDelta"; }
};

template <typename Dtype>
class AdamSolver : public SGDSolver<Dtype> {
 public:
  explicit AdamSolver(const SolverParameter& param);
  explicit AdamSolver(const string& file);
  const char* type() const override { return "Adam"; }
};

/// Adam, with weight decay that bypasses the moments.
template <typename Dtype>
class AdamWSolver : public SGDSolver<Dtype> {
 public:
  explicit AdamWSolver(const SolverParameter& param);
  explicit AdamWSolver(const string& file);
  const char* type() const override { return "AdamW"; }
};

/// SGD, with each layer's step scaled to the size of its weights.
template <typename Dtype>
class LARSSolver : public SGDSolver<Dtype> {
 public:
  explicit LARSSolver(const SolverParameter& param);
  explicit LARSSolver(const string& file);
  const char* type() const override { return "LARS"; }
};

CAFFE_EXTERN_CLASS(SGDSolver);
CAFFE_EXTERN_CLASS(NesterovSolver);
CAFFE_EXTERN_CLASS(AdaGradSolver);
CAFFE_EXTERN_CLASS(RMSPropSolver);
CAFFE_EXTERN_CLASS(AdaDeltaSolver);
CAFFE_EXTERN_CLASS(AdamSolver);
CAFFE_EXTERN_CLASS(AdamWSolver);
CAFFE_EXTERN_CLASS(LARSSolver);

}  // namespace caffe
