#include "caffe/backend/cpu/int8/filters.hpp"

#include <cstring>
#include <numeric>

#include "caffe/backend/cpu/features.hpp"
#include "caffe/backend/cpu/loops/parallel.hpp"
#include "caffe/backend/kernel.hpp"
#include "caffe/ops/quantize.hpp"

namespace caffe::core::cpu {

static WordProducts ChooseProducts(const ConvGeometry& geometry, const Shape& weights,
                                   int zero_point) {
  // After a ReLU or its like, the zero point and most codes are small. The search for the others
  // pays only if many outputs share it.
  constexpr int kLargestZeroPoint = 40, kFewestTerms = 64;
  if (CpuHasVnni()) return WordProducts::kVnni;
  const bool pays = geometry.groups == 1 && zero_point <= kLargestZeroPoint &&
                    weights[0] >= kChunkOutputs && weights.count(1) >= kFewestTerms;
  return pays ? WordProducts::kPairs : WordProducts::kWidened;
}

Int8Filters::Int8Filters(const ConvGeometry& geometry, const Shape& weights, int zero_point)
    : outputs(static_cast<int>(weights[0])),
      group_outputs(static_cast<int>(outputs / geometry.groups)),
      group_inputs(static_cast<int>(weights[1])),
      taps(static_cast<int>(weights.count(2))),
      depthwise(geometry.groups > 1 && group_outputs == 1 && group_inputs == 1),
      products(ChooseProducts(geometry, weights, zero_point)),
      word(products == WordProducts::kWidened ? 2 : 4),
      lanes(VectorLanes()),
      tile_pixels(TilePixels(products, lanes)),
      run_taps(geometry.groups == 1 && geometry.dilation.back() == 1
                   ? static_cast<int>(geometry.kernel.back())
                   : 1) {
  // As many as the registers hold, unless that would span several groups.
  int vectors = lanes == 16 ? 4 : 2;
  while (geometry.groups > 1 && vectors > 1 && group_outputs % (vectors * lanes) != 0) vectors /= 2;
  for (int first = 0; first < outputs; first += kChunkOutputs) {
    Chunk& chunk = chunks.emplace_back(Chunk{bytes});
    bytes += kChunkOutputs * sizeof(int32_t) * (1 + (depthwise ? CeilDiv(taps, word) : 0));
    const int end = depthwise ? first : std::min(first + kChunkOutputs, outputs);
    for (int output = first; output < end; output += vectors * lanes) {
      const int count = std::min(vectors * lanes, end - output);
      const int first_input = output / group_outputs * group_inputs;
      const int inputs = ((output + count - 1) / group_outputs + 1) * group_inputs - first_input;
      const Panel& panel = chunk.panels.emplace_back(
          Panel{output, static_cast<int>(CeilDiv(count, lanes)), first_input, inputs,
                static_cast<int>(CeilDiv(int64_t{inputs} * run_taps, word)), bytes});
      bytes += sizeof(int32_t) * lanes * panel.vectors * panel.words * (taps / run_taps);
    }
  }
}

namespace {

void PackChunk(const PackInt8Weights& op, const Int8Filters& filters, int index,
               const Launch& launch) {
  const Int8Filters::Chunk& chunk = filters.chunks[index];
  const int length = filters.group_inputs * filters.taps, first = index * kChunkOutputs;
  auto* packed = launch.out<std::byte>(PackInt8Weights::kCodes);
  auto* sums = reinterpret_cast<int32_t*>(packed + chunk.offset);
  // Element `k` of a run goes into the words of one `place` among `width`.
  const auto put = [&](std::byte* run, int width, int place, int k, int16_t code) {
    const int size = 4 / filters.word;
    std::memcpy(run + (int64_t{k} / filters.word * width + place) * 4 + k % filters.word * size,
                &code, size);
  };
  std::vector<int16_t> codes(length);
  for (int place = 0; place < kChunkOutputs; ++place) {
    const int output = first + (filters.depthwise ? Int8Filters::DepthwiseOutput(place) : place);
    if (output >= filters.outputs) continue;
    const std::span<const float> row(launch.in<float>(0) + int64_t{output} * length, length);
    const float scale = op.rounding.ScaleOf(output, row);
    bool finite = true;
    for (int i = 0; i < length; ++i) {
      finite &= std::isfinite(row[i]);
      codes[i] = static_cast<int16_t>(std::fmax(op.rounding.Encode(row[i], scale), INT8_MIN));
    }
    launch.out<float>(PackInt8Weights::kScales)[output] = finite ? scale : NAN;
    sums[output - first] = std::reduce(codes.begin(), codes.end(), 0);
    if (filters.depthwise) {
      for (int tap = 0; tap < length; ++tap)
        put(reinterpret_cast<std::byte*>(sums + kChunkOutputs), kChunkOutputs, place, tap,
            codes[tap]);
      continue;
    }
    const Int8Filters::Panel& panel =
        chunk.panels[place / (chunk.panels[0].vectors * filters.lanes)];
    const int width = panel.vectors * filters.lanes;
    const int own = output / filters.group_outputs * filters.group_inputs - panel.first_input;
    for (int tap = 0; tap < filters.taps; ++tap) {
      std::byte* run =
          packed + panel.offset + int64_t{tap / filters.run_taps} * panel.words * width * 4;
      const int start = tap % filters.run_taps * panel.inputs + own;
      for (int input = 0; input < filters.group_inputs; ++input)
        put(run, width, output - panel.first_output, start + input,
            codes[input * filters.taps + tap]);
    }
  }
}

bool ChoosePacking(const PackInt8Weights& op, const Target& /*target*/, Signature& signature) {
  constexpr int64_t kMostTerms = INT32_MAX / (Grid::kLastCode * 128);
  if (VectorLanes() == 0 || op.geometry.rank() < 1 || op.geometry.rank() > 2 ||
      op.weights.count() == 0 || op.weights.count(1) > kMostTerms) {
    return false;
  }
  const auto bytes =
      static_cast<int64_t>(Int8Filters(op.geometry, op.weights, op.zero_point).bytes);
  signature.out[PackInt8Weights::kCodes] = {{bytes}, DType::kU8};
  return true;
}

const bool kPackingProvided = Provide<PackInt8Weights>(
    Backend::kCpu, ChoosePacking, [](const PackInt8Weights& op, const Target&, const Signature&) {
      return Kernel{[op](const Launch& launch) {
        const Int8Filters filters(op.geometry, op.weights, op.zero_point);
        std::memset(launch.out(PackInt8Weights::kCodes), 0, filters.bytes);
        ForEachTask(static_cast<int>(filters.chunks.size()),
                    [&](int index) { PackChunk(op, filters, index, launch); });
      }};
    });

}  // namespace
}  // namespace caffe::core::cpu
