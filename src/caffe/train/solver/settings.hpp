// What a SolverParameter means: whether it is sound, and the rates and nets that it asks for.
#pragma once

#include <string>

#include "caffe/ops/update_rule.hpp"
#include "caffe/proto/caffe.pb.h"
#include "caffe/source_lines.hpp"

namespace caffe::core {

// Each returns what is wrong, naming the field and its value, or else nothing.

/// The settings of every solver. A missing `lr_policy` is let through, as it matters only later.
std::string FindSolverFault(const SolverParameter& solver);
std::string FindScheduleFault(const SolverParameter& solver);
std::string FindRuleFault(const SolverParameter& solver, UpdateRule rule);

/// The rule that a solver runs: that of its type, unless a fork's field makes SGD a kind of LARS.
UpdateRule RuleOf(const SolverParameter& solver, UpdateRule of_type);

struct ScheduledRate {
  double rate;
  /// The new count of `step` or `multistep`.
  int step;
};

/// The rate of an iteration, given the `step` of the one before.
ScheduledRate RateAt(const SolverParameter& solver, int iteration, int step);

/// The numbers of an iteration's update.
UpdateSettings SettingsAt(const SolverParameter& solver, UpdateRule rule, int iteration,
                          double rate);

struct NetSource {
  /// With its phase, level and stages.
  NetParameter net;
  SourceLines lines;
};

/// Each logs where the net comes from, and reads it. There is a test net for each `test_iter`.
NetSource TrainNetOf(const SolverParameter& solver);
NetSource TestNetOf(const SolverParameter& solver, int index);

}  // namespace caffe::core
