// Checks of a SolverParameter. The first three throw a SettingError that names the field and its
// value.
#pragma once

#include <string>

#include "caffe/ops/update_rule.hpp"
#include "caffe/proto/caffe.pb.h"

namespace caffe::core {

/// The settings of every solver. The schedule is left for the first step to check if `lr_policy`
/// is missing, or if the solver only tests and so needs none.
void CheckSettings(const SolverParameter& solver);
/// The settings that the learning rate depends on.
void CheckSchedule(const SolverParameter& solver);
/// The settings of a built-in solver of this type.
void CheckRule(const SolverParameter& solver, UpdateRule rule);

/// Warns of settings that BVLC Caffe accepts, and so Doppio too, but that are hardly ever meant.
/// `file` is the solver's, or empty.
void WarnOfDoubtfulSettings(const SolverParameter& solver, const std::string& file);

}  // namespace caffe::core
