// Softmax and its loss, on plain tensors. Vectors run along the classes if those are adjacent, and
// otherwise along the samples.
#include "caffe/ops/loss/softmax.hpp"

#include <algorithm>
#include <cfloat>

#include "caffe/backend/cpu/loops/layouts.hpp"
#include "caffe/backend/cpu/loops/row_sums.hpp"
#include "caffe/backend/cpu/loops/vector_math.hpp"

namespace caffe::core::cpu {
namespace {

// Evenly spaced samples. The tiles do not depend on the number of threads, so the loss does not.
struct SampleTile {
  static constexpr int64_t kMostSamples = 256;

  int64_t index, first_sample, samples;
  // Where the first sample's scores start, and how far it is to the next sample's.
  int64_t start, sample_stride;
};

class SampleTiles {
 public:
  explicit SampleTiles(const ClassAxes& axes)
      : axes_(axes),
        length_(axes.inner > 1 ? axes.inner : axes.outer),
        size_(std::clamp<int64_t>(kTileScores / axes.classes, axes.inner > 1 ? 32 : 1,
                                  SampleTile::kMostSamples)),
        pieces_(CeilDiv(length_, size_)) {}

  int64_t count() const { return axes_.samples() / length_ * pieces_; }

  template <typename Body>
  void ForEach(const Body& body) const {
    ParallelFor(count(), 4 * axes_.samples() * axes_.classes, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) {
        const int64_t within = i % pieces_ * size_, first = i / pieces_ * length_ + within;
        body(SampleTile{i, first, std::min(size_, length_ - within), axes_.First(first),
                        axes_.inner > 1 ? 1 : axes_.classes});
      }
    });
  }

 private:
  static constexpr int64_t kTileScores = 8192;

  ClassAxes axes_;
  int64_t length_, size_, pieces_;
};

// The exponentials are one loop over all rows, since a row may be shorter than a vector.
void SoftmaxOfRows(const float* x, int64_t classes, int64_t samples, float* y) {
  for (int64_t row = 0; row < samples * classes; row += classes) {
    float largest = -INFINITY;
#pragma omp simd reduction(max : largest)
    for (int64_t at = row; at < row + classes; ++at) largest = x[at] > largest ? x[at] : largest;
#pragma omp simd
    for (int64_t at = row; at < row + classes; ++at) y[at] = x[at] - largest;
  }
#pragma omp simd
  for (int64_t at = 0; at < samples * classes; ++at) y[at] = VectorMath::Exp(y[at]);
  for (float* row = y; row != y + samples * classes; row += classes) {
    const auto total =
        static_cast<float>(SumInDouble([row](int64_t c) { return row[c]; }, 0, classes));
#pragma omp simd
    for (int64_t c = 0; c < classes; ++c) row[c] /= total;
  }
}

void SoftmaxOfColumns(const float* x, const ClassAxes axes, int64_t samples, float* y) {
  float largest[SampleTile::kMostSamples], totals[SampleTile::kMostSamples];
  double sums[SampleTile::kMostSamples];
  const auto each = [&](const auto& visit) {
    for (int64_t row = 0; row < axes.classes * axes.inner; row += axes.inner) {
#pragma omp simd
      for (int64_t i = 0; i < samples; ++i) visit(row + i, i);
    }
  };
  std::copy_n(x, samples, largest);
  std::fill_n(sums, samples, 0);
  each([&](int64_t at, int64_t i) { largest[i] = std::max(largest[i], x[at]); });
  each([&](int64_t at, int64_t i) { sums[i] += y[at] = VectorMath::Exp(x[at] - largest[i]); });
  std::copy_n(sums, samples, totals);
  each([&](int64_t at, int64_t i) { y[at] /= totals[i]; });
}

void SoftmaxOfTile(const ClassAxes& axes, const SampleTile& tile, const float* x, float* y) {
  if (axes.inner > 1) return SoftmaxOfColumns(x + tile.start, axes, tile.samples, y + tile.start);
  SoftmaxOfRows(x + tile.start, axes.classes, tile.samples, y + tile.start);
}

Kernel MakeSoftmax(const Softmax& op, const Target&, const Signature&) {
  const auto run = [op, tiles = SampleTiles(op.axes)](const Launch& launch) {
    tiles.ForEach([&](const SampleTile& tile) {
      SoftmaxOfTile(op.axes, tile, launch.in<float>(0), launch.out<float>());
    });
  };
  return {run, 0, IsaName()};
}

struct TileLoss {
  double sum, counted;
};

