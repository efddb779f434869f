// LayerNorm and its gradient, on blocks of one vector of channels. A tile is some pixels of one
// image, whose sweeps over the blocks find it in the cache.
#include "caffe/ops/normalization/layer_norm.hpp"

#include <cmath>

#include "caffe/backend/cpu/loops/layouts.hpp"
#include "caffe/backend/cpu/loops/parallel.hpp"
#include "caffe/backend/cpu/loops/vectors.hpp"

namespace caffe::core::cpu {
namespace {

struct NormTiles {
  static constexpr int kPixels = 32;

  explicit NormTiles(const Shape& x)
      : channels(x.channels()),
        pixels(x.pixels()),
        blocks(CeilDiv(channels, VectorLanes())),
        pieces(CeilDiv(pixels, kPixels)),
        count(x.batch() * pieces),
        tasks(static_cast<int>(std::min<int64_t>(ThreadsForElements(4 * x.count()), count))) {}

  /// A value for each channel, or `otherwise`, and 0 for the padding.
  std::vector<float> Padded(const float* values, float otherwise) const {
    std::vector<float> padded(blocks * VectorLanes());
    for (int64_t c = 0; c < channels; ++c) padded[c] = values != nullptr ? values[c] : otherwise;
    return padded;
  }

  int64_t channels, pixels, blocks, pieces, count;
  int tasks;
};

template <int kLanes>
class NormalizedTile {
 public:
  using Vector = Floats<kLanes>;
  /// Something for each pixel: first a partial sum in each lane, and then their mean in all.
  using ByPixel = Vector[NormTiles::kPixels];

  /// `real` is 1 for each channel, and 0 for the padding.
  NormalizedTile(const LayerNorm& op, const NormTiles& tiles, int64_t index, const float* x,
                 const float* real)
      : tiles_(tiles), x_(x) {
    const int64_t piece = index % tiles.pieces, first = tiles.pixels * piece / tiles.pieces;
    start_ = (index / tiles.pieces * tiles.blocks * tiles.pixels + first) * kLanes;
    pixels_ = static_cast<int>(tiles.pixels * (piece + 1) / tiles.pieces - first);
    Vector value, mask;
    if (op.centred) {
      ForEach([&](int64_t, int pixel, int64_t at) {
        LoadLanes(value, x + at);
        mean_[pixel] += value;
      });
      Average(mean_);
    }
    ForEach([&](int64_t channel, int pixel, int64_t at) {
      LoadLanes(value, x + at);
      LoadLanes(mask, real + channel);
      value = (value - mean_[pixel]) * mask;
      gain_[pixel] += value * value;
    });
    Average(gain_);
    for (int pixel = 0; pixel < pixels_; ++pixel)
      gain_[pixel] = Vector{} + 1 / std::sqrt(gain_[pixel][0] + static_cast<float>(op.epsilon));
  }

  /// Calls `visit(first channel, pixel, offset)` for each vector, and `finish(first channel)` after
  /// those of each block.
  template <typename Visit, typename Finish>
  void ForEach(const Visit& visit, const Finish& finish) const {
    const int pixels = pixels_;
    for (int64_t block = 0; block < tiles_.blocks; ++block) {
      const int64_t first = start_ + block * tiles_.pixels * kLanes;
      for (int pixel = 0; pixel < pixels; ++pixel)
        visit(block * kLanes, pixel, first + int64_t{pixel} * kLanes);
      finish(block * kLanes);
    }
  }
  template <typename Visit>
  void ForEach(const Visit& visit) const {
    ForEach(visit, [](int64_t) {});
  }

  void Average(ByPixel& sums) const {
    for (int pixel = 0; pixel < pixels_; ++pixel) {
      float total = 0;
      Unroll<kLanes>([&](int lane) { total += sums[pixel][lane]; });
      sums[pixel] = Vector{} + total / static_cast<float>(tiles_.channels);
    }
  }

  void LoadUnit(Vector& unit, int pixel, int64_t at) const {
    LoadLanes(unit, x_ + at);
    unit = (unit - mean_[pixel]) * gain_[pixel];
  }
  const Vector& gain(int pixel) const { return gain_[pixel]; }

