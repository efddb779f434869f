// Local response normalisation across channels. In a tile's buffers, zeros stand between the rows,
// so that a window needs no bounds and each step is one flat loop.
#include <cmath>

#include "caffe/backend/cpu/loops/layouts.hpp"
#include "caffe/backend/cpu/loops/pixel_tiles.hpp"
#include "caffe/ops/normalization/normalize.hpp"

namespace caffe::core::cpu {
namespace {

class LrnKernel {
 public:
  LrnKernel(const Lrn& op, const TensorDesc& desc)
      : op_(op),
        desc_(desc),
        tiles_(desc),
        radius_(std::min<int64_t>(op.size / 2, tiles_.channels() - 1)),
        pitch_(tiles_.channels() + radius_),
        buffer_size_(radius_ + tiles_.pixels() * pitch_ + radius_) {}

  void Forward(const float* x, float* y) const {
    tiles_.ForEach<float>(3 * buffer_size_, [&](const PixelTile& tile, float* scratch) {
      float* factors = Buffer(scratch, 2);
      FindFactors(tile, x, Buffer(scratch, 0), Buffer(scratch, 1), factors);
      tile.ForEach(pitch_, [=](int64_t at, int64_t cell) { y[at] = x[at] * factors[cell]; });
    });
    ZeroPadding(desc_, y);
  }

  // dx = dy * factor - 2 * alpha * beta / size * x * (the window's sum of dy * x * factor / base)
  void Backward(const float* dy, const float* x, float* dx) const {
    const float gain = 2 * op_.alpha * op_.beta / static_cast<float>(op_.size);
    tiles_.ForEach<float>(3 * buffer_size_, [&](const PixelTile& tile, float* scratch) {
      float* terms = Buffer(scratch, 0);
      float* sums = Buffer(scratch, 1);
      float* factors = Buffer(scratch, 2);
      FindFactors(tile, x, terms, /*bases=*/sums, factors);
      tile.ForEach(pitch_, [=](int64_t at, int64_t cell) {
        terms[cell] = dy[at] * x[at] * factors[cell] / sums[cell];
      });
      SumWindows(terms, tile.pixels * pitch_, sums);
      tile.ForEach(pitch_, [=](int64_t at, int64_t cell) {
        dx[at] = dy[at] * factors[cell] - gain * x[at] * sums[cell];
      });
    });
    ZeroPadding(desc_, dx);
  }

 private:
  float* Buffer(float* scratch, int index) const {
    return scratch + index * buffer_size_ + radius_;
  }

  void SumWindows(const float* terms, int64_t cells, float* sums) const {
    std::copy_n(terms, cells, sums);
    for (int64_t distance = 1; distance <= radius_; ++distance) {
#pragma omp simd
      for (int64_t i = 0; i < cells; ++i) sums[i] += terms[i - distance] + terms[i + distance];
    }
  }

  // factor = base ^ -beta. Only the cells of `squares` that have an element are written.
  void FindFactors(const PixelTile& tile, const float* x, float* squares, float* bases,
                   float* factors) const {
    const int64_t cells = tile.pixels * pitch_;
    const float k = op_.k;
    const float weight = op_.alpha / static_cast<float>(op_.size);
    tile.ForEach(pitch_, [=](int64_t at, int64_t cell) { squares[cell] = x[at] * x[at]; });
    SumWindows(squares, cells, bases);
#pragma omp simd
    for (int64_t i = 0; i < cells; ++i) bases[i] = k + weight * bases[i];
    if (op_.beta != 0.75F) {
      for (int64_t i = 0; i < cells; ++i) factors[i] = std::pow(bases[i], -op_.beta);
      return;
    }
    // Caffe's default, for which processors have vector instructions.
#pragma omp simd
    for (int64_t i = 0; i < cells; ++i) {
      const float root = std::sqrt(bases[i]);
      factors[i] = 1 / (root * std::sqrt(root));
    }
  }

  Lrn op_;
  TensorDesc desc_;
  PixelTiles tiles_;
  int64_t radius_, pitch_, buffer_size_;
};

const bool kLrnProvided = Provide<Lrn>(
    Backend::kCpu,
    [](const Lrn&, const Target&, Signature& signature) {
      SetBlock(signature, LeadingBlock(signature.in));
      return true;
    },
    [](const Lrn& op, const Target&, const Signature& signature) {
      const auto run = [lrn = LrnKernel(op, signature.in[0])](const Launch& launch) {
        lrn.Forward(launch.in<float>(0), launch.out<float>());
      };
      return Kernel{run, 0, IsaName()};
    });

const bool kLrnGradProvided = Provide<Grad<Lrn>>(
    Backend::kCpu,
    [](const Grad<Lrn>&, const Target&, Signature& signature) {
      SetBlock(signature, LeadingBlock({signature.in[1], signature.in[0]}));
      return true;
    },
    [](const Grad<Lrn>& op, const Target&, const Signature& signature) {
      const auto run = [lrn = LrnKernel(op.forward, signature.in[0])](const Launch& launch) {
        lrn.Backward(launch.in<float>(0), launch.in<float>(1), launch.out<float>());
      };
      return Kernel{run, 0, IsaName()};
    });

}  // namespace
}  // namespace caffe::core::cpu
