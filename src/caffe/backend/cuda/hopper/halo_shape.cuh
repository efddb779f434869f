// How the halo kernel (halo.cuh) cuts up a convolution. Axes x, y and z are columns, rows and
// layers.
#pragma once

#include "caffe/backend/cuda/packs.cuh"

namespace caffe::core::cuda::hopper {

/// The compile-time part.
struct HaloTiling {
  /// The channels of a patch, and those of a tile of results.
  int chunk, columns;
  /// The pixels of a tile, which is one warp group's; and how many such groups a block has.
  int rows, warp_groups;
};

/// A *phase* is the results that use the same taps: all of them, but in a strided data gradient. A
/// *plane* is a lattice of the image's pixels that one patch is cut from, with the taps that read
/// it. Without a stride, there is one of each for every layer of the kernel.
struct HaloTables {
  static constexpr int kMostPhases = 16, kMostPlanes = 32, kMostTaps = 128;
  struct Part {
    /// The first result of a phase, or the pixel of a plane that its patch has for that result.
    short x, y, z;
    /// Where its planes, or its taps, begin and end.
    short begin, end;
  };
  struct Tap {
    /// How many pixels of the patch it lies behind the first, and its number in the weights.
    short pixel, index;
  };
  Part phases[kMostPhases], planes[kMostPlanes];
  Tap taps[kMostTaps];
  int phase_count, tap_count;
};

struct HaloShape {
  /// A phase's results are cut into vertical strips, so that a tile is about as high as wide. A
  /// *place* is a result's number in the order (image, layer, strip, row, column).
  Divisor strip_width, rows, strips, layers;
  int places, tiles;
  /// A patch has all the rows of a strip that its tile needs: each strip has `halo_rows` more than
  /// its results have, and each row has `patch_width` pixels.
  int halo_rows, patch_width;
  Divisor patch_rows;
  /// The sizes of the image and the result, and how far apart a phase's results and a plane's
  /// pixels are.
  int3 image_size, size, result_step, image_step;
  int depth, chunks, results, group_results;
  /// A block's number is (team, group, tile of the group's channels).
  Divisor group_tiles, groups;
  int teams;

  /// Shared memory holds the weights' stages, each warp group's patches, the prologue's table and
  /// the barriers. With a stage for every tap and chunk, the weights are loaded only once.
  int weight_stages, patch_stages, patch_bytes;
  int patches_at, table_at, barriers_at;
  bool resident;
  HaloTables tables;
};

}  // namespace caffe::core::cuda::hopper
