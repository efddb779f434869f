#include "caffe/backend/cpu/int8/saturation.hpp"

#include <immintrin.h>

#include <algorithm>
#include <bit>
#include <span>

#include "caffe/backend/cpu/loops/vectors.hpp"

namespace caffe::core::cpu {

[[gnu::target("avx2")]] void LargeWords::Find(const Int8Sums& band, const Int8Filters& layout) {
  constexpr int kLargestSafeSum = 256, kPieceWords = kPieceCodes / 4;
  const int words = layout.chunks[0].panels[0].words, runs = layout.taps / layout.run_taps;
  const __m256i ones = _mm256_set1_epi8(1), limit = _mm256_set1_epi16(kLargestSafeSum);
  words_.clear();
  for (int pixel = 0; pixel < band.pixels; ++pixel) {
    for (int run = 0; run < runs; ++run) {
      const std::byte* codes = band.image + band.pixel_offsets[pixel] + band.run_offsets[run];
      for (int first = 0; first < words; first += kPieceWords, codes += kPieceCodes) {
        __m256i piece;
        LoadLanes(piece, codes);
        uint32_t bits =
            _mm256_movemask_epi8(_mm256_cmpgt_epi16(_mm256_maddubs_epi16(piece, ones), limit));
        // The bit of each word's first byte then stands for both of its pairs.
        for (bits = (bits | bits >> 2) & 0x11111111U; bits != 0; bits &= bits - 1) {
          const int byte = std::countr_zero(bits), word = first + byte / 4;
          if (word >= words) break;
          LoadLanes(words_.emplace_back(Word{pixel, run * words + word}).codes, codes + byte);
        }
      }
    }
  }
}

[[gnu::target("avx2")]] void LargeWords::Correct(const Int8Sums& block, int first_pixel,
                                                 const Int8Filters& layout, int chunk) const {
  const __m256i ones = _mm256_set1_epi16(1);
  const std::span words(
      std::ranges::lower_bound(words_, first_pixel, {}, &Word::pixel),
      std::ranges::lower_bound(words_, first_pixel + block.pixels, {}, &Word::pixel));
  for (const Int8Filters::Panel& panel : layout.chunks[chunk].panels) {
    const int64_t width = int64_t{panel.vectors} * layout.lanes;
    const auto* filters = reinterpret_cast<const int32_t*>(block.filters + panel.offset);
    int32_t* const first = block.sums + panel.first_output % kChunkOutputs;
    for (const Word word : words) {
      const __m256i even = _mm256_set1_epi32(word.codes & 0x00FF00FF);
      const __m256i odd = _mm256_set1_epi32(word.codes & ~0x00FF00FF);
      int32_t* sums = first + int64_t{word.pixel - first_pixel} * kChunkOutputs;
      for (int i = 0; i < width; i += 8) {
        __m256i weights, total;
        LoadLanes(weights, filters + word.index * width + i);
        LoadLanes(total, sums + i);
        const __m256i a = _mm256_maddubs_epi16(even, weights),
                      b = _mm256_maddubs_epi16(odd, weights);
        // The loss fits 16 bits, so it does no harm that the first sum wraps.
        const __m256i lost = _mm256_sub_epi16(_mm256_add_epi16(a, b), _mm256_adds_epi16(a, b));
        StoreLanes(_mm256_add_epi32(total, _mm256_madd_epi16(lost, ones)), sums + i);
      }
    }
  }
}

}  // namespace caffe::core::cpu
