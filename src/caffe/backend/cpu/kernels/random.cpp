// Fill and Dropout. Each tile draws its numbers in channels-last order, many groups at a time.
#include "caffe/ops/random.hpp"

#include <bit>
#include <numbers>

#include "caffe/backend/cpu/loops/layouts.hpp"
#include "caffe/backend/cpu/loops/pixel_tiles.hpp"

namespace caffe::core::cpu {
namespace {

// Four words for each group from `first` on.
void DrawWords(uint64_t key, uint64_t stream, int64_t first, int64_t groups, uint32_t* words) {
  for (int64_t i = 0; i < groups; ++i) {
    const RandomBits bits = Philox(key, stream, first + i);
    for (int k = 0; k < 4; ++k) words[4 * i + k] = bits.word[k];
  }
}

// NormalPair calls the math library, which no compiler can vectorise. These series agree with it
// to within rounding, on the arguments that it uses.

// ln x for a normal x > 0. With x = m * 2^e and m near 1, ln m = 2 artanh((m - 1) / (m + 1)).
float SeriesLog(float x) {
  constexpr auto kSmallestMantissa = std::bit_cast<int32_t>(std::numbers::sqrt2_v<float> / 2);
  const auto bits = std::bit_cast<int32_t>(x);
  const int32_t exponent = (bits - kSmallestMantissa) >> 23;
  const auto mantissa = std::bit_cast<float>(bits - exponent * (1 << 23));
  const float t = (mantissa - 1) / (mantissa + 1);
  const float s = t * t;
  return static_cast<float>(exponent) * std::numbers::ln2_v<float> +
         t * (2 + s * (2.0F / 3 + s * (2.0F / 5 + s * (2.0F / 7 + s * (2.0F / 9)))));
}

// sin(2 pi turns) for |turns| <= 1/4.
float SeriesSine(float turns) {
  const float x = 2 * std::numbers::pi_v<float> * turns;
  const float s = x * x;
  return x * (1 - s * (1.0F / 6 -
                       s * (1.0F / 120 -
                            s * (1.0F / 5040 - s * (1.0F / 362880 - s * (1.0F / 39916800))))));
}

// Replaces words by the bits of the values that Fill::Draw makes of them.
void WordsToValues(const Fill op, int64_t count, uint32_t* words) {
  const auto value = [&](float unit) {
    return std::bit_cast<uint32_t>(op.offset + op.scale * unit);
  };
  if (op.kind == Fill::Kind::kUniform) {
#pragma omp simd
    for (int64_t i = 0; i < count; ++i) words[i] = value(UnitFloat(words[i]));
    return;
  }
#pragma omp simd
  for (int64_t pair = 0; pair < count / 2; ++pair) {
    const float radius = std::sqrt(-2 * SeriesLog(UnitFloat(words[2 * pair])));
    const float turns = UnitFloat(words[2 * pair + 1]) - 0.5F;
    const float to_axis = 0.25F - std::abs(turns);
    words[2 * pair] = value(radius * SeriesSine(to_axis));
    words[2 * pair + 1] =
        value(radius * SeriesSine(std::copysign(0.25F - std::abs(to_axis), turns)));
  }
}

void RunFill(const Fill& op, const TensorDesc& desc, const Launch& launch) {
  auto* y = launch.out<float>();
  if (op.kind == Fill::Kind::kConstant) {
    ParallelFor(desc.stored_count(), desc.stored_count(), [&](int64_t begin, int64_t end) {
      std::fill(y + begin, y + end, float{op.offset});
    });
    return ZeroPadding(desc, y);
  }
  const uint64_t key = *launch.in<uint64_t>(0);
  const PixelTiles tiles(desc);
  // A tile may begin and end within a group.
  const int64_t most_words = tiles.pixels() * tiles.channels() + int64_t{2} * Fill::kGroup;
  tiles.ForEach<uint32_t>(most_words, [&](const PixelTile& tile, uint32_t* words) {
    const int64_t skipped = tile.first() % Fill::kGroup;
    const int64_t groups = CeilDiv(skipped + tile.count(), Fill::kGroup);
    DrawWords(key, op.stream, tile.first() / Fill::kGroup, groups, words);
    WordsToValues(op, groups * Fill::kGroup, words);
    tile.ForEach(tiles.channels(), [=](int64_t at, int64_t cell) {
      y[at] = std::bit_cast<float>(words[skipped + cell]);
    });
  });
  ZeroPadding(desc, y);
}

void RunDropout(const Dropout& op, const TensorDesc& desc, const Launch& launch) {
  const auto* x = launch.in<float>(Dropout::kX);
  auto* y = launch.out<float>();
  const uint64_t key = *launch.in<uint64_t>(Dropout::kKey);
  const auto threshold = static_cast<uint32_t>(op.ratio * 65536);
  const float gain = 1 / (1 - op.ratio);
  const PixelTiles tiles(desc);
  const int64_t most_draws = tiles.pixels() * tiles.channels() + int64_t{2} * Dropout::kGroup;
  tiles.ForEach<uint32_t>(most_draws + most_draws / 2, [&](const PixelTile& tile, uint32_t* draws) {
    const int64_t skipped = tile.first() % Dropout::kGroup;
    const int64_t groups = CeilDiv(skipped + tile.count(), Dropout::kGroup);
    uint32_t* words = draws + most_draws;
    DrawWords(key, op.stream, tile.first() / Dropout::kGroup, groups, words);
    // As in Dropout::Kept, each element takes 16 random bits.
#pragma omp simd
    for (int64_t i = 0; i < 4 * groups; ++i) {
      draws[2 * i] = words[i] & 0xFFFF;
      draws[2 * i + 1] = words[i] >> 16;
    }
    tile.ForEach(tiles.channels(), [=](int64_t at, int64_t cell) {
      const float kept = x[at] * gain;
      y[at] = draws[skipped + cell] >= threshold ? kept : 0.0F;
    });
  });
  ZeroPadding(desc, y);
}

const bool kFillProvided = Provide<Fill>(
    Backend::kCpu,
    [](const Fill&, const Target&, Signature& signature) {
      SetBlock(signature.out, {0}, LeadingBlock(signature.out));
      return true;
    },
    [](const Fill& op, const Target&, const Signature& signature) {
      return Kernel{
          [op, desc = signature.out[0]](const Launch& launch) { RunFill(op, desc, launch); }, 0,
          IsaName()};
    });

const bool kDropoutProvided = Provide<Dropout>(
    Backend::kCpu,
    [](const Dropout&, const Target&, Signature& signature) {
      const int block = LeadingBlock({signature.in[Dropout::kX]});
      SetBlock(signature.in, {Dropout::kX}, block);
      SetBlock(signature.out, {0}, block);
      return true;
    },
    [](const Dropout& op, const Target&, const Signature& signature) {
      return Kernel{
          [op, desc = signature.out[0]](const Launch& launch) { RunDropout(op, desc, launch); }, 0,
          IsaName()};
    });

}  // namespace
}  // namespace caffe::core::cpu
