// Normalize: one sweep over x for the batch's moments, and one for all the rest.
// The mask is a byte for each element, in the layout of x.
#include "caffe/ops/normalization/normalize.hpp"

#include <cmath>

#include "caffe/backend/cpu/kernels/moments.hpp"
#include "caffe/backend/cpu/loops/layouts.hpp"

namespace caffe::core::cpu {
namespace {

void ReadStoredMoments(const Launch& launch, int64_t begin, int64_t end,
                       const MomentTables& tables) {
  const auto* weight_sum = launch.in<float>(Normalize::kWeightSum);
  const double weight = weight_sum != nullptr ? *weight_sum : 1;
  for (int64_t c = begin; c < end; ++c) {
    tables.mean[c] = weight == 0 ? 0 : launch.in<float>(Normalize::kMeanSum)[c] / weight;
    tables.variance[c] = weight == 0 ? 0 : launch.in<float>(Normalize::kVarianceSum)[c] / weight;
  }
}

void StoreMoments(const Launch& launch, const ChannelTiles& tiles, const Normalize& op,
                  int64_t begin, int64_t end, const MomentTables& tables) {
  const auto update = [&](int input, int output, int64_t index, double addend) {
    launch.out<float>(output)[index] =
        static_cast<float>(op.decay * launch.in<float>(input)[index] + op.batch_weight * addend);
  };
  const auto members = static_cast<double>(tiles.members());
  const double unbiased = members > 1 ? members / (members - 1) : 1;
  for (int64_t c = begin; c < end; ++c) {
    update(Normalize::kMeanSum, Normalize::kNewMeanSum, c, tables.mean[c]);
    update(Normalize::kVarianceSum, Normalize::kNewVarianceSum, c, unbiased * tables.variance[c]);
  }
  if (begin > 0 || launch.out(Normalize::kNewWeightSum) == nullptr) return;
  update(Normalize::kWeightSum, Normalize::kNewWeightSum, 0, 1);
}

// Fills in `centre` and `scale`, and the moments that the backward pass reads.
void FindCoefficients(const Normalize& op, const Launch& launch, int64_t channels, int64_t begin,
                      int64_t end, const MomentTables& tables) {
  const auto* gamma = launch.in<float>(Normalize::kGamma);
  auto* moments = launch.out<float>(Normalize::kMoments);
  const bool standardize = op.statistics != Normalize::Statistics::kNone;
  for (int64_t c = begin; c < end; ++c) {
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
  const bool of_batch = op.statistics == Normalize::Statistics::kBatch;
  const auto measure = [&](const ChannelTiles::Tile& tile) { MeasureTile(tiles, tile, x, tables); };
  const auto prepare = [&](int64_t begin, int64_t end) {
    if (of_batch) MergeParts(tiles, 0, tiles.parts(), begin, end, tables);
    if (op.statistics == Normalize::Statistics::kStored)
      ReadStoredMoments(launch, begin, end, tables);
    if (launch.out(Normalize::kNewMeanSum) != nullptr)
      StoreMoments(launch, tiles, op, begin, end, tables);
    FindCoefficients(op, launch, tiles.channels(), begin, end, tables);
  };

  const auto* shortcut = launch.in<float>(Normalize::kShortcut);
  auto* y = launch.out<float>(Normalize::kY);
  auto* mask = launch.out<uint8_t>(Normalize::kMask);
  const float floor = op.relu ? 0.0F : -INFINITY;
  const auto apply = [&](const ChannelTiles::Tile& tile) {
    const AffineLanes lanes = {tile.Broadcast(0, tables.centre), tile.Broadcast(1, tables.scale),
                               tile.Broadcast(2, launch.in<float>(Normalize::kBeta))};
    const float* zeros = tile.Zeros(3);
    tile.ForEachRow([&](int64_t at, int64_t length) {
      NormalizeRow(x + at, shortcut != nullptr ? shortcut + at : zeros, lanes, floor, length,
                   y + at);
      tile.FetchNextBlock(x + at, length);
      if (mask != nullptr) MaskRow(y + at, length, mask + at);
    });
  };
  if (of_batch) return tiles.SweepTwice(measure, prepare, apply);
  prepare(0, tiles.channels());
  tiles.ForEach(apply);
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
