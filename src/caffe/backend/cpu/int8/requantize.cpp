#include "caffe/backend/cpu/int8/requantize.hpp"

#include <immintrin.h>

#include "caffe/backend/cpu/loops/parallel.hpp"
#include "caffe/backend/cpu/loops/vectors.hpp"

namespace caffe::core::cpu {
namespace {

struct Avx2Codes {
  static constexpr int kLanes = 8;

  [[gnu::target("avx2")]] static void Round(Floats<8>& v) {
    v = _mm256_round_ps(v, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC);
  }
  /// It keeps a NaN.
  [[gnu::target("avx2")]] static void Clamp(Floats<8>& v, float low, float high) {
    v = _mm256_min_ps(_mm256_set1_ps(high), _mm256_max_ps(_mm256_set1_ps(low), v));
  }
  [[gnu::target("avx2")]] static void Load(Floats<8>& v, const uint8_t* codes) {
    v = _mm256_cvtepi32_ps(_mm256_cvtepu8_epi32(_mm_loadu_si64(codes)));
  }
  [[gnu::target("avx2")]] static void Store(const Floats<8> (&v)[4], uint8_t* codes) {
    const __m256i bytes =
        _mm256_packus_epi16(_mm256_packs_epi32(_mm256_cvtps_epi32(v[0]), _mm256_cvtps_epi32(v[1])),
                            _mm256_packs_epi32(_mm256_cvtps_epi32(v[2]), _mm256_cvtps_epi32(v[3])));
    StoreLanes(_mm256_permutevar8x32_epi32(bytes, _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7)),
               codes);
  }
};

// GCC 12 warns of the undefined operands in the forms without a mask.
struct Avx512Codes {
  static constexpr int kLanes = 16;
  static constexpr __mmask16 kAll = 0xFFFF;

  [[gnu::target("avx512f")]] static void Round(Floats<16>& v) {
    v = _mm512_maskz_roundscale_ps(kAll, v, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC);
  }
  [[gnu::target("avx512f")]] static void Clamp(Floats<16>& v, float low, float high) {
    v = _mm512_maskz_min_ps(kAll, _mm512_set1_ps(high),
                            _mm512_maskz_max_ps(kAll, _mm512_set1_ps(low), v));
  }
  [[gnu::target("avx512f")]] static void Load(Floats<16>& v, const uint8_t* codes) {
    __m128i bytes;
    LoadLanes(bytes, codes);
    v = _mm512_maskz_cvtepi32_ps(kAll, _mm512_maskz_cvtepu8_epi32(kAll, bytes));
  }
  [[gnu::target("avx512f,avx512bw")]] static void Store(const Floats<16> (&v)[4], uint8_t* codes) {
    const __m512i first = _mm512_packs_epi32(_mm512_maskz_cvtps_epi32(kAll, v[0]),
                                             _mm512_maskz_cvtps_epi32(kAll, v[1]));
    const __m512i second = _mm512_packs_epi32(_mm512_maskz_cvtps_epi32(kAll, v[2]),
                                              _mm512_maskz_cvtps_epi32(kAll, v[3]));
    const __m512i order = _mm512_setr_epi32(0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15);
    StoreLanes(_mm512_maskz_permutexvar_epi32(kAll, order, _mm512_packus_epi16(first, second)),
               codes);
  }
};

/// Takes four vectors of outputs, from `first` on, through the steps. The sums are int32, or with
/// kOfReals floats. The results go to the block's codes, or else back into the sums as floats.
template <typename Isa, bool kOfReals, bool kToCodes>
void RunSteps(const SumsBlock block, const Requantization steps, int first) {
  constexpr int kLanes = Isa::kLanes, kWidth = 4 * kLanes;
  const int count = std::min(block.outputs - first, kWidth);
  Floats<kLanes> factors[4], offsets[4], v[4];
  Unroll<4>([&](auto i) {
    LoadLanes(factors[i], block.terms.factors + first + i * kLanes);
    LoadLanes(offsets[i], block.terms.offsets + first + i * kLanes);
  });
  uint8_t part[kWidth] = {};
  for (int pixel = 0; pixel < block.pixels; ++pixel) {
    int32_t* sums = block.sums + pixel * kChunkOutputs + first;
    const int64_t at = pixel * block.pitch + first;
    Unroll<4>([&](auto i) {
      if constexpr (kOfReals) {
        LoadLanes(v[i], sums + i * kLanes);
        v[i] = v[i] * steps.output_factor + steps.output_shift;
      } else {
        Ints<kLanes> sum;
        LoadLanes(sum, sums + i * kLanes);
        v[i] = __builtin_convertvector(sum, Floats<kLanes>) * factors[i] + offsets[i];
      }
    });
    if (!kOfReals && steps.rounds) {
      Unroll<4>([&](auto i) {
        Isa::Round(v[i]);
        Isa::Clamp(v[i], steps.inner_low, steps.inner_high);
        v[i] = v[i] * steps.inner_factor + steps.shift;
      });
    }
    if (kOfReals == steps.adds_last && block.addend != nullptr) {
      const uint8_t* addend = block.addend + at;
      if (count < kWidth) addend = static_cast<uint8_t*>(std::memcpy(part, addend, count));
      Unroll<4>([&](auto i) {
        Floats<kLanes> codes;
        Isa::Load(codes, addend + i * kLanes);
        v[i] += codes * steps.addend_factor;
      });
    }
    Unroll<4>([&](auto i) {
      if constexpr (kToCodes || !kOfReals)
        Isa::Clamp(v[i], kOfReals ? 0 : steps.low, kOfReals ? Grid::kLastCode : steps.high);
      if constexpr (!kToCodes) StoreLanes(v[i], sums + i * kLanes);
    });
    if constexpr (kToCodes) {
      uint8_t* codes = static_cast<uint8_t*>(block.result) + at;
      Isa::Store(v, count < kWidth ? part : codes);
      if (count < kWidth) std::memcpy(codes, part, count);
    }
  }
}

template <bool kOfReals, bool kToCodes>
void RunSteps(const SumsBlock& block, const Requantization& steps) {
  constexpr int kHalf = kChunkOutputs / 2;
  if (block.outputs > kHalf && VectorLanes() == Avx512Codes::kLanes) {
    return RunAvx512(
        [&](int64_t, int64_t) { RunSteps<Avx512Codes, kOfReals, kToCodes>(block, steps, 0); }, 0,
        0);
  }
  const auto half = [&](int64_t first, int64_t) {
    RunSteps<Avx2Codes, kOfReals, kToCodes>(block, steps, static_cast<int>(first));
  };
  for (int first = 0; first < block.outputs; first += kHalf) RunAvx2(half, first, 0);
}

}  // namespace

