// Makes solvers from the `type` in a prototxt. To add a type, put this beside its class:
//
//   INSTANTIATE_CLASS(LionSolver);
//   REGISTER_SOLVER_CLASS(Lion);
#pragma once

#include "caffe/common.hpp"
#include "caffe/proto/caffe.pb.h"

namespace caffe {

template <typename Dtype>
class Solver;

/// Reads a solver's prototxt and upgrades it. A net file that is not found from the working
/// directory is looked for beside `file`. A `snapshot_prefix` that is missing, or is a folder,
/// takes its name from `file`.
SolverParameter ReadSolverFile(const string& file);

template <typename Dtype>
class SolverRegistry {
 public:
  using Creator = Solver<Dtype>* (*)(const SolverParameter&);
  using CreatorRegistry = std::map<string, Creator>;

  SolverRegistry() = delete;

  /// The caller owns the result. Errors name `file`, where `param` came from, if it is given.
  static Solver<Dtype>* CreateSolver(const SolverParameter& param, const string& file = "");
  /// Throws Error if the type is taken.
  static void AddCreator(const string& type, Creator creator);
  static vector<string> SolverTypeList();
  static CreatorRegistry& Registry();
};

CAFFE_EXTERN_CLASS(SolverRegistry);

/// Registers a type when it is constructed.
template <typename Dtype>
struct SolverRegisterer {
  SolverRegisterer(const string& type, typename SolverRegistry<Dtype>::Creator creator) {
    SolverRegistry<Dtype>::AddCreator(type, creator);
  }
};

template <template <typename> class Class, typename Dtype>
Solver<Dtype>* NewSolver(const SolverParameter& param) {
  return new Class<Dtype>(param);
}

}  // namespace caffe

// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are names.
#define CAFFE_REGISTER_SOLVERS(Type, of_float, of_double)                                   \
  static const ::caffe::SolverRegisterer<float> kFloat##Type##SolverEntry(#Type, of_float); \
  static const ::caffe::SolverRegisterer<double> kDouble##Type##SolverEntry(#Type, of_double)

/// `creator` is a function template over the element type.
#define REGISTER_SOLVER_CREATOR(Type, creator) \
  CAFFE_REGISTER_SOLVERS(Type, creator<float>, creator<double>)

#define REGISTER_SOLVER_CLASS(Type)                                       \
  CAFFE_REGISTER_SOLVERS(Type, (::caffe::NewSolver<Type##Solver, float>), \
                         (::caffe::NewSolver<Type##Solver, double>))
// NOLINTEND(bugprone-macro-parentheses)
