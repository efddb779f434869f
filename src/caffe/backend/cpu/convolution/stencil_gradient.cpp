// The weights' gradient of depthwise and narrow convolutions. Only short runs of pixels are summed
// in fp32, since one such sum over many stops growing as it should.
#include <memory>

#include "caffe/backend/cpu/convolution/stencil.hpp"
#include "caffe/backend/cpu/loops/parallel.hpp"

namespace caffe::core::cpu {
namespace {

// What a vector of x is multiplied by, for output k: the vector of dy with the same channels, that
// with lane i moved to i ^ k, or channel k of dy.
enum class Partner { kOwnVector, kPermuted, kChannel };

template <Partner kPartner>
class StencilGradient {
 public:
  explicit StencilGradient(const ConvProblem& problem)
      : stencil_(problem),
        taps_(std::ssize(stencil_.phases[0].taps)),
        outputs_(static_cast<int>(problem.weights.shape[kNarrow ? 0 : 1])),
        vectors_(static_cast<int>(CeilDiv(stencil_.source.channels, stencil_.lanes))),
        vector_sums_(outputs_ * taps_ * stencil_.lanes),
        grid_(stencil_.Grid(ThreadsForElements(problem.x.shape.count() * outputs_), vectors_)) {}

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
  static constexpr bool kNarrow = kPartner == Partner::kChannel;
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
          AddTile<kLanes>(band, first_row, rows.size(), k, tap, sums + k * taps_ * kLanes);
      }
    });
  }

  template <int kLanes>
  void AddTile(const float* band, const float* dy, int rows, int output, int64_t first_tap,
               double* totals) const {
    const int64_t width = stencil_.target.width, pixel_stride = stencil_.target.pixel_stride;
    const float* values[kTileTaps];
    Unroll<kTileTaps>([&](auto t) {
      values[t] = band + stencil_.phases[0].taps[std::min(first_tap + t, taps_ - 1)].offset;
    });
    Ints<kLanes> places;
    NumberLanes<kLanes>(places);
    places ^= output;
    totals += first_tap * kLanes;
    const int64_t count = std::min<int64_t>(kTileTaps, taps_ - first_tap) * kLanes;
    for (int64_t row = 0, column = 0; row < rows;) {
      Floats<kLanes> sums[kTileTaps];
      Unroll<kTileTaps>([&](auto t) { sums[t] = Floats<kLanes>{}; });
      for (int64_t room = kRunPixels; room > 0 && row < rows;) {
        const int64_t pixels = std::min(room, width - column);
        int64_t at = row * stencil_.step_floats + column * kLanes;
        for (const int64_t end = at + pixels * kLanes; at != end; at += kLanes, dy += pixel_stride)
          AddPixel<kLanes>(values, at, dy, places, sums);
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
                       const Ints<kLanes>& places, Floats<kLanes> (&sums)[kTileTaps]) {
    Floats<kLanes> gradient = *dy - Floats<kLanes>{};
    if constexpr (!kNarrow) LoadLanes(gradient, dy);
    if constexpr (kPartner == Partner::kPermuted) PermuteLanes(gradient, gradient, places);
    Unroll<kTileTaps>([&](auto t) {
      Floats<kLanes> value;
      LoadLanes(value, values[t] + at);
      sums[t] += value * gradient;
    });
  }

  // Depthwise weights are vectors x places x a group's inputs x lanes. Narrow ones are plain.
  void Finish(double* tables, float* result) const {
    const int64_t count = vectors_ * vector_sums_, channels = stencil_.source.channels;
    const int lanes = stencil_.lanes;
    ParallelFor(count, count, [&](int64_t begin, int64_t end) {
      for (int part = 1; part < grid_.parts; ++part) {
        for (int64_t i = begin; i < end; ++i) tables[i] += tables[part * count + i];
      }
      if constexpr (kPartner == Partner::kOwnVector)
        std::copy(tables + begin, tables + end, result + begin);
    });
    for (int64_t row = 0; kPartner == Partner::kPermuted && row < count / lanes; ++row) {
      const int64_t output = row / taps_ % outputs_;
      float* place = result + (row / taps_ / outputs_ * taps_ + row % taps_) * outputs_ * lanes;
      for (int lane = 0; lane < lanes; ++lane) {
        place[(lane & (outputs_ - 1)) * lanes + (lane ^ output)] =
            static_cast<float>(tables[row * lanes + lane]);
      }
    }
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

template <Partner kPartner>
Kernel MakeStencilGradient(const ConvProblem& problem, const std::string& name) {
  const StencilGradient<kPartner> gradient(problem);
  return {gradient, gradient.workspace_bytes(), name + ", " + IsaName()};
}

}  // namespace

Kernel MakeDepthwiseGradient(const ConvProblem& problem) {
  return problem.weights.shape[1] == 1
             ? MakeStencilGradient<Partner::kOwnVector>(problem, "depthwise")
             : MakeStencilGradient<Partner::kPermuted>(problem, "depthwise");
}

Kernel MakeNarrowGradient(const ConvProblem& problem) {
  return MakeStencilGradient<Partner::kChannel>(problem, "narrow");
}

}  // namespace caffe::core::cpu
