// The weights' gradient of depthwise and narrow convolutions. Only short runs of pixels are summed
// in fp32, since one such sum over many stops growing as it should.
#include <memory>

#include "caffe/backend/cpu/convolution/stencil.hpp"
#include "caffe/backend/cpu/loops/parallel.hpp"

namespace caffe::core::cpu {
namespace {

// Depthwise, a vector of x meets its own vector of dy. If narrow, it meets each channel of dy.
template <bool kNarrow>
class StencilGradient {
 public:
  explicit StencilGradient(const ConvProblem& problem)
      : stencil_(problem, kNarrow ? 1 : static_cast<int>(problem.weights.shape[1])),
        taps_(std::ssize(stencil_.phases[0].taps)),
        outputs_(kNarrow ? stencil_.target.channels : 1),
        vectors_(static_cast<int>(CeilDiv(stencil_.source.channels, stencil_.lanes))),
        vector_sums_(outputs_ * taps_ * stencil_.lanes),
        grid_(stencil_.Grid(ThreadsForElements(problem.x.shape.count()), vectors_)) {}

  size_t workspace_bytes() const { return grid_.parts * vectors_ * vector_sums_ * sizeof(double); }

  void operator()(const Launch& launch) const {
    auto* const tables = static_cast<double*>(launch.workspace);
    const std::span scratch = TaskScratch(grid_.tasks(), stencil_.band_floats());
    ForEachTask(grid_.tasks(), [&](int task) {
      const Range vectors = Range{0, vectors_}.Part(grid_.share(task), grid_.shares);
      double* table = tables + grid_.part(task) * vectors_ * vector_sums_;
      std::fill(table + vectors.begin * vector_sums_, table + vectors.end * vector_sums_, 0);
      ForEachImageOf(stencil_.target, grid_.part(task), grid_.parts, [&](int image, Range rows) {
        WithLanes([&](auto lanes) {
          for (int v = vectors.begin; v < vectors.end; ++v) {
            AddPlane<lanes>(launch, image, v, rows, scratch[task].template data<float>(),
                            table + v * vector_sums_);
          }
        });
      });
    });
    Finish(tables, launch.out<float>());
  }

 private:
  // As many sums as keep the units busy, and a whole 3x3 kernel.
  static constexpr int kTileTaps = 9;
  static constexpr int64_t kRunPixels = 256;

  template <int kLanes>
  void AddPlane(const Launch& launch, int image, int vector, Range all_rows, float* band,
                double* sums) const {
    const Planes &x = stencil_.source, &y = stencil_.target;
    const float* plane = launch.in<float>(ConvolutionWeightGrad::kX) + image * x.image_stride +
                         vector * x.vector_stride(kLanes);
    const float* dy = launch.in<float>(ConvolutionWeightGrad::kDy) + image * y.image_stride;
    stencil_.ForEachBand(all_rows, [&](Range rows) {
      stencil_.CopyBand<kLanes>(plane, rows, band);
      for (int k = 0; k < outputs_; ++k) {
        const float* first_row =
            dy + y.ChannelOffset(kNarrow ? k : vector * kLanes) + rows.begin * y.row_stride;
        for (int64_t tap = 0; tap < taps_; tap += kTileTaps)
          AddTile<kLanes>(band, first_row, rows.size(), tap, sums + k * taps_ * kLanes);
      }
    });
  }

  template <int kLanes>
  void AddTile(const float* band, const float* dy, int rows, int64_t first_tap,
               double* totals) const {
    const int64_t width = stencil_.target.width, pixel_stride = stencil_.target.pixel_stride;
    const float* values[kTileTaps];
    Unroll<kTileTaps>([&](auto t) {
      values[t] = band + stencil_.phases[0].taps[std::min(first_tap + t, taps_ - 1)].offset;
    });
    totals += first_tap * kLanes;
    const int64_t count = std::min<int64_t>(kTileTaps, taps_ - first_tap) * kLanes;
    for (int64_t row = 0, column = 0; row < rows;) {
      Floats<kLanes> sums[kTileTaps];
      Unroll<kTileTaps>([&](auto t) { sums[t] = Floats<kLanes>{}; });
      for (int64_t room = kRunPixels; room > 0 && row < rows;) {
        const int64_t pixels = std::min(room, width - column);
        int64_t at = row * stencil_.step_floats + column * kLanes;
        for (const int64_t end = at + pixels * kLanes; at != end; at += kLanes, dy += pixel_stride)
          AddPixel<kLanes>(values, at, dy, sums);
        room -= pixels;
        column = column + pixels == width ? 0 : column + pixels;
        if (column == 0) ++row;
      }
      float terms[kTileTaps * kLanes];
      Unroll<kTileTaps>([&](auto t) { StoreLanes(sums[t], terms + t * kLanes); });
#pragma omp simd
      for (int64_t i = 0; i < count; ++i) totals[i] += terms[i];
    }
  }

  template <int kLanes>
  static void AddPixel(const float* const (&values)[kTileTaps], int64_t at, const float* dy,
                       Floats<kLanes> (&sums)[kTileTaps]) {
    Floats<kLanes> gradient = *dy - Floats<kLanes>{};
    if constexpr (!kNarrow) LoadLanes(gradient, dy);
    Unroll<kTileTaps>([&](auto t) {
      Floats<kLanes> value;
      LoadLanes(value, values[t] + at);
      sums[t] += value * gradient;
    });
  }

  // Depthwise weights are packed as the sums are. Narrow ones are plain.
  void Finish(double* tables, float* result) const {
    const int64_t count = vectors_ * vector_sums_, channels = stencil_.source.channels;
    const int lanes = stencil_.lanes;
    ParallelFor(count, count, [&](int64_t begin, int64_t end) {
      for (int part = 1; part < grid_.parts; ++part) {
        for (int64_t i = begin; i < end; ++i) tables[i] += tables[part * count + i];
      }
      if constexpr (!kNarrow) std::copy(tables + begin, tables + end, result + begin);
    });
    for (int64_t row = 0; kNarrow && row < outputs_ * channels; ++row) {
      const int64_t c = row % channels;
      const double* sums = tables + c / lanes * vector_sums_ + row / channels * taps_ * lanes;
      for (int64_t tap = 0; tap < taps_; ++tap)
        result[row * taps_ + tap] = static_cast<float>(sums[tap * lanes + c % lanes]);
    }
  }

  Stencil stencil_;
  int64_t taps_;
  int outputs_, vectors_;
  int64_t vector_sums_;
  TaskGrid grid_;
};

}  // namespace

Kernel MakeDepthwiseGradient(const ConvProblem& problem) {
  const StencilGradient<false> gradient(problem);
  return {gradient, gradient.workspace_bytes(), std::string("depthwise, ") + IsaName()};
}

Kernel MakeNarrowGradient(const ConvProblem& problem) {
  const StencilGradient<true> gradient(problem);
  return {gradient, gradient.workspace_bytes(), std::string("narrow, ") + IsaName()};
}

}  // namespace caffe::core::cpu
