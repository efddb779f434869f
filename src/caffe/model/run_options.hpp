#pragma once

#include <cstdint>

#include "caffe/common.hpp"

namespace caffe::core {

/// What the library's own users of a Net, such as solvers and predictors, can ask of it.
struct RunOptions {
  /// Logs only warnings.
  bool quiet = false;
  /// Leaves the parameters of built-in layers unfilled, for a caller that will replace them.
  bool unfilled = false;

  /// Whether the net logs how it is built, loaded and run.
  bool logs() const { return !quiet && Caffe::root_solver(); }
};

}  // namespace caffe::core
