#include "caffe/backend/cpu/convolution/panel_product.hpp"

#include <algorithm>
#include <array>

#ifdef __x86_64__
#include <immintrin.h>
#endif

#include "caffe/backend/cpu/loops/parallel.hpp"
#include "caffe/backend/cpu/loops/prefetch.hpp"
#include "caffe/backend/cpu/loops/vectors.hpp"
#include "caffe/base/host_device.hpp"

namespace caffe::core::cpu {
namespace {

constexpr int kTallestTile = 6;
constexpr int kRun = PanelProduct::kRun;
constexpr int FetchesInRun(int lanes) { return lanes == 16 ? 4 : 3; }

// A tile's sums, a row of b and one element of a fill AVX2's 16 registers, or most of AVX-512's 32.
constexpr int TileHeight(int lanes, int vectors) {
  if (lanes == 16) return kTallestTile;
  return vectors == 4 ? 0 : std::min(12 / vectors, kTallestTile);
}

#ifdef __x86_64__
// Left to itself, GCC moves the sums from register to register, and then spills one.
[[gnu::target("avx2,fma")]] inline void AddProduct(Floats<8>& sum, const Floats<8>& factor,
                                                   float element) {
  auto in_register = sum;
  const auto loaded = factor;
  __asm__ volatile("vfmadd231ps %2, %1, %0"
                   : "+x"(in_register)
                   : "x"(loaded), "x"(_mm256_set1_ps(element)));
  sum = in_register;
}
[[gnu::target("avx512f")]] inline void AddProduct(Floats<16>& sum, const Floats<16>& factor,
                                                  float element) {
  auto in_register = sum;
  const auto loaded = factor;
  __asm__ volatile("vfmadd231ps %2, %1, %0"
                   : "+v"(in_register)
                   : "v"(loaded), "v"(_mm512_set1_ps(element)));
  sum = in_register;
}
#endif

// Tiles of one height, from `first_row` on.
struct TileRun {
  const PanelProduct& product;
  int first_row, tiles;
  const char* upcoming;
  /// Between the fetches of one run of the depth, and between runs.
  size_t fetch_gap, fetch_stride;
};

template <int kLanes, int kRows, int kVectors>
void FinishTile(const PanelProduct& p, int first_row, Floats<kLanes> (&sums)[kRows][kVectors]) {
  const int64_t row_stride = p.c_row_stride;
  const int64_t vector_stride = p.c_vector_stride;
  const auto each = [&](const auto& visit) {
    Unroll<kVectors>([&](auto v) {
      Unroll<kRows>([&](auto r) { visit(sums[r][v], r * row_stride + v * vector_stride); });
    });
  };
  if (p.addend != nullptr) {
    const float* addend = p.addend + first_row * row_stride;
    each([&](auto& sum, int64_t at) {
      Floats<kLanes> value;
      LoadLanes(value, addend + at);
      sum += value;
    });
  }
  if (p.relu) each([](auto& sum, int64_t) { RectifyLanes(sum); });
  float* c = p.c + first_row * row_stride;
  each([&](auto& sum, int64_t at) { StoreLanes(sum, c + at); });
}

template <int kLanes, int kRows, int kVectors>
void FetchTile(const PanelProduct& p, int first_row) {
  constexpr int kRowsInLine = 16 / kLanes;
  Unroll<kVectors>([&](auto v) {
    Unroll<CeilDiv(kRows, kRowsInLine)>([&](auto line) {
      const int64_t at = (first_row + line * kRowsInLine) * p.c_row_stride + v * p.c_vector_stride;
      PrefetchToWrite(p.c + at);
      if (p.addend != nullptr) PrefetchToRead(p.addend + at);
    });
  });
}

template <int kLanes, int kRows, int kVectors, bool kBlocked>
void MultiplyTile(TileRun& run) {
  const PanelProduct& p = run.product;
  Floats<kLanes> sums[kRows][kVectors];
  const float* rows[kRows];
  Unroll<kVectors>([&](auto v) {
    Floats<kLanes> start = {};
    if (p.bias != nullptr) LoadLanes(start, p.bias + v * kLanes);
    Unroll<kRows>([&](auto r) { sums[r][v] = start; });
  });
  Unroll<kRows>([&](auto r) {
    rows[r] = p.a + (kBlocked ? run.first_row * kLanes : p.row_offsets[run.first_row + r]);
  });

  if (p.cold) FetchTile<kLanes, kRows, kVectors>(p, run.first_row + 2 * kRows);

  const float* b = p.b;
  const int64_t vector_stride = p.b_vector_stride;
  const int32_t* offset = p.depth_offsets;
  const float* block = nullptr;
  const auto step = [&](int k) {
    Floats<kLanes> factors[kVectors];
    Unroll<kVectors>([&](auto v) { LoadLanes(factors[v], b + v * vector_stride + k * kLanes); });
    const int64_t at = kBlocked ? k : offset[k];
    Unroll<kRows>([&](auto r) {
      const float element = kBlocked ? block[r * kLanes + at] : rows[r][at];
      Unroll<kVectors>([&](auto v) { AddProduct(sums[r][v], factors[v], element); });
    });
  };
  const int32_t* const end = offset + p.depth;
  const char* upcoming = run.upcoming;
  const size_t gap = run.fetch_gap, stride = run.fetch_stride;
  const bool cold_a = kBlocked && p.cold_a;
  for (const int32_t* last = offset + p.depth / kRun * kRun; offset != last; offset += kRun) {
    block = rows[0] + *offset;
    if constexpr (kBlocked) __asm__("" : "+r"(block));  // One pointer, not one for each row.
    if (cold_a) {
      Unroll<CeilDiv(kRows * kLanes, 16)>(
          [&](auto line) { __builtin_prefetch(block + kRows * kLanes + line * 16); });
    }
    Unroll<kRun>(step);
    b += kRun * kLanes;
    Unroll<FetchesInRun(kLanes)>([&](auto i) { PrefetchToRead(upcoming + i * gap); });
    upcoming += stride;
  }
  for (; offset != end; ++offset, b += kLanes) {
    block = rows[0] + *offset;
    step(0);
  }
  run.upcoming = upcoming;
  FinishTile<kLanes>(p, run.first_row, sums);
}

using TileKernel = void (*)(TileRun&);
using TileKernels = std::array<std::array<TileKernel, kTallestTile>, kWidestPanel>;

template <int kLanes, int kRows, int kVectors, bool kBlocked>
void MultiplyTiles([[maybe_unused]] TileRun& run) {
#ifdef __x86_64__
  const auto body = [&](int64_t, int64_t tiles) {
    for (; tiles > 0; --tiles, run.first_row += kRows)
      MultiplyTile<kLanes, kRows, kVectors, kBlocked>(run);
  };
  if constexpr (kLanes == 16) {
    RunAvx512(body, 0, run.tiles);
  } else {
    RunAvx2(body, 0, run.tiles);
  }
#endif
}

template <int kLanes, bool kBlocked>
TileKernels ListTileKernels() {
  TileKernels kernels = {};
  Unroll<kWidestPanel>([&](auto v) {
    Unroll<TileHeight(kLanes, v + 1)>([&](auto r) {
      kernels[v][r] = MultiplyTiles<kLanes, r + 1, decltype(v)::value + 1, kBlocked>;
    });
  });
  return kernels;
}

}  // namespace

void Multiply(const PanelProduct& product) {
  constexpr size_t kCacheLine = 64;
  static const int lanes = VectorLanes();
  static const std::array families =
      lanes == 16 ? std::array{ListTileKernels<16, false>(), ListTileKernels<16, true>()}
                  : std::array{ListTileKernels<8, false>(), ListTileKernels<8, true>()};
  const TileKernels& kernels = families[product.row_offsets == nullptr ? 1 : 0];

  // Heights differ by one at most, since a last tile of a row or two would leave units idle.
  const auto tiles = static_cast<int>(CeilDiv(product.rows, TileHeight(lanes, product.vectors)));
  const auto height = static_cast<int>(CeilDiv(product.rows, tiles));
  const int tall_tiles = product.rows - tiles * (height - 1);
  const size_t in_row = product.upcoming_gap != 0 ? 1 : FetchesInRun(lanes);
  const size_t fetches = in_row * tiles * (product.depth / kRun) + 1;
  const size_t step = std::min<size_t>(CeilDiv(product.upcoming_bytes, fetches), kCacheLine);
  const void* upcoming = product.upcoming != nullptr ? product.upcoming : product.b;
  TileRun run = {product,
                 0,
                 tall_tiles,
                 static_cast<const char*>(upcoming),
                 product.upcoming_gap != 0 ? product.upcoming_gap : step,
                 in_row * step};
  kernels[product.vectors - 1][height - 1](run);
  run.tiles = tiles - tall_tiles;
  if (run.tiles > 0) kernels[product.vectors - 1][height - 2](run);
}

int PanelWidth(int remaining) {
  // A panel of one vector loads more than it multiplies, so none is left over.
  const int usual = VectorLanes() == 16 ? 4 : 2;
  if (remaining == usual + 1) return 3;
  return std::min(remaining, usual);
}

}  // namespace caffe::core::cpu
