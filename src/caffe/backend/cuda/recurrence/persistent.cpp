#include "caffe/backend/cuda/recurrence/persistent.hpp"

#include <algorithm>

#include "caffe/backend/cuda/launch.hpp"
#include "caffe/device/cuda_check.hpp"
#include "caffe/device/memory.hpp"

namespace caffe::core::cuda {
namespace {

struct PersistentPlan {
  RecurrenceTiling tiling;
  int64_t tiles, groups;

  /// How many tiles a group takes in turn.
  int64_t rounds() const { return CeilDiv(tiles, groups); }
};

Kernel MakePersistent(const Recurrence& op, const PersistentPlan& plan, DType dtype) {
  const RecurrenceTiling tiling = plan.tiling;
  const JitKernel kernel(PersistentRecurrenceSource(tiling, dtype));
  const size_t message_bytes = 2 * plan.tiles * tiling.message_bytes();
  const auto run = [=](const Launch& launch) {
    RecurrenceArguments arguments{.steps = static_cast<int>(op.steps),
                                  .streams = static_cast<int>(op.streams),
                                  .messages = launch.workspace};
    std::ranges::copy(launch.inputs, arguments.in);
    std::ranges::copy(launch.outputs, arguments.out);
    arguments.dc = static_cast<float*>(launch.workspace) + message_bytes / sizeof(float);
    ZeroBytes(Device::kGpu, launch.workspace, message_bytes, launch.stream);
    Check(cudaFuncSetAttribute(kernel.get(), cudaFuncAttributeMaxDynamicSharedMemorySize,
                               tiling.shared_bytes()));
    void* parameters[] = {&arguments};
    Check(cudaLaunchCooperativeKernel(kernel.get(), dim3(tiling.blocks(), plan.groups),
                                      32 * RecurrenceTiling::kWarps, parameters,
                                      tiling.shared_bytes(), launch.stream));
  };
  return {run, message_bytes + op.streams * op.width * sizeof(float),
          Text(tiling.units, " units x ", tiling.streams, " streams")};
}

}  // namespace

KernelSource PersistentRecurrenceSource(const RecurrenceTiling& t, DType dtype) {
  return {"caffe/backend/cuda/recurrence/persistent.cuh", "",
          Text("PersistentRecurrenceKernel<", t.backward ? "Backward" : "Forward", "Recurrence<",
               TypeName(dtype), ", caffe::core::", t.gates == 1 ? "Tanh" : "Lstm",
               "Cell<float, FastGates>, ", t.width, ">, RecurrenceTiling{",
               t.backward ? "true" : "false", ", ", t.gates, ", ", t.width, ", ", t.units, ", ",
               t.streams, "}>")};
}

std::vector<Candidate> PersistentRecurrences(const Recurrence& op, bool backward, DType dtype) {
  // With more rounds, a product for each step is faster.
  constexpr int kMostRegisters = 128, kMostRounds = 4;
  const int multiprocessors = CurrentGpuInfo().multiprocessors;
  if (op.cell == Recurrence::Cell::kGru || !IsHalf(dtype) ||
      AttributeOfGpu(cudaDevAttrCooperativeLaunch) == 0) {
    return {};
  }
  std::vector<PersistentPlan> plans;
  for (const int streams : {8, 16}) {
    for (const int units : {16, 32}) {
      const RecurrenceTiling tiling{backward, op.gates(), static_cast<int>(op.width), units,
                                    streams};
      if (tiling.blocks() > multiprocessors || tiling.weight_registers() > kMostRegisters ||
          tiling.shared_bytes() > AttributeOfGpu(cudaDevAttrMaxSharedMemoryPerBlockOptin)) {
        continue;
      }
      const int64_t tiles = CeilDiv(op.streams, streams);
      const PersistentPlan plan{tiling, tiles,
                                std::min<int64_t>(multiprocessors / tiling.blocks(), tiles)};
      if (plan.rounds() <= kMostRounds) plans.push_back(plan);
    }
  }
  std::ranges::stable_sort(plans, {}, &PersistentPlan::rounds);
  std::vector<Candidate> candidates;
  candidates.reserve(plans.size());
  for (const PersistentPlan& plan : plans)
    candidates.emplace_back([=] { return MakePersistent(op, plan, dtype); });
  return candidates;
}

}  // namespace caffe::core::cuda
