// Pools over regions of interest on the CPU. Each finds a region's cells once for all channels.
#include <algorithm>

#include "caffe/backend/cpu/loops/layouts.hpp"
#include "caffe/backend/cpu/loops/parallel.hpp"
#include "caffe/detection/kernels/roi_grids.hpp"

namespace caffe::core::cpu {
namespace {

/// The spans of one region's rows and columns of cells.
struct RoiCells {
  template <typename OpT>
  void Find(const RoiGrids<OpT, float>& grids, int64_t region) {
    rows.resize(grids.rows);
    columns.resize(grids.columns);
    for (int row = 0; row < grids.rows; ++row)
      rows[row] = grids.Rows(region, int64_t{row} * grids.columns);
    for (int column = 0; column < grids.columns; ++column)
      columns[column] = grids.Columns(region, column);
  }

  /// Calls `visit(cell, its rows, its columns)` for those that are not empty.
  template <typename Visit>
  void ForEach(const Visit& visit) const {
    for (int64_t cell = 0; const PixelSpan down : rows) {
      for (const PixelSpan across : columns) {
        if (down.size() > 0 && across.size() > 0) visit(cell, down, across);
        ++cell;
      }
    }
  }

  std::vector<PixelSpan> rows, columns;
};

constexpr int64_t kRoiChannels = 64;  // Their maxima stay in the first cache.

/// Of `count` channels, which lie side by side in each pixel of `image`.
template <bool kWithArgmax>
void PoolRoiChannels(const RoiGrids<RoiMaxPool, float>& grids, const RoiCells& cells,
                     const float* image, int64_t count, float* y, int* argmax) {
  cells.ForEach([&](int64_t cell, PixelSpan down, PixelSpan across) {
    float best[kRoiChannels];
    int winners[kRoiChannels];
    const int first = down.begin * grids.width + across.begin;
    std::copy_n(image + first * grids.channels, count, best);
    if (kWithArgmax) std::fill_n(winners, count, first);
    for (int row = first; row < first + down.size() * grids.width; row += grids.width) {
      for (int at = row; at < row + across.size(); ++at) {
        const float* pixel = image + at * grids.channels;
#pragma omp simd
        for (int64_t c = 0; c < count; ++c) {
          if (kWithArgmax) winners[c] = pixel[c] > best[c] ? at : winners[c];
          best[c] = pixel[c] > best[c] ? pixel[c] : best[c];
        }
      }
    }
    for (int64_t c = 0; c < count; ++c) {
      y[c * grids.cells() + cell] = best[c];
      if (kWithArgmax) argmax[c * grids.cells() + cell] = winners[c];
    }
  });
}

Kernel MakeRoiMaxPool(const RoiMaxPool& op, const Target&, const Signature& signature) {
  const auto run = [op, from = signature.in[0].shape,
                    to = signature.out[0].shape](const Launch& launch) {
    const RoiGrids<RoiMaxPool, float> grids(op, from, to, launch);
    const int64_t pieces = CeilDiv(grids.channels, kRoiChannels);
    ParallelFor(grids.count * pieces, to.count(), [&](int64_t begin, int64_t end) {
      RoiCells cells;
      for (int64_t task = begin; task < end; ++task) {
        const int64_t region = task / pieces, first = task % pieces * kRoiChannels;
        const int64_t count = std::min(kRoiChannels, grids.channels - first);
        const int64_t start = (region * grids.channels + first) * grids.cells();
        float* y = launch.out<float>(RoiMaxPool::kY) + start;
        int* argmax = launch.out<int>(RoiMaxPool::kArgmax);
        std::fill_n(y, count * grids.cells(), 0.0F);
        if (argmax != nullptr) std::fill_n(argmax + start, count * grids.cells(), -1);
        const int image = grids.Image(region);
        if (image < 0) continue;
        if (task == begin || first == 0) cells.Find(grids, region);
        const float* x = launch.in<float>(RoiMaxPool::kX) + grids.Plane(image, 0) + first;
        argmax != nullptr ? PoolRoiChannels<true>(grids, cells, x, count, y, argmax + start)
                          : PoolRoiChannels<false>(grids, cells, x, count, y, nullptr);
      }
    });
  };
  return {run, 0, IsaName()};
}

/// Calls `visit(result, first pixel, rows, columns)` for each cell that is not empty. A thread
/// takes whole outputs, and their regions in order, so no two threads meet in one plane of x.
template <typename Visit>
void ForEachScoreCell(const RoiGrids<PsRoiPool, float>& grids, const Visit& visit) {
  const int64_t outputs = grids.channels / grids.cells();
  ParallelFor(outputs, 16 * grids.count * grids.channels, [&](int64_t begin, int64_t end) {
    RoiCells cells;
    for (int64_t region = 0; region < grids.count; ++region) {
      const int image = grids.Image(region);
      if (image < 0) continue;
      cells.Find(grids, region);
      cells.ForEach([&](int64_t cell, PixelSpan down, PixelSpan across) {
        const int64_t corner = int64_t{down.begin} * grids.width + across.begin;
        for (int64_t output = begin; output < end; ++output) {
          const int64_t channel = output * grids.cells() + cell;
          visit(region * grids.channels + channel, grids.Plane(image, channel) + corner,
                down.size(), across.size());
        }
      });
    }
  });
}

Kernel MakePsRoiPool(const PsRoiPool& op, const Target&, const Signature& signature) {
  const auto run = [op, from = signature.in[0].shape,
                    to = signature.out[0].shape](const Launch& launch) {
    const RoiGrids<PsRoiPool, float> grids(op, from, to, launch);
    const auto* x = launch.in<float>(PsRoiPool::kX);
    auto* y = launch.out<float>();
    std::fill_n(y, to.count(), 0.0F);
    ForEachScoreCell(grids, [&](int64_t result, int64_t first, int rows, int columns) {
      double sum = 0;
      for (int64_t row = 0; row < rows; ++row) {
        for (int at = 0; at < columns; ++at) sum += x[first + row * grids.width + at];
      }
      y[result] = static_cast<float>(sum / (rows * columns));
    });
  };
  return {run, 0, IsaName()};
}

Kernel MakePsRoiPoolGrad(const Grad<PsRoiPool>& grad, const Target&, const Signature& signature) {
  const auto run = [op = grad.forward, from = signature.out[0].shape,
                    to = signature.in[0].shape](const Launch& launch) {
    const RoiGrids<PsRoiPool, float> grids(op, from, to, launch);
    const auto* dy = launch.in<float>(0);
    auto* dx = launch.out<float>();
    std::fill_n(dx, from.count(), 0.0F);
    ForEachScoreCell(grids, [&](int64_t result, int64_t first, int rows, int columns) {
      const float share = dy[result] / static_cast<float>(rows * columns);
      for (int64_t row = 0; row < rows; ++row) {
        for (int at = 0; at < columns; ++at) dx[first + row * grids.width + at] += share;
      }
    });
  };
  return {run, 0, IsaName()};
}

bool ChooseChannelsLastImage(const RoiMaxPool&, const Target&, Signature& signature) {
  SetBlock(signature, 1);
  const auto channels = static_cast<int>(signature.in[RoiMaxPool::kX].shape.channels());
  SetBlock(signature.in, {RoiMaxPool::kX}, channels);
  return signature.in[RoiMaxPool::kX].shape.count() > 0;
}

constexpr auto kChoosePlainScoreMaps = [](const auto&, const Target&, Signature& signature) {
  SetBlock(signature, 1);
  return true;
};

const bool kRoiPoolsProvided =
    Provide<RoiMaxPool>(Backend::kCpu, ChooseChannelsLastImage, MakeRoiMaxPool) &&
    Provide<PsRoiPool>(Backend::kCpu, kChoosePlainScoreMaps, MakePsRoiPool) &&
    Provide<Grad<PsRoiPool>>(Backend::kCpu, kChoosePlainScoreMaps, MakePsRoiPoolGrad);

}  // namespace
}  // namespace caffe::core::cpu
