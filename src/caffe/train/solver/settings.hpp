// Checks of a SolverParameter. Each throws a SettingError that names the field and its value.
#pragma once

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

}  // namespace caffe::core
