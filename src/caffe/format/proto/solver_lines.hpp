#pragma once

#include <string>

namespace caffe::core {

/// `solver.prototxt:7: FAULT`. A SolverParameter does not know its lines, so this reads `file`
/// again, for the first field that `fault` names or, if that starts with `layer "NAME" (TYPE)`, for
/// that layer of a net written inside the solver. The line is left out if it cannot be told.
std::string PlacedInSolver(const std::string& file, const std::string& fault);

}  // namespace caffe::core
