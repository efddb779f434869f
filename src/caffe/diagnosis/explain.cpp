#include "caffe/diagnosis/explain.hpp"

#include "caffe/base/scope_guards.hpp"
#include "caffe/diagnosis/text_table.hpp"
#include "caffe/net/executor.hpp"

namespace caffe::core {
namespace {

using Steps = std::vector<StepProfile>;

const char* Direction(const StepProfile& step) { return step.backward ? "bwd" : "fwd"; }

/// Lists the first few names, and says how many more there are.
std::string SomeOf(std::vector<std::string> names) {
  constexpr size_t kMost = 8;
  if (names.size() <= kMost) return Joined(names, ", ");
  const size_t more = names.size() - kMost;
  names.resize(kMost);
  return Text(Joined(names, ", "), " and ", more, " more");
}

/// Each reason once, in the order of the steps.
std::vector<std::string> SlowReasons(const Steps& steps) {
  std::vector<std::string> reasons;
  for (const StepProfile& step : steps) {
    if (!step.slow.empty() && std::ranges::count(reasons, step.slow) == 0)
      reasons.push_back(step.slow);
  }
  return reasons;
}

std::vector<std::string> PlanTable(const Net<float>& net, const Steps& steps) {
  constexpr auto kRight = TextTable::kRight;
  const std::vector<std::string> reasons = SlowReasons(steps);
  const auto name_of = [&](int layer) { return net.layer_names().at(layer); };
  TextTable table({{"pass"},
                   {"step"},
                   {"engine"},
                   {"precision"},
                   {"operands MB", kRight},
                   {"scratch MB", kRight},
                   {"live MB", kRight},
                   {"slow"},
                   {"layers"},
                   {"detail"}});
  for (const StepProfile& step : steps) {
    const bool compiled = !step.engine.empty();
    const auto size = [&](double bytes) { return compiled ? Megabytes(bytes) : "-"; };
    const auto reason = std::ranges::find(reasons, step.slow) - reasons.begin() + 1;
    table.Add({Direction(step), step.name, compiled ? step.engine : "layer",
               std::string(step.precision), size(step.cost.bytes), size(step.workspace_bytes),
               size(step.live_bytes), step.slow.empty() ? "" : Text('[', reason, ']'),
               Joined(step.layers, " + ", name_of), step.detail});
  }
  return table.Lines();
}

void AddLayersWithoutSteps(const Net<float>& net, const Steps& steps,
                           std::vector<std::string>& lines) {
  std::set<int> busy;
  for (const StepProfile& step : steps) busy.insert(step.layers.begin(), step.layers.end());
  std::vector<std::string> idle;
  for (int layer = 0; layer < std::ssize(net.layers()); ++layer) {
    if (!busy.contains(layer) && net.layers()[layer]->type() != std::string_view("Split"))
      idle.push_back(net.layer_names()[layer]);
  }
  if (idle.empty()) return;
  lines.emplace_back();
  lines.push_back("No step is needed for " + SomeOf(idle) + '.');
}

void AddSlowPaths(const Net<float>& net, const Steps& steps, std::vector<std::string>& lines) {
  const std::vector<std::string> reasons = SlowReasons(steps);
  double all_bytes = 0;
  for (const StepProfile& step : steps) all_bytes += step.cost.bytes;
  lines.emplace_back();
  lines.emplace_back(reasons.empty() ? "No step is on a slow path." : "Slow paths:");
  for (size_t i = 0; i < reasons.size(); ++i) {
    std::vector<std::string> layers;
    double bytes = 0;
    for (const StepProfile& step : steps) {
      if (step.slow != reasons[i]) continue;
      bytes += step.cost.bytes;
      const std::string& layer = net.layer_names().at(step.layer);
      if (std::ranges::count(layers, layer) == 0) layers.push_back(layer);
    }
    lines.push_back(Text("  [", i + 1, "] ", reasons[i]));
    lines.push_back(
        Text("      in ", SomeOf(layers),
             bytes > 0 ? Text("; ", Fixed(100 * bytes / all_bytes, 1), "% of the pass's operands")
                       : ""));
  }
}

/// Adds up the bytes of the storages that are allocated, counting a shared one once.
template <typename Blobs>
size_t HeldBytes(const Blobs& blobs) {
  std::set<const Storage*> seen;
  size_t bytes = 0;
  for (const auto& blob : blobs) {
    for (const Storage* storage : {&blob->data_storage(), &blob->diff_storage()}) {
      if (!storage->zero() && seen.insert(storage).second) bytes += storage->bytes();
    }
  }
  return bytes;
}

void AddMemory(const Net<float>& net, const Steps& steps, std::vector<std::string>& lines) {
  std::set<uint64_t> programs;
  size_t arenas = 0;
  size_t scratch = 0;
  for (const StepProfile& step : steps) {
    if (programs.insert(step.program.serial).second) arenas += step.program.arena_bytes;
    scratch = std::max(scratch, step.program.workspace_bytes);
  }
  const TextTable table =
      MemoryTable("Memory at the peak",
                  {{"values between steps", arenas},
                   {"scratch", scratch},
                   {"inputs, outputs and other kept blobs, as fp32", HeldBytes(net.blobs())},
                   {"parameters and their gradients, as fp32", HeldBytes(net.params())}});
  lines.emplace_back();
  std::ranges::move(table.Lines(), std::back_inserter(lines));
}

}  // namespace

void RunLeanPass(Net<float>& net, bool backward) {
  net.ClearParamDiffs();
  net.Run({.lean = true, .backward = backward, .key = Caffe::random_key()});
}

Steps ProfileSteps(Net<float>& net, bool backward, int passes) {
  Profile profile;
  net.executor().set_profile(&profile);
  const ScopeExit stop([&] { net.executor().set_profile(nullptr); });
  for (int i = 0; i < passes; ++i) RunLeanPass(net, backward);
  net.executor().CheckLabels(/*wait=*/true);
  return profile.steps();
}

std::vector<std::string> TimeTable(const Net<float>& net, const Steps& steps) {
  constexpr auto kRight = TextTable::kRight;
  TextTable table({{"pass", TextTable::kLeft, " "},
                   {"layer"},
                   {"step"},
                   {"ms", kRight},
                   {"MB", kRight},
                   {"GFLOP", kRight},
                   {"GB/s", kRight},
                   {"TFLOP/s", kRight},
                   {"detail"}});
  for (const StepProfile& step : steps) {
    const double ms = step.total_ms / step.runs;
    const double gigaflops = step.cost.operations / 1e9;
    table.Add({Direction(step), net.layer_names().at(step.layer), step.name, Fixed(ms, 4),
               Megabytes(step.cost.bytes), Fixed(gigaflops, 4),
               Fixed(ms > 0 ? step.cost.bytes / 1e6 / ms : 0.0, 1),
               Fixed(ms > 0 ? gigaflops / ms : 0.0, 3), step.detail});
  }
  return table.Lines();
}

std::vector<std::string> Explanation(const Net<float>& net, const Steps& steps) {
  std::vector<std::string> lines = PlanTable(net, steps);
  AddLayersWithoutSteps(net, steps, lines);
  AddSlowPaths(net, steps, lines);
  AddMemory(net, steps, lines);
  return lines;
}

}  // namespace caffe::core
