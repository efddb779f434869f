// --trace, which writes the timeline of one step.
#pragma once

#include <functional>
#include <optional>

#include "caffe/compiler/runtime/trace.hpp"
#include "caffe/solver.hpp"

namespace caffe::cli {

/// With --trace, runs `pass`, which runs `net`, a few times and writes the last run.
void TracePass(Net<float>& net, const std::function<void()>& pass);

/// With --trace, writes about the 20th iteration that a solver runs, or else its last.
class IterationTracer {
 public:
  /// It takes the solver's poll hook, and must live while the solver runs.
  IterationTracer(Solver<float>& solver, bool with_ranks);

 private:
  std::shared_ptr<core::Trace> trace_;
  std::optional<int> first_, seen_;
};

}  // namespace caffe::cli
