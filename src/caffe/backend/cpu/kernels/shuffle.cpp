// ShuffleChannels, from any layouts into that of the first input.
#include "caffe/ops/movement/shuffle.hpp"

#include <algorithm>

#include "caffe/backend/cpu/loops/layouts.hpp"
#include "caffe/backend/cpu/loops/parallel.hpp"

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

bool ChooseShuffle(const ShuffleChannels& /*op*/, const Target& /*target*/, Signature& signature) {
  const TensorDesc first = *std::ranges::find_if(signature.in, &TensorDesc::present);
  for (TensorDesc& input : signature.in) input = input.Blocked(LeadingBlock({input}), DType::kF32);
  for (TensorDesc& output : signature.out)
    output = output.Blocked(first.channels_last() ? output.shape.channels() : LeadingBlock({first}),
                            DType::kF32);
  return true;
}

const bool kShuffleProvided = Provide<ShuffleChannels>(
    Backend::kCpu, ChooseShuffle,
    [](const ShuffleChannels& op, const Target&, const Signature& signature) {
      return Kernel{[=](const Launch& launch) {
        for (int k = 0; k < std::ssize(signature.out); ++k) {
          if (signature.has_out(k)) GatherChannels(op, signature, k, launch);
        }
      }};
    });

}  // namespace
}  // namespace caffe::core::cpu
