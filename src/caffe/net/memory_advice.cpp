#include "caffe/net/memory_advice.hpp"

#include <algorithm>

#include "caffe/net/section/execution_context.hpp"

namespace caffe::core {

MemoryDemand DemandOf(const ExecutionContext& context, size_t arena_bytes, bool backward) {
  std::set<const Storage*> storages;
  const auto holds = [&](const BlobBase& blob) {
    return blob.count() > 0 && storages.insert(&blob.data_storage()).second &&
           storages.insert(&blob.diff_storage()).second;
  };
  MemoryDemand demand{0, 0, 0, static_cast<double>(GpuBytesFree())};
  for (const auto& slot : context.layers) {
    for (const BlobBase* top : slot->tops) {
      holds(*top);
      if (demand.batch == 0 && top->num_axes() > 0) demand.batch = top->shape(0);
    }
    for (int i = 0; i < slot->param_count(); ++i) {
      // A master and a native copy; in training also a gradient and the solver's history.
      if (holds(slot->param_blob(i)))
        demand.fixed += (backward ? 20.0 : 8.0) * slot->param_blob(i).count();
    }
  }
  size_t held = arena_bytes;
  for (const Storage* storage : storages) held += storage->gpu_bytes();
  demand.available += static_cast<double>(held);
  const double unplanned = (backward ? 2 : 1) * static_cast<double>(SizeOf(context.target.real));
  demand.batched = (context.bytes_per_element > 0 ? context.bytes_per_element : unplanned) *
                   context.TopElements(0, context.last_layer());
  return demand;
}

std::string MemoryAdvice(const MemoryDemand& demand) {
  constexpr double kUsable = 0.9;  // The rest is for workspaces, libraries and test nets.
  const auto mebibytes = [](double bytes) { return static_cast<int64_t>(bytes) >> 20; };
  const std::string need =
      Text("At batch size ", demand.batch, " this net needs about ",
           mebibytes(demand.batched + demand.fixed), " MiB, ", mebibytes(demand.fixed),
           " of them for its parameters, and can have ", mebibytes(demand.available), ". ");
  const double share = (kUsable * demand.available - demand.fixed) / std::max(demand.batched, 1.0);
  const auto fits =
      static_cast<int64_t>(std::clamp(share, 0.0, kUsable) * static_cast<double>(demand.batch));
  if (fits < 1) return need + "Not even a batch size of 1 would fit.";
  return Text(need, "A batch size of ", fits,
              " would fit; in training, iter_size makes up for it, or the solver's "
              "recompute_activations: true saves memory.");
}

}  // namespace caffe::core
