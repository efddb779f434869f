// Each channel's mean and variance, in one sweep over memory.
#pragma once

#include "caffe/backend/cpu/loops/channel_tiles.hpp"

namespace caffe::core::cpu {

/// A kernel's workspace. `scale` has an entry for each channel, and the others one for each part
/// too.
struct MomentTables {
  MomentTables(const ChannelTiles& tiles, void* workspace)
      : mean(static_cast<double*>(workspace)),
        variance(mean + tiles.table_size()),
        residue(variance + tiles.table_size()),
        centre(reinterpret_cast<float*>(residue + tiles.table_size())),
        scale(centre + tiles.table_size()) {}

  static size_t Bytes(const ChannelTiles& tiles) {
    return tiles.table_size() * (3 * sizeof(double) + sizeof(float)) +
           tiles.channels() * sizeof(float);
  }

  double *mean, *variance, *residue;
  float *centre, *scale;
};

/// Leaves a tile's means, and its sums of squared deviations from those.
void MeasureTile(const ChannelTiles& tiles, const ChannelTiles::Tile& tile, const float* x,
                 const MomentTables& tables);

/// Merges `count` measured parts from `first` on, for the channels [begin, end). Their means and
/// biased variances end up in the row of that first part.
void MergeParts(const ChannelTiles& tiles, int64_t first, int64_t count, int64_t begin, int64_t end,
                const MomentTables& tables);

}  // namespace caffe::core::cpu
