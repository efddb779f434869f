// The gradient of an embedding. A stable sort brings each row's indices together, so their terms
// are added in the same order in every run, without atomics.
#include <bit>
#include <cub/device/device_radix_sort.cuh>

#include "caffe/backend/cuda/formats.hpp"
#include "caffe/backend/cuda/packs.cuh"
#include "caffe/ops/loss/softmax.hpp"
#include "caffe/ops/movement/gather.hpp"

namespace caffe::core::cuda {
namespace {

/// An index that is out of range gets the row after the last.
__global__ void RowsOfIndicesKernel(DependentLaunch dependency, const float* indices, int count,
                                    int table_rows, unsigned* rows, int* places,
                                    LabelFault* fault) {
  dependency.Wait();
  const unsigned at = ThreadIndex();
  if (at >= count) return;
  const int row = LabelRule{}.Class(indices[at], table_rows, fault);
  rows[at] = row < 0 ? table_rows : row;
  places[at] = static_cast<int>(at);
}

template <typename T, int V>
__global__ void SumRowsKernel(DependentLaunch dependency, const unsigned* rows, const int* places,
                              int count, Divisor packs, unsigned threads, const T* dy,
                              float* dtable) {
  dependency.Wait();
  if (ThreadIndex() >= threads) return;
  int row = static_cast<int>(ThreadIndex());
  const int pack = packs.DivMod(row);
  int first = 0;
  for (int end = count; first < end;) {
    const int middle = first + (end - first) / 2;
    rows[middle] < row ? first = middle + 1 : end = middle;
  }
  double sums[V] = {};
  for (int i = first; i < count && rows[i] == row; ++i) {
    const Pack<T, V> terms = Load<V>(dy + (places[i] * packs.value() + pack) * V);
#pragma unroll
    for (int k = 0; k < V; ++k) sums[k] += terms[k];
  }
  float rounded[V];
#pragma unroll
  for (int k = 0; k < V; ++k) rounded[k] = static_cast<float>(sums[k]);
  Store(dtable + ThreadIndex() * V, rounded);
}

Kernel MakeGatherGrad(const Grad<Gather>& grad, const Target& /*target*/,
                      const Signature& signature) {
  const Gather op = grad.forward;
  const auto count = static_cast<int>(signature.in[1].shape.count());
  const int64_t pitch = RoundUp(count, 64);
  // The workspace holds the rows and the places, then both once sorted, then what the sort needs.
  const auto sort = [=](void* scratch, size_t& bytes, unsigned* rows, Stream stream) {
    Check(cub::DeviceRadixSort::SortPairs(scratch, bytes, rows, rows + 2 * pitch, rows + pitch,
                                          rows + 3 * pitch, count, 0,
                                          std::bit_width<uint64_t>(op.rows), stream));
  };
  size_t sort_bytes = 0;
  sort(nullptr, sort_bytes, nullptr, kMainStream);
  return WithPack(signature.in[0].dtype, op.width, [&]<typename T>(T, auto width) {
    const auto sum_rows = SumRowsKernel<T, width>;
    const int64_t packs = op.width / width;
    const auto run = [=](const Launch& launch) {
      auto* rows = static_cast<unsigned*>(launch.workspace);
      auto* places = reinterpret_cast<int*>(rows + pitch);
      LaunchEach(RowsOfIndicesKernel, count, launch.stream, launch.in<float>(1), count,
                 static_cast<int>(op.rows), rows, places, launch.fault);
      size_t bytes = sort_bytes;
      sort(rows + 4 * pitch, bytes, rows, launch.stream);
      LaunchEach(sum_rows, op.rows * packs, launch.stream, rows + 2 * pitch, places + 2 * pitch,
                 count, Divisor(packs), static_cast<unsigned>(op.rows * packs), launch.in<T>(0),
                 launch.out<float>());
    };
    return Kernel{run, 4 * pitch * sizeof(int) + sort_bytes};
  });
}

const bool kGatherGradProvided = Provide<Grad<Gather>>(
    Backend::kCuda,
    [](const Grad<Gather>&, const Target&, Signature& signature) {
      MakePlain(signature.in[0].dtype, {&signature.in[0]});
      MakePlain(DType::kF32, {&signature.in[1], &signature.out[0]});
      return !AnyEmpty(signature);
    },
    MakeGatherGrad);

}  // namespace
}  // namespace caffe::core::cuda
