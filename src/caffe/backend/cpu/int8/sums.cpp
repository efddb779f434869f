#include "caffe/backend/cpu/int8/sums.hpp"

#include <immintrin.h>

#include <array>

#include "caffe/backend/cpu/loops/parallel.hpp"
#include "caffe/backend/cpu/loops/prefetch.hpp"
#include "caffe/backend/cpu/loops/vectors.hpp"

namespace caffe::core::cpu {
namespace {

using enum WordProducts;

constexpr int kMostTilePixels = 6, kMostVectors = 4;

// NOLINTBEGIN(bugprone-macro-parentheses)
// In assembly, so that the sums stay in their registers, and VNNI needs no further target.
#define CAFFE_ADD_WORDS(isa, lanes, place)                                                 \
  template <WordProducts kProducts>                                                        \
  [[gnu::target(isa)]] inline void AddWords(Ints<lanes>& sum, const Ints<lanes>& of_image, \
                                            const Ints<lanes>& of_filter) {                \
    Ints<lanes> total = sum, pairs;                                                        \
    const Ints<lanes> a = of_image, b = of_filter, ones = Ints<lanes>{} + 0x10001;         \
    if constexpr (kProducts == kVnni) {                                                    \
      __asm__ volatile("vpdpbusd %2, %1, %0" : "+" place(total) : place(a), place "m"(b)); \
    } else if constexpr (kProducts == kPairs) {                                            \
      __asm__ volatile("vpmaddubsw %3, %2, %1; vpmaddwd %4, %1, %1; vpaddd %1, %0, %0"     \
                       : "+" place(total), "=&" place(pairs)                               \
                       : place(a), place "m"(b), place(ones));                             \
    } else {                                                                               \
      __asm__ volatile("vpmaddwd %3, %2, %1; vpaddd %1, %0, %0"                            \
                       : "+" place(total), "=&" place(pairs)                               \
                       : place(a), place "m"(b));                                          \
    }                                                                                      \
    sum = total;                                                                           \
  }
// NOLINTEND(bugprone-macro-parentheses)
CAFFE_ADD_WORDS("avx2", 8, "x")
CAFFE_ADD_WORDS("avx512f", 16, "v")
#undef CAFFE_ADD_WORDS

[[gnu::target("avx2")]] inline void Spread(Ints<8>& words, int32_t word) {
  words = reinterpret_cast<Ints<8>>(_mm256_set1_epi32(word));
}
[[gnu::target("avx512f")]] inline void Spread(Ints<16>& words, int32_t word) {
  words = reinterpret_cast<Ints<16>>(_mm512_set1_epi32(word));
}

/// Tiles of one height, from `pixel` on.
struct PanelTiles {
  Int8Sums& job;
  const std::byte *image, *weights;
  int place, runs, words, pixel, tiles;
};

template <int kLanes, WordProducts kProducts, int kPixels, int kVectors>
void SumTile(const PanelTiles& at) {
  Int8Sums& job = at.job;
  Ints<kLanes> sums[kPixels][kVectors];
  const std::byte* windows[kPixels];
  Unroll<kPixels>([&](auto p) {
    windows[p] = at.image + job.pixel_offsets[at.pixel + p];
    Unroll<kVectors>([&](auto v) { LoadLanes(sums[p][v], job.starts + at.place + v * kLanes); });
  });
  const std::byte *weights = at.weights, *upcoming = job.upcoming;
  const size_t step = job.upcoming_step;
  for (int run = 0; run < at.runs; ++run) {
    int64_t offset = job.run_offsets[run];
    const int64_t end = offset + int64_t{4} * at.words;
    do {
      Ints<kLanes> filters[kVectors];
      Unroll<kVectors>([&](auto v) { LoadLanes(filters[v], weights + v * sizeof(filters[0])); });
      Unroll<kPixels>([&](auto p) {
        int32_t word = 0;
        LoadLanes(word, windows[p] + offset);
        Ints<kLanes> words;
        Spread(words, word);
        Unroll<kVectors>([&](auto v) { AddWords<kProducts>(sums[p][v], words, filters[v]); });
      });
      PrefetchToRead(upcoming);
      upcoming += step;
      weights += sizeof(filters);
    } while ((offset += 4) != end);
  }
  job.upcoming = upcoming;
  int32_t* to = job.sums + at.pixel * kChunkOutputs + at.place;
  Unroll<kPixels>([&](auto p) {
    Unroll<kVectors>([&](auto v) { StoreLanes(sums[p][v], to + p * kChunkOutputs + v * kLanes); });
  });
}

template <int kLanes, WordProducts kProducts, int kPixels, int kVectors>
void SumTiles(PanelTiles& at) {
  const auto body = [&](int64_t, int64_t) {
    for (; at.tiles > 0; --at.tiles, at.pixel += kPixels)
      SumTile<kLanes, kProducts, kPixels, kVectors>(at);
  };
  if constexpr (kLanes == 16) {
    RunAvx512(body, 0, 0);
  } else {
    RunAvx2(body, 0, 0);
  }
}

/// By the vectors and the pixels of a tile, less one.
using SumKernels = std::array<std::array<void (*)(PanelTiles&), kMostTilePixels>, kMostVectors>;

template <int kLanes, WordProducts kProducts>
SumKernels ListSumKernels() {
  SumKernels kernels = {};
  Unroll<kLanes / 4>([&](auto v) {
    Unroll<Int8Filters::TilePixels(kProducts, kLanes)>([&](auto p) {
      kernels[v][p] = SumTiles<kLanes, kProducts, p + 1, decltype(v)::value + 1>;
    });
  });
  return kernels;
}

/// Adds a word of taps for each of 32 channels, whose bytes are interleaved to make those words.
template <WordProducts kProducts>
[[gnu::target("avx2")]] inline void AddTaps(Ints<8> (&sums)[4], const std::byte* window,
                                            const int32_t* offsets, const std::byte* weights) {
  __m256i taps[kProducts == kVnni ? 4 : 2];
  for (size_t i = 0; i < std::size(taps); ++i) LoadLanes(taps[i], window + offsets[i]);
  const __m256i low = _mm256_unpacklo_epi8(taps[0], taps[1]);
  const __m256i high = _mm256_unpackhi_epi8(taps[0], taps[1]);
  __m256i words[4];
  if constexpr (kProducts == kVnni) {
    const __m256i next_low = _mm256_unpacklo_epi8(taps[2], taps[3]);
    const __m256i next_high = _mm256_unpackhi_epi8(taps[2], taps[3]);
    words[0] = _mm256_unpacklo_epi16(low, next_low);
    words[1] = _mm256_unpackhi_epi16(low, next_low);
    words[2] = _mm256_unpacklo_epi16(high, next_high);
    words[3] = _mm256_unpackhi_epi16(high, next_high);
  } else {
    const __m256i zero = _mm256_setzero_si256();
    words[0] = _mm256_unpacklo_epi8(low, zero);
    words[1] = _mm256_unpackhi_epi8(low, zero);
    words[2] = _mm256_unpacklo_epi8(high, zero);
    words[3] = _mm256_unpackhi_epi8(high, zero);
  }
  Unroll<4>([&](auto v) {
    Ints<8> of_image, of_filter;
    LoadLanes(of_image, &words[v]);
    LoadLanes(of_filter, weights + v * sizeof(of_filter));
    AddWords<kProducts>(sums[v], of_image, of_filter);
  });
}

/// For kHalves times 32 channels. The offsets of the taps fill whole words.
template <WordProducts kProducts, int kHalves>
void SumDepthwise(const Int8Sums& job, const std::byte* image, const std::byte* weights, int taps) {
  constexpr int kWord = kProducts == kVnni ? 4 : 2;
  const auto body = [&, job](int64_t, int64_t) {
    int32_t starts[kHalves * 32];
    for (int i = 0; i < kHalves * 32; ++i) starts[i] = job.starts[Int8Filters::DepthwiseOutput(i)];
    for (int pixel = 0; pixel < job.pixels; ++pixel) {
      Ints<8> sums[kHalves][4];
      Unroll<kHalves * 4>([&](auto i) { LoadLanes(sums[i / 4][i % 4], starts + i * 8); });
      const std::byte *window = image + job.pixel_offsets[pixel], *words = weights;
      for (int tap = 0; tap < taps; tap += kWord, words += kChunkOutputs * sizeof(int32_t)) {
        Unroll<kHalves>([&](auto half) {
          AddTaps<kProducts>(sums[half], window + half * 32, job.run_offsets + tap,
                             words + half * sizeof(sums[0]));
        });
      }
      Unroll<kHalves * 2>([&](auto i) {
        const Ints<8>&a = sums[i / 2][i % 2 * 2], &b = sums[i / 2][i % 2 * 2 + 1];
        int32_t* to = job.sums + pixel * kChunkOutputs + i / 2 * 32 + i % 2 * 8;
        StoreLanes(__builtin_shufflevector(a, b, 0, 1, 2, 3, 8, 9, 10, 11), to);
        StoreLanes(__builtin_shufflevector(a, b, 4, 5, 6, 7, 12, 13, 14, 15), to + 16);
      });
    }
  };
  RunAvx2(body, 0, 0);
}

}  // namespace

size_t Int8Sums::UpcomingStep(const Int8Filters& layout, int pixels) {
  constexpr int64_t kCacheLine = 64;
  if (layout.depthwise) return 0;
  const int64_t read = int64_t{4} * layout.lanes * layout.chunks[0].panels[0].vectors;
  return std::min(CeilDiv(read, CeilDiv(pixels, layout.tile_pixels)), kCacheLine);
}

void Int8Sums::Sum(const Int8Filters& layout, int chunk) {
  const int first = chunk * kChunkOutputs;
  if (layout.depthwise) {
    const bool whole = layout.outputs - first > kChunkOutputs / 2;
    const auto sum = layout.products == kVnni
                         ? (whole ? SumDepthwise<kVnni, 2> : SumDepthwise<kVnni, 1>)
                         : (whole ? SumDepthwise<kWidened, 2> : SumDepthwise<kWidened, 1>);
    const size_t weights = layout.chunks[chunk].offset + kChunkOutputs * sizeof(int32_t);
    return sum(*this, image + first, filters + weights, layout.taps);
  }
  static const std::array kAll =
      layout.lanes == 16
          ? std::array{ListSumKernels<16, kVnni>(), ListSumKernels<16, kPairs>(),
                       ListSumKernels<16, kWidened>()}
          : std::array{SumKernels{}, ListSumKernels<8, kPairs>(), ListSumKernels<8, kWidened>()};
  const SumKernels& kernels = kAll[static_cast<int>(layout.products)];
  // Heights differ by one at most, since a last tile of a pixel or two would leave units idle.
  const auto tiles = static_cast<int>(CeilDiv(pixels, layout.tile_pixels));
  const auto height = static_cast<int>(CeilDiv(pixels, tiles));
  const int tall_tiles = pixels - tiles * (height - 1);
  for (const Int8Filters::Panel& panel : layout.chunks[chunk].panels) {
    PanelTiles at{.job = *this,
                  .image = image + panel.first_input * (4 / layout.word),
                  .weights = filters + panel.offset,
                  .place = panel.first_output - first,
                  .runs = layout.taps / layout.run_taps,
                  .words = panel.words,
                  .pixel = 0,
                  .tiles = tall_tiles};
    kernels[panel.vectors - 1][height - 1](at);
    at.tiles = tiles - tall_tiles;
    if (at.tiles > 0) kernels[panel.vectors - 1][height - 2](at);
  }
}

}  // namespace caffe::core::cpu
