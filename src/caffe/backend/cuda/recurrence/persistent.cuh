// All steps of a Recurrence in one kernel, whose blocks keep the weights in their registers. Blocks
// wait for each other, so only a cooperative launch may start it.
#pragma once

#include "caffe/backend/cuda/mma.cuh"
#include "caffe/backend/cuda/recurrence/messages.cuh"
#include "caffe/backend/cuda/recurrence/passes.cuh"

namespace caffe::core::cuda {

/// A warp's share of a block's product. A message is (streams / 8) x chunks x 8 streams x kChunk
/// terms, so that lane l's pack of a chunk is of stream l / 4. The eight terms of that pack are not
/// those that the tensor cores expect of the lane, but the weights are in the same order.
template <typename T, RecurrenceTiling kTiling>
class WarpProduct {
  static constexpr int kRowTiles = kTiling.warp_rows() / 16, kOctets = kTiling.streams / 8;
  static constexpr int kChunks = kTiling.warp_chunks();

 public:
  template <typename Pass>
  __device__ explicit WarpProduct(const Pass& pass) {
#pragma unroll
    for (int i = 0; i < kChunks * kRowTiles * 2; ++i) {
      const int chunk = i / (2 * kRowTiles), row = first_row_ + i % (2 * kRowTiles) * 8 + lane_ / 4;
      const Pack<T, 8> pack =
          pass.Weights(row / kTiling.units, blockIdx.x * kTiling.units + row % kTiling.units,
                       (sum_part_ * kChunks + chunk) * kTiling.kChunk + lane_ % 4 * 8);
#pragma unroll
      for (int k = 0; k < 4; ++k)
        weights_[chunk][k / 2][i / 2 % kRowTiles][k % 2 * 2 + i % 2] = pack.pairs[k];
    }
  }

  /// Waits for the message, and writes this warp's partial sums. The whole block calls it.
  __device__ void Multiply(const Message& message, uint4* staged, float* partial_sums) const {
    // With few results, the two halves of a chunk get sums of their own, to hide the latency.
    constexpr int kChains = kRowTiles * kOctets < 4 ? 2 : 1;
    float sums[kChains][kRowTiles][2][4] = {};
    const auto add = [&](int chunk, const uint4& first, const uint4& second) {
      const uint32_t terms[2][4] = {{first.x, first.y, second.x, second.y},
                                    {first.z, first.w, second.z, second.w}};
#pragma unroll
      for (int i = 0; i < 2 * kRowTiles; ++i) {
        const int half = i / kRowTiles, tile = i % kRowTiles;
        AddProduct<T>(sums[half % kChains][tile], weights_[chunk][half][tile], terms[half]);
      }
    };

    if constexpr (kTiling.staged_bytes() > 0) {
      Stage(message, staged);
#pragma unroll
      for (int chunk = 0; chunk < kChunks; ++chunk)
        add(chunk, staged[Place(chunk, 0)], staged[Place(chunk, kOctets - 1)]);
    } else {
      constexpr int kMostPacks = 16;  // That the registers have room for.
      constexpr int kBatches = (kChunks * kOctets + kMostPacks - 1) / kMostPacks;
      constexpr int kAtOnce = (kChunks + kBatches - 1) / kBatches;
#pragma unroll
      for (int first = 0; first < kChunks; first += kAtOnce) {
        uint4 packs[kAtOnce * kOctets];
        message.Receive(packs, [&](int i) { return Place(first + i / kOctets, i % kOctets); });
#pragma unroll
        for (int i = 0; i < kAtOnce && first + i < kChunks; ++i)
          add(first + i, packs[i * kOctets], packs[i * kOctets + kOctets - 1]);
      }
    }

#pragma unroll
    for (int i = 0; i < kRowTiles * kOctets * 4; ++i) {
      const int tile = i / (4 * kOctets), octet = i / 4 % kOctets, k = i % 4;
      const int stream = octet * 8 + lane_ % 4 * 2 + k % 2;
      const int row = first_row_ + tile * 16 + k / 2 * 8 + lane_ / 4;
      partial_sums[(sum_part_ * kTiling.streams + stream) * kTiling.pitch() + row] =
          kChains == 1 ? sums[0][tile][octet][k]
                       : sums[0][tile][octet][k] + sums[kChains - 1][tile][octet][k];
    }
  }

 private:
  /// Beyond the last chunk the weights are 0, and the last one stands in.
  __device__ int Place(int chunk, int octet) const {
    constexpr bool kOverhangs = kChunks * kTiling.sum_parts() > kTiling.chunks();
    chunk = sum_part_ * kChunks + min(chunk, kChunks - 1);
    if (kOverhangs) chunk = min(chunk, kTiling.chunks() - 1);
    return (octet * kTiling.chunks() + chunk) * 32 + lane_;
  }

