#include "caffe/data/source/sampler.hpp"

#include <algorithm>
#include <bit>
#include <utility>

namespace caffe::core {

/// The finaliser of SplitMix64 (Steele et al., 2014).
static uint64_t Scramble(uint64_t bits) {
  bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9;
  bits = (bits ^ bits >> 27) * 0x94d049bb133111eb;
  return bits ^ bits >> 31;
}

// A Feistel network permutes the numbers of 2 * `side_bits` bits. Applying it until the result is
// below `count` permutes those (Black and Rogaway, "Ciphers with arbitrary finite domains").
int64_t Shuffled(int64_t index, int64_t count, uint64_t key) {
  constexpr uint64_t kRounds = 8;
  constexpr int kLeastSideBits = 4;  // Narrower networks favour some orders.
  const auto bits = static_cast<int>(std::bit_width(static_cast<uint64_t>(count - 1)));
  const int side_bits = std::max((bits + 1) / 2, kLeastSideBits);
  const uint64_t mask = (uint64_t{1} << side_bits) - 1;
  auto value = static_cast<uint64_t>(index);
  do {
    uint64_t left = value >> side_bits;
    uint64_t right = value & mask;
    for (uint64_t round = 0; round < kRounds; ++round) {
      left = std::exchange(right, left ^ (Scramble(key + (round << 32 | right)) & mask));
    }
    value = left << side_bits | right;
  } while (value >= static_cast<uint64_t>(count));
  return static_cast<int64_t>(value);
}

Draw Sampler::Next(Source& source, Record& record) {
  const int64_t serial = position.records + rank;
  const int64_t count = source.CountUpTo(shuffle ? Source::kAll : serial + 1);
  const Draw draw{position.seed, serial / count, serial % count};
  record.entry = draw.index;
  record.seed = draw.seed;
  if (shuffle) {
    record.entry =
        Shuffled(draw.index, count, DeriveKey(DeriveKey(draw.seed, kOrderKey), draw.epoch));
  }
  source.Locate(record);
  position.records += ranks;
  return draw;
}

}  // namespace caffe::core
