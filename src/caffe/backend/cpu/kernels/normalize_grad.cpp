// The gradient of Normalize: one sweep for each channel's two sums, and one for dx.
// dz is the gradient before the ReLU, and so that of the shortcut.
#include "caffe/backend/cpu/loops/channel_tiles.hpp"
#include "caffe/backend/cpu/loops/layouts.hpp"
#include "caffe/ops/normalization/normalize.hpp"

namespace caffe::core::cpu {
namespace {

// The workspace. dx = dz * gain + (x - mean) * slope + offset.
struct GradientTables {
  GradientTables(const ChannelTiles& tiles, void* workspace)
      : total(static_cast<double*>(workspace)),
        projection(total + tiles.table_size()),
        gain(reinterpret_cast<float*>(projection + tiles.table_size())),
        slope(gain + tiles.channels()),
        offset(slope + tiles.channels()) {}

  static size_t Bytes(const ChannelTiles& tiles) {
    return 2 * tiles.table_size() * sizeof(double) + 3 * tiles.channels() * sizeof(float);
  }

  double *total, *projection;  // The sums of dz, and of dz * (x - mean).
  float *gain, *slope, *offset;
};

// Where dz comes from.
struct Incoming {
  const float *dy, *dy2;
  const uint8_t* mask;

  // One row of dz, which is in `room` unless it is dy itself.
  const float* Row(int64_t at, int64_t length, float* room) const {
    const float* row = dy + at;
    if (dy2 != nullptr) {
      const float* second = dy2 + at;
#pragma omp simd
      for (int64_t i = 0; i < length; ++i) room[i] = row[i] + second[i];
      row = room;
    }
    if (mask != nullptr) {
      const uint8_t* open = mask + at;
#pragma omp simd
      for (int64_t i = 0; i < length; ++i) {
        const float value = row[i];
        room[i] = open[i] != 0 ? value : 0.0F;
      }
      row = room;
    }
    return row;
  }
};

void AddProjections(const float* dz, const float* x, const float* mean, int64_t length,
                    float* total, float* projection) {
#pragma omp simd
  for (int64_t i = 0; i < length; ++i) {
    total[i] += dz[i];
    projection[i] += dz[i] * (x[i] - mean[i]);
  }
}

// Also writes dshortcut.
void SumGradients(const ChannelTiles::Tile& tile, const Incoming& incoming, const Launch& launch,
                  const GradientTables& tables) {
  const auto* x = launch.in<float>(Normalize::kGradX);
  auto* dshortcut = launch.out<float>(Normalize::kDShortcut);
  const float* mean = tile.Broadcast(0, launch.in<float>(Normalize::kGradMoments));
  float* total = tile.Zeros(1);
  float* projection = tile.Zeros(2);
  tile.ForEachRow([&](int64_t at, int64_t length) {
    float* room = dshortcut != nullptr ? dshortcut + at : tile.Scratch(3);
    const float* dz = incoming.Row(at, length, room);
    if (dshortcut != nullptr && dz != room) std::copy_n(dz, length, room);
    AddProjections(dz, x != nullptr ? x + at : mean, mean, length, total, projection);
  });
  tile.ReduceLanes(total, tables.total);
  tile.ReduceLanes(projection, tables.projection);
}

// Writes dgamma and dbeta, and the coefficients of dx.
void FinishChannels(const ChannelTiles& tiles, bool through_moments, const Launch& launch,
                    int64_t begin, int64_t end, const GradientTables& tables) {
  const auto* gamma = launch.in<float>(Normalize::kGradGamma);
  const auto* moments = launch.in<float>(Normalize::kGradMoments);
  auto* dgamma = launch.out<float>(Normalize::kDGamma);
  auto* dbeta = launch.out<float>(Normalize::kDBeta);
  const double share = 1.0 / static_cast<double>(tiles.members());
  for (int64_t c = begin; c < end; ++c) {
    const double inverse = moments != nullptr ? moments[tiles.channels() + c] : 1;
    const double gain = gamma != nullptr ? gamma[c] * inverse : inverse;
    tables.gain[c] = static_cast<float>(gain);
    if (dgamma != nullptr) dgamma[c] = static_cast<float>(tables.projection[c] * inverse);
    if (dbeta != nullptr) dbeta[c] = static_cast<float>(tables.total[c]);
    if (!through_moments) continue;
    tables.slope[c] = static_cast<float>(-gain * share * tables.projection[c] * inverse * inverse);
    tables.offset[c] = static_cast<float>(-gain * share * tables.total[c]);
  }
}

struct GradientLanes {
  const float *gain, *mean, *slope, *offset;
};

void InputGradientRow(const float* dz, const float* x, GradientLanes lanes, int64_t length,
                      float* dx) {
#pragma omp simd
  for (int64_t i = 0; i < length; ++i) {
    dx[i] = dz[i] * lanes.gain[i] + ((x[i] - lanes.mean[i]) * lanes.slope[i] + lanes.offset[i]);
  }
}

void RunNormalizeGrad(const Normalize& op, const ChannelTiles& tiles, const Launch& launch) {
  const GradientTables tables(tiles, launch.workspace);
  const auto* x = launch.in<float>(Normalize::kGradX);
  auto* dx = launch.out<float>(Normalize::kDx);
  const auto* dshortcut = launch.out<float>(Normalize::kDShortcut);
  const bool through_moments = op.statistics == Normalize::Statistics::kBatch;
  const Incoming incoming = {launch.in<float>(Normalize::kDy), launch.in<float>(Normalize::kDy2),
                             launch.in<uint8_t>(Normalize::kGradMask)};
  const Incoming gated = dshortcut != nullptr ? Incoming{dshortcut, nullptr, nullptr} : incoming;
  const bool summed = through_moments || dshortcut != nullptr ||
                      launch.out(Normalize::kDGamma) != nullptr ||
                      launch.out(Normalize::kDBeta) != nullptr;

  const auto sum = [&](const ChannelTiles::Tile& tile) {
    if (summed) SumGradients(tile, incoming, launch, tables);
  };
  const auto finish = [&](int64_t begin, int64_t end) {
    if (summed) tiles.Total(tables.total, begin, end);
    if (summed) tiles.Total(tables.projection, begin, end);
    FinishChannels(tiles, through_moments, launch, begin, end, tables);
  };
  tiles.SweepTwice(sum, finish, [&](const ChannelTiles::Tile& tile) {
    if (dx == nullptr) return;
    const float* zeros = tile.Zeros(0);
    GradientLanes lanes = {tile.Broadcast(1, tables.gain), zeros, zeros, zeros};
    if (through_moments) {
      lanes.mean = tile.Broadcast(2, launch.in<float>(Normalize::kGradMoments));
      lanes.slope = tile.Broadcast(3, tables.slope);
      lanes.offset = tile.Broadcast(4, tables.offset);
    }
    tile.ForEachRow([&](int64_t at, int64_t length) {
      const float* dz = gated.Row(at, length, tile.Scratch(5));
      InputGradientRow(dz, through_moments ? x + at : zeros, lanes, length, dx + at);
      tile.FetchNextBlock(incoming.dy + at, length);
      if (through_moments) tile.FetchNextBlock(x + at, length);
    });
  });
}

const bool kNormalizeGradProvided = Provide<Grad<Normalize>>(
    Backend::kCpu,
    [](const Grad<Normalize>&, const Target&, Signature& signature) {
      const auto& in = signature.in;
      // A mask has the layout that the forward pass worked in.
      const int block = in[Normalize::kGradMask].present()
                            ? in[Normalize::kGradMask].layout.block
                            : LeadingBlock({in[Normalize::kGradX], in[Normalize::kDy]});
      SetBlock(signature, 1);
      SetBlock(signature.in,
               {Normalize::kDy, Normalize::kDy2, Normalize::kGradX, Normalize::kGradMask}, block);
      SetBlock(signature.out, {Normalize::kDx, Normalize::kDShortcut}, block);
      return in[Normalize::kDy].shape.count() > 0;
    },
    [](const Grad<Normalize>& op, const Target&, const Signature& signature) {
      const ChannelTiles tiles(signature.in[Normalize::kDy]);
      return Kernel{
          [op, tiles](const Launch& launch) { RunNormalizeGrad(op.forward, tiles, launch); },
          GradientTables::Bytes(tiles), IsaName()};
    });

}  // namespace
}  // namespace caffe::core::cpu