TileLoss LossOfTile(const SoftmaxLoss& op, const SampleTile& tile, const float* probabilities,
                    const Launch& launch) {
  const float* labels = launch.in<float>(SoftmaxLoss::kLabels) + tile.first_sample;
  float chosen[SampleTile::kMostSamples];
  int64_t counted = 0;
  for (int64_t i = 0; i < tile.samples; ++i) {
    const int label = op.labels.Class(labels[i], op.axes.classes, launch.fault);
    if (label >= 0)
      chosen[counted++] = probabilities[i * tile.sample_stride + label * op.axes.inner];
  }
  const auto cost = [&](int64_t i) { return -VectorMath::Log(std::max(chosen[i], FLT_MIN)); };
  return {SumInDouble(cost, 0, counted), static_cast<double>(counted)};
}

Kernel MakeSoftmaxLoss(const SoftmaxLoss& op, const Target&, const Signature& signature) {
  const bool kept = signature.has_out(SoftmaxLoss::kProbabilities);
  const SampleTiles tiles(op.axes);
  const auto run = [op, tiles, kept](const Launch& launch) {
    const std::span losses(static_cast<TileLoss*>(launch.workspace), tiles.count());
    float* probabilities = kept ? launch.out<float>(SoftmaxLoss::kProbabilities)
                                : reinterpret_cast<float*>(losses.data() + losses.size());
    tiles.ForEach([&](const SampleTile& tile) {
      SoftmaxOfTile(op.axes, tile, launch.in<float>(SoftmaxLoss::kScores), probabilities);
      losses[tile.index] = LossOfTile(op, tile, probabilities + tile.start, launch);
    });
    TileLoss all = {};
    for (const TileLoss& each : losses) all = {all.sum + each.sum, all.counted + each.counted};
    const auto divisor = static_cast<float>(op.divisor(all.counted));
    *launch.out<float>(SoftmaxLoss::kDivisor) = divisor;
    *launch.out<float>(SoftmaxLoss::kLoss) = static_cast<float>(all.sum / divisor);
  };
  const size_t room = kept ? 0 : signature.in[SoftmaxLoss::kScores].bytes();
  return {run, tiles.count() * sizeof(TileLoss) + room, IsaName()};
}

void LossGradientOfTile(const SoftmaxLoss& op, const SampleTile& tile, const Launch& launch) {
  const int64_t classes = op.axes.classes, inner = op.axes.inner, samples = tile.samples;
  const float gain = *launch.in<float>(0) / *launch.in<float>(3);
  const float* probabilities = launch.in<float>(1) + tile.start;
  float* gradients = launch.out<float>() + tile.start;
  int labels[SampleTile::kMostSamples];
  for (int64_t i = 0; i < samples; ++i)
    labels[i] = op.labels.Class(launch.in<float>(2)[tile.first_sample + i], classes, launch.fault);
  const float right = op.Target<float>(true), wrong = op.Target<float>(false);
  const auto store = [=](int64_t at, int c, int label) {
    const float gradient = (probabilities[at] - (c == label ? right : wrong)) * gain;
    gradients[at] = label < 0 ? 0 : gradient;
  };
  for (int64_t i = 0; inner == 1 && i < samples; ++i) {
#pragma omp simd
    for (int c = 0; c < static_cast<int>(classes); ++c) store(i * classes + c, c, labels[i]);
  }
  for (int c = 0; inner > 1 && c < classes; ++c) {
#pragma omp simd
    for (int64_t i = 0; i < samples; ++i) store(c * inner + i, c, labels[i]);
  }
}

Kernel MakeSoftmaxLossGrad(const Grad<SoftmaxLoss>& grad, const Target&, const Signature&) {
  const auto run = [op = grad.forward,
                    tiles = SampleTiles(grad.forward.axes)](const Launch& launch) {
    tiles.ForEach([&](const SampleTile& tile) { LossGradientOfTile(op, tile, launch); });
  };
  return {run, 0, IsaName()};
}

bool ChoosePlainScores(const ClassAxes& axes, Signature& signature) {
  SetBlock(signature, 1);
  return axes.samples() * axes.classes > 0;
}

const bool kSoftmaxProvided =
    Provide<Softmax>(
        Backend::kCpu,
        [](const Softmax& op, const Target&, Signature& signature) {
          return ChoosePlainScores(op.axes, signature);
        },
        MakeSoftmax) &&
    Provide<SoftmaxLoss>(
        Backend::kCpu,
        [](const SoftmaxLoss& op, const Target&, Signature& signature) {
          return op.smoothing == 0 && ChoosePlainScores(op.axes, signature);
        },
        MakeSoftmaxLoss) &&
    Provide<Grad<SoftmaxLoss>>(
        Backend::kCpu,
        [](const Grad<SoftmaxLoss>& op, const Target&, Signature& signature) {
          return ChoosePlainScores(op.forward.axes, signature);
        },
        MakeSoftmaxLossGrad);

}  // namespace
}  // namespace caffe::core::cpu
