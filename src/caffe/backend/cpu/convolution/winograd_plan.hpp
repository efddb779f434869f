// How a Winograd convolution is cut into tasks, and where their buffers lie.
//
// Every direction expands one image, the *source*, a chunk of tiles at a time. It then takes the
// channels of its other image, the *target*, a panel at a time. At each of the 36 points, a panel
// has a matrix of tiles and one of weights, and a product with the source makes one from the other.
// Weights are expanded anew for each chunk, in the cache: stored, they would be four times as
// large.
#pragma once

#include <vector>

#include "caffe/backend/cpu/convolution/conv_parts.hpp"

namespace caffe::core::cpu {

struct WinogradPlan {
  explicit WinogradPlan(const ConvProblem& problem);

  /// An estimate of the cycles that the slowest task takes.
  double Cycles(TaskGrid tasks) const;
  Range TilesOf(int64_t task) const;
  Range VectorsOf(int64_t task) const {
    return Range{0, target_vectors}.Part(grid.share(task), grid.shares);
  }

  Direction direction;
  bool relu;
  int lanes, kernel, top_pad, left_pad;
  Planes x, y;
  int source_channels, target_vectors;
  /// The side of a tile of y.
  int tile;
  int tiles_across, image_tiles;
  /// The source's channels that one product takes.
  int slab;
  TaskGrid grid;
  int chunk_tiles;
  PartialSums sums;

  /// A task's three buffers. Each has a matrix for each point, `stride` floats apart.
  struct Spectra {
    int64_t offset, stride;
  };
  ScratchLayout scratch;
  /// For each slab in turn: its vectors x chunk_tiles x lanes.
  Spectra source;
  /// vectors x tiles x lanes, and vectors x slab x lanes.
  Spectra target, weights;
  int64_t bias_offset;
  /// The offsets of tiles and of channels within one matrix of the source.
  std::vector<int32_t> tile_offsets, channel_offsets;

 private:
  /// The tiles that a task must take together: those of the data's gradient overlap.
  int unit() const { return direction == Direction::kData ? image_tiles : 1; }
  int units() const { return x.batch * image_tiles / unit(); }
  int ChunkTiles(TaskGrid tasks) const;
};

}  // namespace caffe::core::cpu
