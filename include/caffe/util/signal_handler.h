#pragma once

#include "caffe/solver.hpp"

namespace caffe {

/// While it lives, signals become requests to a solver. SIGTERM always asks it to stop. SIGPIPE is
/// ignored, since Ctrl-C on `caffe train 2>&1 | tee log` ends the log's reader at the same moment.
/// A process has one at a time; a second one throws Error.
class SignalHandler {
 public:
  SignalHandler(SolverAction::Enum on_sigint, SolverAction::Enum on_sighup);
  /// Puts the previous handlers back.
  ~SignalHandler();

  /// For Solver::SetActionFunction.
  ActionCallback GetActionFunction() const;

 private:
  SolverAction::Enum on_sigint_, on_sighup_;

  DISABLE_COPY_AND_ASSIGN(SignalHandler);
};

}  // namespace caffe
