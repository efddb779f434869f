#include <bit>
#include <cub/device/device_segmented_radix_sort.cuh>

#include "caffe/detection/kernels/box_finder.hpp"
#include "caffe/device/cuda_check.hpp"

namespace caffe::core {

const uint64_t* SortListsOnGpu(const uint64_t* keys, int count, const int* starts, int lists,
                               Buffer& memory) {
  size_t scratch_bytes = 0;
  const auto sort = [&](void* scratch, uint64_t* sorted) {
    Check(cub::DeviceSegmentedRadixSort::SortKeysDescending(scratch, scratch_bytes, keys, sorted,
                                                            count, lists, starts, starts + 1));
  };
  sort(nullptr, nullptr);
  memory.Reserve(Device::kGpu, std::bit_ceil(count * sizeof(uint64_t) + scratch_bytes));
  sort(memory.data<uint64_t>() + count, memory.data<uint64_t>());
  return memory.data<uint64_t>();
}

}  // namespace caffe::core