  __device__ static void Stage(const Message& message, uint4* staged) {
    constexpr int kPacks = kTiling.message_bytes() / 16, kEach = (kPacks + kThreads - 1) / kThreads;
    const auto place = [](int i) {
      const int at = i * kThreads + threadIdx.x;
      return (i + 1) * kThreads <= kPacks ? at : at % kPacks;
    };
    uint4 packs[kEach];
    message.Receive(packs, place);
#pragma unroll
    for (int i = 0; i < kEach; ++i) {
      if (i * kThreads + threadIdx.x < kPacks) staged[place(i)] = packs[i];
    }
    __syncthreads();
  }

  const int lane_ = threadIdx.x % 32;
  const int sum_part_ = threadIdx.x / 32 / kTiling.row_parts();
  const int first_row_ = threadIdx.x / 32 % kTiling.row_parts() * kTiling.warp_rows();
  uint32_t weights_[kChunks][2][kRowTiles][4];
};

/// blockIdx.x says which units a block has, and blockIdx.y which group it is in.
template <typename Pass, RecurrenceTiling kTiling>
__global__ void __launch_bounds__(kThreads, 1)
    PersistentRecurrenceKernel(const __grid_constant__ RecurrenceArguments arguments) {
  static_assert(kThreads == 32 * kTiling.kWarps);
  extern __shared__ uint4 staged[];
  auto* const both_sums = reinterpret_cast<float*>(staged + kTiling.staged_bytes() / 16);
  const Pass pass(arguments);

  const int in_tile = threadIdx.x / (kTiling.units / 2);
  const int in_block = threadIdx.x % (kTiling.units / 2) * 2;
  const int unit = blockIdx.x * kTiling.units + in_block;
  const bool has_units = in_tile < kTiling.streams;  // The same for a whole warp.
  const int tiles = (arguments.streams + kTiling.streams - 1) / kTiling.streams;
  const auto units_of = [&](int tile) {
    const int stream = tile * kTiling.streams + in_tile;
    return UnitPair{stream, unit, has_units && stream < arguments.streams && unit < kTiling.width};
  };
  const auto message = [&](int tile, int number) {
    constexpr int kBytes = kTiling.message_bytes();
    return Message(static_cast<char*>(arguments.messages) + tile * 2 * kBytes, kBytes, number);
  };
  const int term = unit * Pass::kSent;
  const int word = (in_tile / 8 * kTiling.chunks() + term / kTiling.kChunk) * 64 + in_tile % 8 * 8 +
                   term % kTiling.kChunk / 4;
  const auto sender = [&](int tile, int number) {
    return [&, tile, number](const uint32_t(&pairs)[Pass::kSent]) {
      if constexpr (Pass::kSent == 1) {
        const uint32_t next = __shfl_down_sync(~0U, pairs[0], 1);
        if (threadIdx.x % 2 == 0) message(tile, number).template Send<1>(word, {pairs[0], next});
      } else {
        message(tile, number).template Send<Pass::kSent / 2>(word, pairs);
      }
    };
  };

  for (int tile = blockIdx.y; has_units && tile < tiles; tile += gridDim.y)
    pass.Begin(units_of(tile), sender(tile, 0));
  const WarpProduct<typename Pass::Element, kTiling> product(pass);
  // The sums alternate between two places, so that one barrier guards them.
  int sums_at = 0;
  for (int step = 0; step < arguments.steps; ++step) {
    for (int tile = blockIdx.y; tile < tiles; tile += gridDim.y) {
      const UnitPair units = units_of(tile);
      const auto operands = pass.Read(units, step);
      float* const partial_sums = both_sums + (sums_at ^= kTiling.partial_sums());
      product.Multiply(message(tile, step), staged, partial_sums);
      __syncthreads();
      const auto total = [&](int gate) {
        float2 sum{};
#pragma unroll
        for (int part = 0; part < kTiling.sum_parts(); ++part) {
          const auto terms = Load<2>(partial_sums + gate * kTiling.units + in_block +
                                     (part * kTiling.streams + in_tile) * kTiling.pitch());
          sum = part == 0 ? float2{terms[0], terms[1]} : float2{sum.x + terms[0], sum.y + terms[1]};
        }
        return sum;
      };
      if (has_units) pass.Use(units, step, operands, total, sender(tile, step + 1));
    }
  }
}

}  // namespace caffe::core::cuda
