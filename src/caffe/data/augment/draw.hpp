#pragma once

#include "caffe/base/random.hpp"

namespace caffe::core {

/// A number in [0, count) from 32 random bits.
inline uint32_t RandomBelow(uint32_t word, uint32_t count) { return uint64_t{word} * count >> 32; }

inline double Between(uint32_t word, double low, double high) {
  return low + (high - low) * UnitFloat(word);
}

/// What a data layer derives keys for from its seed.
enum SeedUse : uint64_t {
  kOrderKey,
  kSkipKey,
  kDecoderKey,
  kColorKey,
  kErasingKey,
  kCropKey,
  kResizeKey,
  kSamplerKey,
  kSsdKey,
  kTurnKey
};

/// The draws that are made with kSsdKey, as the `attempt` of Draw::Bits.
enum SsdDraw { kCanvasDraw, kChanceDraw, kAmountDraw, kOrderDraw };

/// The counter from which all of one sample's random numbers come: its position in its epoch.
struct Draw {
  uint64_t seed = 0;
  int64_t epoch = 0, index = 0;

  RandomBits Bits() const { return Philox(seed, epoch, index); }
  /// Independent of Bits(), and of those for any other use or attempt.
  RandomBits Bits(SeedUse use, int attempt = 0) const {
    return Philox(DeriveKey(seed, use | static_cast<uint64_t>(attempt) << 32), epoch, index);
  }
};

}  // namespace caffe::core