Requantizer::Requantizer(const Int8Convolution& op) : op_(op), steps_(op) {
  if (!op.activation) return;
  const Extent all{1, 1, int64_t{kMostPixels} * kChunkOutputs};
  const auto over_all = [&](const Expr& leaf) {
    return leaf.primitive() == Primitive::kOperand ? std::optional(Expr({0, all})) : std::nullopt;
  };
  const TensorDesc floats{{all.pixels}, DType::kF32};
  activation_.emplace(Region::Of(all, {{Substitute({*op.activation}, over_all)[0], all}}).first,
                      Signature{{floats}, {floats}}, Indexer{1, 1, all.pixels, 1, 1});
}

void Requantizer::SetTerms(const int32_t* code_sums, const float* scales, const float* bias,
                           int outputs, ChunkTerms& terms) const {
  const int zero_point = op_.input.zero_point;
  terms = {};
  for (int i = 0; i < outputs; ++i) {
    terms.starts[i] = -zero_point * code_sums[i];
    terms.factors[i] = steps_.Factor(scales[i]);
    terms.offsets[i] = steps_.Offset(bias != nullptr ? bias[i] : 0);
  }
}

std::unique_ptr<RegionInterpreter> Requantizer::NewActivation(void* const* sums) const {
  if (!activation_) return nullptr;
  return std::make_unique<RegionInterpreter>(*activation_, std::span(sums, 1), std::span(sums, 1));
}

void Requantizer::Finish(const SumsBlock& block, RegionInterpreter* activation) const {
  if (op_.output && activation == nullptr) return RunSteps<false, true>(block, steps_);
  RunSteps<false, false>(block, steps_);
  if (activation != nullptr)
    activation->Run(0, 0, 0, int64_t{block.pixels} * kChunkOutputs, nullptr);
  if (op_.output) return RunSteps<true, true>(block, steps_);
  if (op_.adds_last) RunSteps<true, false>(block, steps_);
  for (int pixel = 0; pixel < block.pixels; ++pixel) {
    std::memcpy(static_cast<float*>(block.result) + pixel * block.pitch,
                block.sums + pixel * kChunkOutputs, block.outputs * sizeof(float));
  }
}

}  // namespace caffe::core::cpu
