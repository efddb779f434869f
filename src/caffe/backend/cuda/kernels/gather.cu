// An embedding, and its gradient. For that, a stable sort brings each row's indices together, so
// their terms are added in the same order in every run, without atomics.
#include <bit>
#include <cub/device/device_radix_sort.cuh>

#include "caffe/backend/cuda/formats.hpp"
#include "caffe/backend/cuda/packs.cuh"
#include "caffe/ops/loss/softmax.hpp"
#include "caffe/ops/movement/gather.hpp"

namespace caffe::core::cuda {
namespace {

template <typename From, typename To, int V>
__global__ void GatherKernel(DependentLaunch dependency, const From* table, int table_rows,
                             const float* indices, Divisor packs, unsigned threads, To* y,
                             LabelFault* fault) {
  dependency.Wait();
  if (ThreadIndex() >= threads) return;
  int place = static_cast<int>(ThreadIndex());
  const int pack = packs.DivMod(place);
  const int row = LabelRule{}.Class(indices[place], table_rows, fault);
  const Pack<From, V> given = LoadIf<V>(row >= 0, table + (row * packs.value() + pack) * V);
  float values[V];
#pragma unroll
  for (int k = 0; k < V; ++k) values[k] = given[k];
  Store(y + ThreadIndex() * V, values);
}

template <typename From, typename To, int V>
void RunGather(const Gather& op, int64_t count, const Launch& launch) {
  LaunchEach(GatherKernel<From, To, V>, count / V, launch.stream, launch.in<From>(Gather::kTable),
             static_cast<int>(op.rows), launch.in<float>(Gather::kIndices), Divisor(op.width / V),
             static_cast<unsigned>(count / V), launch.out<To>(), launch.fault);
}

/// The result has the table's type, unless ChooseFormats has narrowed that of an fp32 table.
Kernel MakeGather(const Gather& op, const Target& /*target*/, const Signature& signature) {
  const bool narrows = signature.in[Gather::kTable].dtype != signature.out[0].dtype;
  const auto run = WithPack(signature.out[0].dtype, op.width, [&]<typename T>(T, auto width) {
    return narrows ? &RunGather<float, T, width> : &RunGather<T, T, width>;
  });
  return {[=, count = signature.out[0].shape.count()](const Launch& launch) {
    run(op, count, launch);
  }};
}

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
  const auto first_of = [&](int wanted, int first) {
    for (int end = count; first < end;) {
      const int middle = first + (end - first) / 2;
      rows[middle] < wanted ? first = middle + 1 : end = middle;
    }
    return first;
  };
  const int first = first_of(row, 0);
  // With the end known, the loads for a frequent index overlap. Most rows have few indices.
  int end = first;
  while (end < min(first + 4, count) && rows[end] == row) ++end;
  if (end == first + 4) end = first_of(row + 1, end);
  double sums[V] = {};
#pragma unroll 8
  for (int i = first; i < end; ++i) {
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

const bool kGatherProvided = Provide<Gather>(
    Backend::kCuda,
    [](const Gather&, const Target&, Signature& signature) {
      TensorDesc& table = signature.in[Gather::kTable];
      MakePlain(table.dtype, {&table, &signature.out[0]});
      MakePlain(DType::kF32, {&signature.in[Gather::kIndices]});
      return !AnyEmpty(signature);
    },
    MakeGather);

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
