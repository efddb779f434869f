// The gradient of a bias, with that of the ReLU behind it.
#include "caffe/backend/cpu/loops/channel_tiles.hpp"
#include "caffe/backend/cpu/loops/layouts.hpp"
#include "caffe/ops/product/convolution.hpp"

namespace caffe::core::cpu {
namespace {

void GateAndAddRow(const float* dy, const float* y, int64_t length, float* dz, float* sums) {
#pragma omp simd
  for (int64_t i = 0; i < length; ++i) {
    const float incoming = dy[i];
    const float passed = y[i] > 0 ? incoming : 0.0F;
    dz[i] = passed;
    sums[i] += passed;
  }
}

void RunBiasGrad(const ChannelTiles& tiles, const Launch& launch) {
  const auto* dy = launch.in<float>(BiasGrad::kDy);
  const auto* y = launch.in<float>(BiasGrad::kY);
  auto* dz = launch.out<float>(BiasGrad::kDz);
  auto* table = static_cast<double*>(launch.workspace);
  tiles.ForEach([&](const ChannelTiles::Tile& tile) {
    float* sums = tile.Zeros(0);
    tile.ForEachRow([&](int64_t at, int64_t length) {
      if (y == nullptr) return AddRow(dy + at, length, sums);
      GateAndAddRow(dy + at, y + at, length, dz != nullptr ? dz + at : tile.Scratch(1), sums);
    });
    tile.ReduceLanes(sums, table);
  });
  if (auto* dbias = launch.out<float>(BiasGrad::kDBias)) {
    tiles.Total(table, 0, tiles.channels());
    for (int64_t c = 0; c < tiles.channels(); ++c) dbias[c] = static_cast<float>(table[c]);
  }
}

const bool kBiasGradProvided = Provide<BiasGrad>(
    Backend::kCpu,
    [](const BiasGrad&, const Target&, Signature& signature) {
      // dz goes to the gradients of the convolution that wrote y, and they like y's layout.
      SetBlock(signature, LeadingBlock({signature.in[BiasGrad::kY], signature.in[BiasGrad::kDy]}));
      SetBlock(signature.out, {BiasGrad::kDBias}, 1);
      return signature.in[BiasGrad::kDy].shape.count() > 0;
    },
    [](const BiasGrad&, const Target&, const Signature& signature) {
      const ChannelTiles tiles(signature.in[BiasGrad::kDy]);
      return Kernel{[tiles](const Launch& launch) { RunBiasGrad(tiles, launch); },
                    tiles.table_size() * sizeof(double), IsaName()};
    });

}  // namespace
}  // namespace caffe::core::cpu
