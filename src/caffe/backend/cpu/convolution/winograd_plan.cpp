#include "caffe/backend/cpu/convolution/winograd_plan.hpp"

#include "caffe/backend/cpu/convolution/panel_product.hpp"
#include "caffe/backend/cpu/convolution/winograd_transforms.hpp"
#include "caffe/backend/cpu/loops/parallel.hpp"

namespace caffe::core::cpu {

// A panel's weights for this many channels stay in the L2 cache.
constexpr int kWidestSlab = 64;

WinogradPlan::WinogradPlan(const ConvProblem& problem)
    : direction(problem.direction),
      relu(problem.relu),
      lanes(VectorLanes()),
      kernel(static_cast<int>(problem.geometry.kernel[0])),
      top_pad(static_cast<int>(problem.geometry.pad[0])),
      left_pad(static_cast<int>(problem.geometry.pad[1])),
      x(problem.x),
      y(problem.y),
      source_channels((direction == Direction::kData ? y : x).channels),
      target_vectors(
          static_cast<int>(CeilDiv((direction == Direction::kData ? x : y).channels, lanes))),
      tile(kPoints + 1 - kernel),
      tiles_across(static_cast<int>(CeilDiv(y.width, tile))),
      image_tiles(tiles_across * static_cast<int>(CeilDiv(y.height, tile))),
      slab(static_cast<int>(
          RoundUp(CeilDiv(source_channels, CeilDiv(source_channels, kWidestSlab)), lanes))),
      grid(CheapestGrid(problem.threads(), units(), target_vectors,
                        [this](TaskGrid tasks) { return Cycles(tasks); })),
      chunk_tiles(ChunkTiles(grid)),
      sums(problem.weights, direction == Direction::kWeights ? grid : TaskGrid()) {
  const auto add = [&](int64_t floats, int64_t copies) {
    // An odd number of cache lines, so that a transform's 36 vectors fall into different sets.
    const int64_t stride = (CeilDiv(floats, 16) | 1) * 16;
    return Spectra{scratch.Add(copies * kSpectrum * stride), stride};
  };
  source = add(int64_t{chunk_tiles} * slab, CeilDiv(source_channels, slab));
  target = add(int64_t{kWidestPanel} * chunk_tiles * lanes, 1);
  weights = add(int64_t{kWidestPanel} * slab * lanes, 1);
  bias_offset = scratch.Add(int64_t{target_vectors} * lanes);
  tile_offsets.resize(chunk_tiles);
  channel_offsets.resize(slab);
  for (int i = 0; i < chunk_tiles; ++i) tile_offsets[i] = i * lanes;
  for (int i = 0; i < slab; ++i) channel_offsets[i] = i / lanes * chunk_tiles * lanes + i % lanes;
}

Range WinogradPlan::TilesOf(int64_t task) const {
  const Range range = Range{0, units()}.Part(grid.part(task), grid.parts);
  return {range.begin * unit(), range.end * unit()};
}

int WinogradPlan::ChunkTiles(TaskGrid tasks) const {
  // Enough tiles to repay the weights' transform, in a source that the last cache can hold.
  const int most = std::clamp(32768 / source_channels, 24, 96);
  const int64_t tiles = CeilDiv(units(), tasks.parts) * unit();
  // A multiple of 12 is a whole number of the tallest tiles of any product.
  return static_cast<int>(std::min(RoundUp(CeilDiv(tiles, CeilDiv(tiles, most)), 12), tiles));
}

double WinogradPlan::Cycles(TaskGrid tasks) const {
  constexpr double kTransform = 130;  // Of one vector, with its memory traffic.
  const auto tiles = static_cast<double>(CeilDiv(units(), tasks.parts) * unit());
  const auto vectors = static_cast<double>(CeilDiv(target_vectors, tasks.shares));
  const auto source_vectors = static_cast<double>(CeilDiv(source_channels, lanes));
  const double weight_vectors = vectors * source_channels;
  const double chunks = tiles / ChunkTiles(tasks);
  // Fewer than four rows leave a product's units idle.
  return std::max(tiles, 4.0) * weight_vectors * kSpectrum / 2 +
         kTransform * (tiles * (source_vectors + vectors) + chunks * weight_vectors);
}

}  // namespace caffe::core::cpu
