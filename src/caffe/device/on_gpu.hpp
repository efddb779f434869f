// Work that belongs to one GPU, whichever is the calling thread's current one.
#pragma once

#include <functional>
#include <optional>

namespace caffe::core {

/// Calls `work` with `gpu` current, and waits for it. A negative `gpu` means any.
///
/// If the caller has another GPU current, a new thread makes the call; its main stream is the same.
/// Switching back afterwards would create a context, which takes hundreds of megabytes, on a GPU
/// that the process may never have used.
void OnGpu(int gpu, const std::function<void()>& work);

/// Its compute capability, such as 90. This creates no context on it.
int CapabilityOf(int gpu);

/// The GPU that holds this memory. Nothing if it is the host's, or if CUDA does not know it.
std::optional<int> GpuOfMemory(const void* pointer);

}  // namespace caffe::core