 private:
  ByPixel mean_ = {}, gain_ = {};
  const NormTiles& tiles_;
  const float* x_;
  int64_t start_;
  int pixels_;
};

/// Calls `body(task, tile)` for each tile, in parallel.
template <typename Body>
void ForEachNormalizedTile(const LayerNorm& op, const NormTiles& tiles, const Launch& launch,
                           const Body& body) {
  const std::vector<float> real = tiles.Padded(nullptr, 1);
  ForEachTask(tiles.tasks, [&](int task) {
    WithLanes([&](auto lanes) {
      const int64_t end = tiles.count * (task + 1) / tiles.tasks;
      for (int64_t i = tiles.count * task / tiles.tasks; i < end; ++i)
        body(task, NormalizedTile<lanes>(op, tiles, i, launch.in<float>(0), real.data()));
    });
  });
}

Kernel MakeLayerNorm(const LayerNorm& op, const Target&, const Signature& signature) {
  const auto run = [op, tiles = NormTiles(signature.in[0].shape)](const Launch& launch) {
    const std::vector<float> gamma = tiles.Padded(launch.in<float>(LayerNorm::kGamma), 1);
    const std::vector<float> beta = tiles.Padded(launch.in<float>(LayerNorm::kBeta), 0);
    ForEachNormalizedTile(
        op, tiles, launch, [&]<int kLanes>(int, const NormalizedTile<kLanes>& tile) {
          tile.ForEach([&tile, y = launch.out<float>(), factors = gamma.data(),
                        terms = beta.data()](int64_t channel, int pixel, int64_t at) {
            Floats<kLanes> value, factor, term;
            tile.LoadUnit(value, pixel, at);
            LoadLanes(factor, factors + channel);
            LoadLanes(term, terms + channel);
            value = value * factor + term;
            StoreLanes(value, y + at);
          });
        });
  };
  return {run, 0, IsaName()};
}

/// `sums` has a row for gamma's gradient, and one for beta's.
template <int kLanes>
void DifferentiateTile(const NormalizedTile<kLanes>& tile, bool centred, const Launch& launch,
                       std::span<const float> gamma, double* sums) {
  const auto* dy = launch.in<float>(LayerNorm::kDy);
  typename NormalizedTile<kLanes>::ByPixel plain = {}, along = {};
  Floats<kLanes> unit, gradient, factor, dgamma = {}, dbeta = {};
  const auto load = [&](int64_t channel, int pixel, int64_t at) {
    tile.LoadUnit(unit, pixel, at);
    LoadLanes(gradient, dy + at);
    LoadLanes(factor, gamma.data() + channel);
  };
  tile.ForEach(
      [&](int64_t channel, int pixel, int64_t at) {
        load(channel, pixel, at);
        dgamma += gradient * unit;
        dbeta += gradient;
        if (centred) plain[pixel] += gradient * factor;
        along[pixel] += gradient * factor * unit;
      },
      [&](int64_t channel) {
        for (int lane = 0; lane < kLanes; ++lane) {
          sums[channel + lane] += dgamma[lane];
          sums[gamma.size() + channel + lane] += dbeta[lane];
        }
        dgamma = dbeta = Floats<kLanes>{};
      });
  auto* dx = launch.out<float>(LayerNorm::kX);
  if (dx == nullptr) return;
  tile.Average(plain);
  tile.Average(along);
  tile.ForEach([&](int64_t channel, int pixel, int64_t at) {
    load(channel, pixel, at);
    gradient = (gradient * factor - plain[pixel] - unit * along[pixel]) * tile.gain(pixel);
    StoreLanes(gradient, dx + at);
  });
}

Kernel MakeLayerNormGrad(const Grad<LayerNorm>& grad, const Target&, const Signature& signature) {
  const NormTiles tiles(signature.in[0].shape);
  const int64_t row = tiles.blocks * VectorLanes();
  const auto run = [op = grad.forward, tiles, row, dx = signature.out[0]](const Launch& launch) {
    const std::vector<float> gamma = tiles.Padded(launch.in<float>(LayerNorm::kGamma), 1);
    auto* sums = static_cast<double*>(launch.workspace);
    std::fill_n(sums, 2 * row * tiles.tasks, 0);
    ForEachNormalizedTile(op, tiles, launch, [&](int task, const auto& tile) {
      DifferentiateTile(tile, op.centred, launch, gamma, sums + 2 * row * task);
    });
    if (dx.present()) ZeroPadding(dx, launch.out<float>(LayerNorm::kX));
    for (int64_t i = 2 * row; i < 2 * row * tiles.tasks; ++i) sums[i % (2 * row)] += sums[i];
    for (const int output : {LayerNorm::kGamma, LayerNorm::kBeta}) {
      if (auto* result = launch.out<float>(output))
        std::copy_n(sums + (output - LayerNorm::kGamma) * row, tiles.channels, result);
    }
  };
  return {run, 2 * row * tiles.tasks * sizeof(double), IsaName()};
}

template <typename OpT>
bool ChooseLayerNorm(const OpT&, const Target&, Signature& signature) {
  if (VectorLanes() == 0 || signature.in[0].shape.count() == 0) return false;
  if (signature.has_in(LayerNorm::kGradAddend) || signature.has_out(LayerNorm::kGradSums))
    return false;
  SetBlock(signature, 1);
  SetBlock(signature.in, {LayerNorm::kX}, VectorLanes());
  SetBlock(signature.out, {0}, VectorLanes());
  if (std::is_same_v<OpT, Grad<LayerNorm>>) SetBlock(signature.in, {LayerNorm::kDy}, VectorLanes());
  return true;
}

const bool kLayerNormProvided =
    Provide<LayerNorm>(Backend::kCpu, ChooseLayerNorm<LayerNorm>, MakeLayerNorm) &&
    Provide<Grad<LayerNorm>>(Backend::kCpu, ChooseLayerNorm<Grad<LayerNorm>>, MakeLayerNormGrad);

}  // namespace
}  // namespace caffe::core::cpu
