#pragma once

#include <string>

#include "caffe/proto/caffe.pb.h"

namespace caffe::core {

/// Warns of settings that BVLC Caffe accepts, and so Doppio too, but that are hardly ever meant.
/// `file` is the solver's, or empty.
void WarnOfDoubtfulSettings(const SolverParameter& solver, const std::string& file);

}  // namespace caffe::core
