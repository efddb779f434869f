#include "trace.hpp"

#include "caffe/format/file/file.hpp"
#include "caffe/format/file/overwrite.hpp"
#include "caffe/net/executor.hpp"

DEFINE_string(trace, "", "A file for one step's timeline, in Chrome's trace format.");

namespace caffe::cli {

static void CheckTraceFile() {
  constexpr size_t kHeadSize = 64;
  core::RequireReplaceable(FLAGS_trace, "a trace", [] {
    const string head = core::ReadFile(FLAGS_trace, kHeadSize);
    return head.starts_with('{') && head.find("\"traceEvents\"") != string::npos;
  });
}

static void WriteTrace(const core::Trace& trace) {
  core::WriteFile(FLAGS_trace, trace.ToJson());
  LOG(INFO) << "Wrote a step's timeline to " << FLAGS_trace;
}

void TracePass(Net<float>& net, const std::function<void()>& pass) {
  if (FLAGS_trace.empty()) return;
  CheckTraceFile();
  constexpr int kRuns = 5;  // The second is captured as a CUDA graph.
  const auto trace = std::make_shared<core::Trace>(core::ModeDevice());
  net.executor().set_trace(trace);
  for (int run = 0; run < kRuns; ++run) {
    trace->Clear();
    pass();
  }
  net.executor().set_trace(nullptr);
  WriteTrace(*trace);
}

IterationTracer::IterationTracer(Solver<float>& solver, bool with_ranks) {
  if (FLAGS_trace.empty() || !Caffe::root_solver()) return;
  CheckTraceFile();
  trace_ = std::make_shared<core::Trace>(core::ModeDevice());
  solver.net()->executor().set_trace(trace_);
  // The hook is called in tests too. Ranks call it just before they count an iteration.
  solver.set_poll_hook([this, &solver, uncounted = with_ranks ? 1 : 0] {
    constexpr int kTraced = 20;
    const int done = solver.iter() + uncounted;
    if (!trace_ || std::exchange(seen_, done) == done) return;
    first_ = first_.value_or(done);
    if (done - *first_ + 1 < kTraced && done < solver.param().max_iter()) return trace_->Clear();
    WriteTrace(*trace_);
    trace_.reset();
    solver.net()->executor().set_trace(nullptr);
  });
}

}  // namespace caffe::cli
