
#include "caffe/compiler/runtime/trace.hpp"
#include "caffe/format/file/file.hpp"
#include "caffe/format/file/overwrite.hpp"
#include "caffe/net/executor.hpp"
#include "commands.hpp"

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

void TraceIteration(Solver<float>& solver, bool with_ranks) {
  if (FLAGS_trace.empty() || !Caffe::root_solver()) return;
  CheckTraceFile();
  auto trace = std::make_shared<core::Trace>(core::ModeDevice());
  solver.net()->executor().set_trace(trace);
  // The hook is called in tests too. Ranks call it just before they count an iteration.
  solver.set_poll_hook([&solver, trace, uncounted = with_ranks ? 1 : 0,
                        first = std::optional<int>(), seen = -1]() mutable {
    constexpr int kTraced = 20;
    const int done = solver.iter() + uncounted;
    if (!trace || std::exchange(seen, done) == done) return;
    first = first.value_or(done);
    if (done - *first + 1 < kTraced && done < solver.param().max_iter()) return trace->Clear();
    WriteTrace(*trace);
    trace.reset();
    solver.net()->executor().set_trace(nullptr);
  });
}

}  // namespace caffe::cli
