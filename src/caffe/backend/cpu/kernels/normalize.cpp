// Normalize: one sweep over x for the batch's moments, and one for all the rest.
// The mask is a byte for each element, in the layout of x.
#include "caffe/ops/normalization/normalize.hpp"

#include <cmath>

#include "caffe/backend/cpu/loops/channel_tiles.hpp"
#include "caffe/backend/cpu/loops/layouts.hpp"

namespace caffe::core::cpu {
namespace {

// The workspace. Once the moments are known, they are the first entries of the two tables.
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

void AddDeviations(const float* x, const float* centre, int64_t length, float* sums,
                   float* squares) {
#pragma omp simd
  for (int64_t i = 0; i < length; ++i) {
    const float deviation = x[i] - centre[i];
    sums[i] += deviation;
    squares[i] += deviation * deviation;
  }
}

// Leaves a tile's mean, and its sum of squared deviations from that. Squares of x itself would
// cancel where the mean is large, so a first sweep finds a centre, while the tile is in the cache.
void MeasureTile(const ChannelTiles& tiles, const ChannelTiles::Tile& tile, const float* x,
                 const MomentTables& tables) {
  const int64_t row = tile.part() * tiles.channels();
  const double share = 1.0 / static_cast<double>(tiles.PartSize(tile.part()));
  float* sums = tile.Zeros(0);
  tile.ForEachRow([&](int64_t at, int64_t length) { AddRow(x + at, length, sums); });
  tile.ReduceLanes(sums, tables.mean);
  for (int64_t i = row + tile.first_channel(); i < row + tile.end_channel(); ++i) {
    tables.centre[i] = static_cast<float>(tables.mean[i] * share);
  }

  const float* centre = tile.Broadcast(1, tables.centre + row);
  float* squares = tile.Zeros(2);
  sums = tile.Zeros(0);
  tile.ForEachRow(
      [&](int64_t at, int64_t length) { AddDeviations(x + at, centre, length, sums, squares); });
  tile.ReduceLanes(sums, tables.residue);
  tile.ReduceLanes(squares, tables.variance);
  for (int64_t i = row + tile.first_channel(); i < row + tile.end_channel(); ++i) {
    const double miss = tables.residue[i] * share;
    tables.mean[i] = tables.centre[i] + miss;
    tables.variance[i] = std::max(tables.variance[i] - miss * tables.residue[i], 0.0);
  }
}

void MeasureBatch(const ChannelTiles& tiles, const float* x, const MomentTables& tables) {
  tiles.ForEach([&](const ChannelTiles::Tile& tile) { MeasureTile(tiles, tile, x, tables); });
  // Merges the parts by the rule of Chan, Golub and LeVeque.
  const int64_t channels = tiles.channels();
  auto merged = static_cast<double>(tiles.PartSize(0));
  for (int64_t part = 1; part < tiles.parts(); ++part) {
    const auto members = static_cast<double>(tiles.PartSize(part));
    const double share = members / (merged + members);
    for (int64_t c = 0; c < channels; ++c) {
      const double step = tables.mean[part * channels + c] - tables.mean[c];
      tables.mean[c] += step * share;
      tables.variance[c] += tables.variance[part * channels + c] + step * step * merged * share;
    }
    merged += members;
  }
  for (int64_t c = 0; c < channels; ++c) tables.variance[c] /= merged;
}

void ReadStoredMoments(const Launch& launch, int64_t channels, const MomentTables& tables) {
  const auto* weight_sum = launch.in<float>(Normalize::kWeightSum);
  const double weight = weight_sum != nullptr ? *weight_sum : 1;
  for (int64_t c = 0; c < channels; ++c) {
    tables.mean[c] = weight == 0 ? 0 : launch.in<float>(Normalize::kMeanSum)[c] / weight;
    tables.variance[c] = weight == 0 ? 0 : launch.in<float>(Normalize::kVarianceSum)[c] / weight;
  }
}

void StoreMoments(const Launch& launch, const ChannelTiles& tiles, const Normalize& op,
                  const MomentTables& tables) {
  const auto update = [&](int input, int output, int64_t index, double addend) {
    launch.out<float>(output)[index] =
        static_cast<float>(op.decay * launch.in<float>(input)[index] + op.batch_weight * addend);
  };
  const auto members = static_cast<double>(tiles.members());
  const double unbiased = members > 1 ? members / (members - 1) : 1;
  for (int64_t c = 0; c < tiles.channels(); ++c) {
    update(Normalize::kMeanSum, Normalize::kNewMeanSum, c, tables.mean[c]);
    update(Normalize::kVarianceSum, Normalize::kNewVarianceSum, c, unbiased * tables.variance[c]);
  }
  if (launch.out(Normalize::kNewWeightSum) == nullptr) return;
  update(Normalize::kWeightSum, Normalize::kNewWeightSum, 0, 1);
}

// Fills in `centre` and `scale`, and the moments that the backward pass reads.
void FindCoefficients(const Normalize& op, const Launch& launch, int64_t channels,
                      const MomentTables& tables) {
  const auto* gamma = launch.in<float>(Normalize::kGamma);
  auto* moments = launch.out<float>(Normalize::kMoments);
  const bool standardize = op.statistics != Normalize::Statistics::kNone;
  for (int64_t c = 0; c < channels; ++c) {
    const double inverse = standardize ? 1 / std::sqrt(tables.variance[c] + op.epsilon) : 1;
    tables.centre[c] = standardize ? static_cast<float>(tables.mean[c]) : 0;
    tables.scale[c] = static_cast<float>(gamma != nullptr ? gamma[c] * inverse : inverse);
    if (moments == nullptr) continue;
    moments[c] = tables.centre[c];
    moments[channels + c] = static_cast<float>(inverse);
  }
}

struct AffineLanes {
  const float *centre, *scale, *shift;
};

// Values below `floor`, which is 0 or minus infinity, become 0.
void NormalizeRow(const float* x, const float* shortcut, AffineLanes lanes, float floor,
                  int64_t length, float* y) {
#pragma omp simd
  for (int64_t i = 0; i < length; ++i) {
    const float value = (x[i] - lanes.centre[i]) * lanes.scale[i] + lanes.shift[i] + shortcut[i];
    y[i] = value < floor ? 0.0F : value;
  }
}

void MaskRow(const float* y, int64_t length, uint8_t* mask) {
#pragma omp simd
  for (int64_t i = 0; i < length; ++i) mask[i] = y[i] > 0 ? 1 : 0;
}

void RunNormalize(const Normalize& op, const ChannelTiles& tiles, const Launch& launch) {
  const auto* x = launch.in<float>(Normalize::kX);
  const MomentTables tables(tiles, launch.workspace);
  if (op.statistics == Normalize::Statistics::kBatch) MeasureBatch(tiles, x, tables);
  if (op.statistics == Normalize::Statistics::kStored)
    ReadStoredMoments(launch, tiles.channels(), tables);
  if (launch.outputs.size() > Normalize::kNewMeanSum &&
      launch.out(Normalize::kNewMeanSum) != nullptr) {
    StoreMoments(launch, tiles, op, tables);
  }
  FindCoefficients(op, launch, tiles.channels(), tables);

  const auto* shortcut = launch.in<float>(Normalize::kShortcut);
  auto* y = launch.out<float>(Normalize::kY);
  auto* mask = launch.out<uint8_t>(Normalize::kMask);
  const float floor = op.relu ? 0.0F : -INFINITY;
  tiles.ForEach([&](const ChannelTiles::Tile& tile) {
    const AffineLanes lanes = {tile.Broadcast(0, tables.centre), tile.Broadcast(1, tables.scale),
                               tile.Broadcast(2, launch.in<float>(Normalize::kBeta))};
    const float* zeros = tile.Zeros(3);
    tile.ForEachRow([&](int64_t at, int64_t length) {
      NormalizeRow(x + at, shortcut != nullptr ? shortcut + at : zeros, lanes, floor, length,
                   y + at);
      if (mask != nullptr) MaskRow(y + at, length, mask + at);
    });
  });
}

const bool kNormalizeProvided = Provide<Normalize>(
    Backend::kCpu,
    [](const Normalize&, const Target&, Signature& signature) {
      const int block =
          LeadingBlock({signature.in[Normalize::kX], signature.in[Normalize::kShortcut]});
      SetBlock(signature, 1);
      SetBlock(signature.in, {Normalize::kX, Normalize::kShortcut}, block);
      SetBlock(signature.out, {Normalize::kY, Normalize::kMask}, block);
      return signature.in[Normalize::kX].shape.count() > 0;
    },
    [](const Normalize& op, const Target&, const Signature& signature) {
      const ChannelTiles tiles(signature.in[Normalize::kX]);
      return Kernel{[op, tiles](const Launch& launch) { RunNormalize(op, tiles, launch); },
                    MomentTables::Bytes(tiles), IsaName()};
    });

}  // namespace
}  // namespace caffe::core::cpu
