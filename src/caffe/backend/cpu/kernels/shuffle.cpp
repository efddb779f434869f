// ShuffleChannels, from any layouts into that of the first input.
#include "caffe/backend/cpu/kernels/shuffle.hpp"

#include <algorithm>

#include "caffe/backend/cpu/loops/layouts.hpp"
#include "caffe/backend/cpu/loops/parallel.hpp"
#include "caffe/backend/cpu/loops/permute.hpp"

namespace caffe::core::cpu {
namespace {

void GatherChannels(const ShuffleChannels& op, const Signature& signature, int output,
                    const Launch& launch) {
  constexpr int64_t kPiece = 64;  // Pixels, whose lines stay in the cache from channel to channel.
  static constexpr float kZero = 0;
  const Indexer to = signature.out[output].indexer();
  const int64_t pieces = CeilDiv(to.pixels, kPiece);
  std::vector<ShuffleChannels::Source> sources(to.channels);
  for (int64_t c = 0; c < to.channels; ++c) sources[c] = op.SourceOf(output, c);
  std::vector<Indexer> from;
  for (const TensorDesc& input : signature.in) from.push_back(input.indexer());
  auto* y = launch.out<float>(output);
  ParallelFor(to.batch * pieces, to.batch * to.pixels * to.channels,
              [&](int64_t begin, int64_t end) {
                for (int64_t task = begin; task < end; ++task) {
                  const int64_t n = task / pieces, first = task % pieces * kPiece;
                  const int64_t pixels = std::min(kPiece, to.pixels - first);
                  for (int64_t c = 0; c < to.channels; ++c) {
                    const auto [input, channel] = sources[c];
                    const auto* x = launch.in<float>(input);
                    const int64_t step = x != nullptr ? from[input].block : 0;
                    x = x != nullptr ? x + from[input](n, channel, first) : &kZero;
                    float* column = y + to(n, c, first);
                    for (int64_t i = 0; i < pixels; ++i) column[i * to.block] = x[i * step];
                  }
                }
              });
  ZeroPadding(signature.out[output], y);
}

// So many pixels stay in the cache from one transfer to the next.
constexpr int64_t kTransferPixels = 256;

// The lanes that one vector of an input gives to one vector of an output.
struct LaneTransfer {
  int input;
  int64_t vector;
  // For each of the output's lanes, the input's, or -1.
  std::array<int32_t, 16> places;
};

struct ShuffledVector {
  int output;
  int64_t vector;
  std::vector<LaneTransfer> transfers;
};

std::vector<ShuffledVector> ListTransfers(const ShuffleChannels& op, const Signature& signature) {
  const int lanes = VectorLanes();
  std::vector<ShuffledVector> vectors;
  for (int k = 0; k < std::ssize(signature.out); ++k) {
    for (int64_t c = 0; signature.has_out(k) && c < op.output_sizes[k]; ++c) {
      if (c % lanes == 0) vectors.push_back({k, c / lanes});
      const ShuffleChannels::Source source = op.SourceOf(k, c);
      if (!signature.has_in(source.input)) continue;
      std::vector<LaneTransfer>& transfers = vectors.back().transfers;
      auto known = std::ranges::find_if(transfers, [&](const LaneTransfer& each) {
        return each.input == source.input && each.vector == source.channel / lanes;
      });
      if (known == transfers.end()) {
        known = transfers.insert(known, {source.input, source.channel / lanes});
        known->places.fill(-1);
      }
      known->places[c % lanes] = static_cast<int32_t>(source.channel % lanes);
    }
  }
  return vectors;
}

// The first transfer to a vector makes its other lanes 0.
template <int kLanes>
void TransferLanes(const LaneTransfer& transfer, bool first, const float* from, int64_t pixels,
                   float* to) {
  Ints<kLanes> places;
  LoadLanes(places, transfer.places.data());
  for (int64_t at = 0; at < pixels * kLanes; at += kLanes) {
    Floats<kLanes> value, others = {};
    LoadLanes(value, from + at);
    PermuteLanes(value, value, places);
    if (!first) LoadLanes(others, to + at);
    StoreLanes(places < 0 ? others : value, to + at);
  }
}

bool ChooseShuffle(const ShuffleChannels& /*op*/, const Target& /*target*/, Signature& signature) {
  const TensorDesc first = *std::ranges::find_if(signature.in, &TensorDesc::present);
  if (first.layout.block == VectorLanes() && first.shape.pixels() > 1) {
    SetBlock(signature, VectorLanes());
    return true;
  }
  for (TensorDesc& input : signature.in) input = input.Blocked(LeadingBlock({input}), DType::kF32);
  for (TensorDesc& output : signature.out)
    output = output.Blocked(first.channels_last() ? output.shape.channels() : LeadingBlock({first}),
                            DType::kF32);
  return true;
}

Kernel MakeShuffle(const ShuffleChannels& op, const Target&, const Signature& signature) {
  const auto in_vectors = [](const TensorDesc& desc) {
    return !desc.present() || desc.layout.block == VectorLanes();
  };
  if (std::ranges::all_of(signature.in, in_vectors) &&
      std::ranges::all_of(signature.out, in_vectors)) {
    return ShuffleVectors(op, signature);
  }
  return {[=](const Launch& launch) {
    for (int k = 0; k < std::ssize(signature.out); ++k) {
      if (signature.has_out(k)) GatherChannels(op, signature, k, launch);
    }
  }};
}

const bool kShuffleProvided = Provide<ShuffleChannels>(Backend::kCpu, ChooseShuffle, MakeShuffle);

}  // namespace

Kernel ShuffleVectors(const ShuffleChannels& op, const Signature& signature) {
  const Shape& shape = std::ranges::find_if(signature.out, &TensorDesc::present)->shape;
  const auto run = [op, vectors = ListTransfers(op, signature), batch = shape.batch(),
                    pixels = shape.pixels()](const Launch& launch) {
    // Threads divide an image by rows, as they do in convolutions.
    const int threads = ThreadsForElements(batch * pixels * op.channels());
    ForEachTask(threads, [&](int task) {
      WithLanes([&](auto lanes) {
        const int64_t end = batch * pixels * (task + 1) / threads;
        for (int64_t at = batch * pixels * task / threads, count = 0; at < end; at += count) {
          const int64_t n = at / pixels, first = at % pixels;
          count = std::min({kTransferPixels, pixels - first, end - at});
          const auto offset = [&](int64_t channels, int64_t vector) {
            return ((n * CeilDiv(channels, lanes) + vector) * pixels + first) * lanes;
          };
          for (const auto& [output, vector, transfers] : vectors) {
            float* to = launch.out<float>(output) + offset(op.output_sizes[output], vector);
            if (transfers.empty()) std::fill_n(to, count * lanes, 0.0F);
            for (const LaneTransfer& each : transfers) {
              const float* from =
                  launch.in<float>(each.input) + offset(op.input_sizes[each.input], each.vector);
              TransferLanes<lanes>(each, &each == transfers.data(), from, count, to);
            }
          }
        }
      });
    });
  };
  return {run, 0, IsaName()};
}

}  // namespace caffe::core::cpu
