// Ops that draw random numbers. Their `key` input is a uint64 that changes with each pass, and
// `stream` tells the ops of one pass apart.
//
// Elements are numbered in channels-last order, (n * pixels + pixel) * channels + c, whatever
// their layout, so every back end draws the same numbers.
#pragma once

#include "caffe/base/random.hpp"
#include "caffe/ops/op.hpp"

namespace caffe::core {

/// key? -> y. Its kernels must accept any layout that is not opaque, in any of their dtypes: the
/// format is chosen by whoever reads y.
struct Fill {
  static constexpr std::string_view kName = "Fill";
  static constexpr int kGroup = 4;
  enum class Kind {
    kConstant,  ///< `offset`; there is no key.
    kUniform,   ///< Between `offset` and `offset + scale`.
    kGaussian,  ///< Of mean `offset` and deviation `scale`.
  };
  Kind kind = Kind::kConstant;
  float offset = 0, scale = 0;
  uint64_t stream = 0;

  /// The values of the elements from `group * kGroup` on.
  CAFFE_HOST_DEVICE void Draw(uint64_t key, uint64_t group, float* values) const {
    const RandomBits bits = Philox(key, stream, group);
    if (kind == Kind::kGaussian) {
      NormalPair(bits.word[0], bits.word[1], values);
      NormalPair(bits.word[2], bits.word[3], values + 2);
    } else {
      for (int i = 0; i < kGroup; ++i) values[i] = UnitFloat(bits.word[i]);
    }
    for (int i = 0; i < kGroup; ++i) {
      values[i] = kind == Kind::kConstant ? offset : offset + scale * values[i];
    }
  }
};

/// x, key -> x / (1 - ratio) where an element is kept, and 0 elsewhere. It is its own gradient:
/// the mask is drawn again, not stored.
struct Dropout {
  static constexpr std::string_view kName = "Dropout";
  static constexpr int kGroup = 8;
  enum In { kX, kKey };
  float ratio;  ///< Resolved to 1/65536.
  uint64_t stream = 0;

  /// Bit i is set if element `group * kGroup + i` is kept.
  CAFFE_HOST_DEVICE unsigned Kept(uint64_t key, uint64_t group) const {
    const RandomBits bits = Philox(key, stream, group);
    const auto threshold = static_cast<uint32_t>(ratio * 65536);
    unsigned kept = 0;
    for (int i = 0; i < kGroup; ++i) {
      kept |= static_cast<unsigned>((bits.word[i / 2] >> (i % 2 * 16) & 0xFFFF) >= threshold) << i;
    }
    return kept;
  }

  void Differentiate(Tape& tape) const { tape.Emit(*this, {tape.dy(), tape.in(kKey)}, {kX}); }
};

}  // namespace caffe::core
