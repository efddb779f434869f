#include "caffe/backend/cuda/convolution/relay.hpp"

namespace caffe::core::cuda {

Kernel Around(const Kernel& inner, const std::vector<size_t>& scratch_bytes,
              const std::function<void(Relay&)>& run) {
  constexpr int64_t kAlignment = 256;
  std::vector<size_t> offsets;
  offsets.reserve(scratch_bytes.size());
  size_t total = 0;
  for (const size_t bytes : scratch_bytes) {
    offsets.push_back(total);
    total += RoundUp(static_cast<int64_t>(bytes), kAlignment);
  }

  Kernel outer = inner;
  outer.workspace_bytes += total;
  outer.run = [=, run_inner = inner.run](const Launch& launch) {
    auto* workspace = static_cast<std::byte*>(launch.workspace);
    Relay relay{launch,
                {launch.inputs.begin(), launch.inputs.end()},
                {launch.outputs.begin(), launch.outputs.end()}};
    relay.scratch.reserve(offsets.size());
    for (const size_t offset : offsets) relay.scratch.push_back(workspace + offset);
    relay.run_inner = [&] {
      run_inner({launch.device, launch.stream, relay.inputs, relay.outputs, workspace + total,
                 launch.fault});
    };
    run(relay);
  };
  return outer;
}

}  // namespace caffe::core::cuda
