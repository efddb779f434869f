#include "caffe/backend/cpu/kernels/moments.hpp"

#include "caffe/backend/cpu/loops/layouts.hpp"
#include "caffe/ops/expression/region.hpp"

namespace caffe::core::cpu {
namespace {

void AddDeviations(const float* x, const float* centre, int64_t length, float* sums,
                   float* squares) {
#pragma omp simd
  for (int64_t i = 0; i < length; ++i) {
    const float deviation = x[i] - centre[i];
    sums[i] += deviation;
    squares[i] += deviation * deviation;
  }
}

// Squares of x itself would cancel where the mean is large, so a first sweep finds a centre, while
// the tile is in the cache.
void MeasureRows(const ChannelTiles& tiles, const ChannelTiles::Tile& tile, const float* x,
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

// Merges the moments of `members` further values into those of `merged` ones, by the rule of Chan,
// Golub and LeVeque. Both are entries of the tables, which hold sums of squared deviations.
void MergeMoments(const MomentTables& tables, int64_t into, double merged, int64_t from,
                  double members) {
  const double share = members / (merged + members);
  const double step = tables.mean[from] - tables.mean[into];
  tables.mean[into] += step * share;
  tables.variance[into] += tables.variance[from] + step * step * merged * share;
}

void RunMoments(const Moments& op, const ChannelTiles& tiles, const Launch& launch) {
  const MomentTables tables(tiles, launch.workspace);
  tiles.ForEach([&](const ChannelTiles::Tile& tile) {
    MeasureTile(tiles, tile, launch.in<float>(0), tables);
  });
  const int64_t parts = tiles.parts() / op.kept.batch;
  for (int64_t first = 0; first < tiles.parts(); first += parts)
    MergeParts(tiles, first, parts, 0, tiles.channels(), tables);
  const int64_t pooled = tiles.channels() / op.kept.channels;
  for (int64_t i = 0; i < op.kept.count(); ++i) {
    const int64_t at = i / op.kept.channels * parts * tiles.channels() + i % op.kept.channels;
    // Channels are of one size, so each counts as one value, with its variance as its squares.
    for (int64_t c = 1; c < pooled; ++c)
      MergeMoments(tables, at, static_cast<double>(c), at + c, 1);
    if (auto* mean = launch.out<float>(Moments::kMean))
      mean[i] = static_cast<float>(tables.mean[at]);
    if (auto* variance = launch.out<float>(Moments::kVariance))
      variance[i] = static_cast<float>(tables.variance[at] / static_cast<double>(pooled));
  }
}

Kernel MakeMoments(const Moments& op, const Target&, const Signature& signature) {
  if (op.domain.count() == 0) {
    return {[count = op.kept.count()](const Launch& launch) {
      for (void* result : launch.outputs)
        std::fill_n(static_cast<float*>(result), result != nullptr ? count : 0, 0.0F);
    }};
  }
  const ChannelTiles tiles(signature.in[0], /*by_image=*/op.kept.batch > 1);
  return {[op, tiles](const Launch& launch) { RunMoments(op, tiles, launch); },
          MomentTables::Bytes(tiles), IsaName()};
}

const bool kMomentsProvided = Provide<Moments>(
    Backend::kCpu,
    [](const Moments&, const Target&, Signature& signature) {
      const int block = LeadingBlock(signature.in);
      SetBlock(signature, 1);
      SetBlock(signature.in, {0}, block);
      return true;
    },
    MakeMoments);

}  // namespace

// Kept out of its callers, which are compiled for each instruction set already.
[[gnu::noinline]] void MeasureTile(const ChannelTiles& tiles, const ChannelTiles::Tile& tile,
                                   const float* x, const MomentTables& tables) {
  ParallelFor(1, 0, [&](int64_t, int64_t) { MeasureRows(tiles, tile, x, tables); });
}

void MergeParts(const ChannelTiles& tiles, int64_t first, int64_t count, int64_t begin, int64_t end,
                const MomentTables& tables) {
  const int64_t channels = tiles.channels();
  auto merged = static_cast<double>(tiles.PartSize(first));
  for (int64_t part = first + 1; part < first + count; ++part) {
    const auto members = static_cast<double>(tiles.PartSize(part));
    for (int64_t c = begin; c < end; ++c)
      MergeMoments(tables, first * channels + c, merged, part * channels + c, members);
    merged += members;
  }
  for (int64_t c = begin; c < end; ++c) tables.variance[first * channels + c] /= merged;
}

}  // namespace caffe::core::cpu
