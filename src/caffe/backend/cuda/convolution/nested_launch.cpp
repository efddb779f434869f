#include "caffe/backend/cuda/convolution/nested_launch.hpp"

namespace caffe::core::cuda {

Kernel WrapKernel(const Kernel& inner, const std::vector<size_t>& scratch_bytes,
                  const std::function<void(NestedLaunch&)>& run) {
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
    NestedLaunch nested{launch,
                        {launch.inputs.begin(), launch.inputs.end()},
                        {launch.outputs.begin(), launch.outputs.end()}};
    nested.scratch.reserve(offsets.size());
    for (const size_t offset : offsets) nested.scratch.push_back(workspace + offset);
    nested.run_inner = [&] {
      run_inner({launch.device, launch.stream, nested.inputs, nested.outputs, workspace + total,
                 launch.fault});
    };
    run(nested);
  };
  return outer;
}

}  // namespace caffe::core::cuda
