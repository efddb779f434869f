#include "caffe/device/cuda_check.hpp"
#include "caffe/device/memory.hpp"

namespace caffe::core {
namespace {

constexpr unsigned kCopyThreads = 256;
constexpr size_t kBytesOfBlock = kCopyThreads * sizeof(uint4);

/// Fits into the 4 KB that every GPU allows for a kernel's arguments.
struct CopyTable {
  static constexpr int kMost = 128;
  int count = 0;
  unsigned first_block[kMost];
  ByteCopy copies[kMost];
};

__global__ void __launch_bounds__(kCopyThreads)
    CopyManyKernel(const __grid_constant__ CopyTable table) {
  int at = 0;
  for (int step = CopyTable::kMost / 2; step > 0; step /= 2) {
    if (at + step < table.count && table.first_block[at + step] <= blockIdx.x) at += step;
  }
  const ByteCopy copy = table.copies[at];
  const size_t begin =
      (blockIdx.x - table.first_block[at]) * kBytesOfBlock + threadIdx.x * sizeof(uint4);
  auto* const to = static_cast<unsigned char*>(copy.to) + begin;
  const auto* const from = static_cast<const unsigned char*>(copy.from) + begin;
  const bool aligned =
      (reinterpret_cast<uintptr_t>(to) | reinterpret_cast<uintptr_t>(from)) % sizeof(uint4) == 0;
  if (aligned && begin + sizeof(uint4) <= copy.bytes) {
    *reinterpret_cast<uint4*>(to) = *reinterpret_cast<const uint4*>(from);
    return;
  }
  for (size_t i = 0; i < sizeof(uint4) && begin + i < copy.bytes; ++i) to[i] = from[i];
}

}  // namespace

void CopyOnGpu(std::span<const ByteCopy> copies) {
  for (size_t first = 0; first < copies.size(); first += CopyTable::kMost) {
    CopyTable table;
    unsigned blocks = 0;
    for (; table.count < CopyTable::kMost && first + table.count < copies.size(); ++table.count) {
      const ByteCopy& copy = table.copies[table.count] = copies[first + table.count];
      table.first_block[table.count] = blocks;
      blocks += (copy.bytes + kBytesOfBlock - 1) / kBytesOfBlock;
    }
    if (blocks > 0) CopyManyKernel<<<blocks, kCopyThreads, 0, kMainStream>>>(table);
  }
  CheckLaunch();
}

}  // namespace caffe::core
