// Depthwise convolution with 3x3 kernels, forward: a vector of channels at a time, with its nine
// weights in registers. A row's sums slide along it, so each input is loaded once for each row.
#include "caffe/backend/cpu/convolution/depthwise.hpp"

#include <array>
#include <cmath>
#include <vector>

#include "caffe/backend/cpu/convolution/prefetch.hpp"
#include "caffe/backend/cpu/loops/parallel.hpp"
#include "caffe/backend/cpu/loops/vectors.hpp"
#include "caffe/backend/cpu/onednn/formats.hpp"

namespace caffe::core::cpu {
namespace {

// The hardware prefetcher needs a run of about this many floats before it takes effect.
constexpr int64_t kShortPiece = 4096;

// One vector of channels of one image.
template <int kLanes, int kStride>
class DepthwisePlane {
 public:
  using Vector = Floats<kLanes>;

  DepthwisePlane(const DepthwisePlan& plan, const DepthwisePlan::Operands& operands, int vector)
      : width_(plan.x.width), columns_(plan.y.width), left_pad_(plan.left_pad) {
    const int64_t first = int64_t{vector} * kLanes;
    const float* weights = operands.weights + 9 * first;
    Unroll<9>([&](auto tap) { LoadLanes(weights_[tap / 3][tap % 3], weights + tap * kLanes); });
    if (const float* bias = operands.bias) {
      float lanes[kLanes] = {};
      const bool whole = first + kLanes <= plan.y.channels;
      if (!whole) std::copy(bias + first, bias + plan.y.channels, lanes);
      LoadLanes(bias_, whole ? bias + first : lanes);
    }
    floor_ += plan.relu ? 0.0F : -INFINITY;
  }

  // Makes a row of y from three rows of x.
  void Sweep(const std::array<const float*, 3> rows, float* y) const {
    // Adds a column of x to each sum, times that sum's column of the weights.
    const auto add = [&]<int... kTaps>(std::integer_sequence<int, kTaps...>, bool inside,
                                       int64_t at, auto&... sums) {
      if (!inside && (at < 0 || at >= width_)) return;
      Unroll<3>([&](auto i) {
        Vector value;
        LoadLanes(value, rows[i] + at * kLanes);
        ((sums += value * weights_[i][kTaps]), ...);
      });
    };
    Vector oldest = bias_;
    Vector newer = bias_;
    add(Taps<0>(), false, -left_pad_, oldest);
    if constexpr (kStride == 1) add(Taps<1, 0>(), false, 1 - left_pad_, oldest, newer);
    const auto step = [&](int64_t column, bool inside) {
      const int64_t last = column * kStride + 2 - left_pad_;
      Vector newest = bias_;
      if constexpr (kStride == 1) {
        add(Taps<2, 1, 0>(), inside, last, oldest, newer, newest);
      } else {
        add(Taps<1>(), inside, last - 1, oldest);
        add(Taps<2, 0>(), inside, last, oldest, newest);
      }
      StoreLanes(floor_ > oldest ? floor_ : oldest, y + column * kLanes);
      oldest = kStride == 1 ? newer : newest;
      newer = newest;
    };
    const int64_t inner_columns = CeilDiv(std::max(width_ + left_pad_ - 2, 0), kStride);
    int64_t column = 0;
    for (; column < inner_columns; ++column) step(column, true);
    for (; column < columns_; ++column) step(column, false);
  }

 private:
  template <int... kTaps>
  using Taps = std::integer_sequence<int, kTaps...>;

  int width_, columns_, left_pad_;
  Vector weights_[3][3];
  Vector bias_ = {}, floor_ = {};
};

template <int kLanes, int kStride>
void SweepPlanes(const DepthwisePlan& plan, const DepthwisePlan::Operands operands, int image,
                 Range rows, Range vectors, float* first_row, int64_t block_stride) {
  const Planes x = plan.x;
  const int64_t row_stride = plan.y.row_stride;
  const float* const zeros = plan.zeros.data();
  const bool short_pieces = rows.size() * x.row_stride < kShortPiece;
  for (int v = vectors.begin; v < vectors.end; ++v) {
    const DepthwisePlane<kLanes, kStride> plane(plan, operands, v);
    const float* from = operands.x + image * x.image_stride + v * x.block_stride;
    float* to = first_row + v * block_stride;
    const auto line = [&](int row) {
      return row >= 0 && row < x.height ? from + row * x.row_stride : zeros;
    };
    int top = rows.begin * kStride - plan.top_pad;
    for (int row = rows.begin; row < rows.end; ++row, top += kStride, to += row_stride) {
      if (short_pieces) {
        PrefetchRange<PrefetchToRead>(from + x.block_stride + (top + 1) * x.row_stride,
                                      kStride * x.row_stride);
        PrefetchRange<PrefetchToWrite>(to + block_stride, row_stride);
      }
      plane.Sweep({line(top), line(top + 1), line(top + 2)}, to);
    }
  }
}

// Threads divide the work by rows, as they do in the neighbouring layers, unless the rows cannot be
// divided evenly.
TaskGrid DepthwiseGrid(const Shape& y, int threads) {
  const auto rows = static_cast<int>(y[0] * y[2]);
  const auto vectors = static_cast<int>(CeilDiv(y[1], VectorLanes()));
  return CheapestGrid(threads, rows, vectors, [&](TaskGrid grid) {
    const auto lines = CeilDiv(rows, grid.parts) * CeilDiv(vectors, grid.shares);
    return static_cast<double>(lines) * (grid.shares > 1 ? 1.1 : 1);
  });
}

bool ChooseDepthwise(ConvProblem& problem) {
  using Sizes = std::vector<int64_t>;
  const ConvGeometry& geometry = problem.geometry;
  const int64_t channels = geometry.groups;
  const int lanes = VectorLanes();
  if (!SuitsOwnKernels(problem) || problem.direction != Direction::kForward || channels < lanes ||
      problem.addend || geometry.pad[1] > 1 || problem.weights.shape != Shape{channels, 1, 3, 3} ||
      geometry.dilation != Sizes{1, 1} ||
      (geometry.stride != Sizes{1, 1} && geometry.stride != Sizes{2, 2}) ||
      problem.x.shape.pixels() == 1 || problem.y.shape.pixels() == 1) {
    return false;
  }
  problem.x = problem.x.Blocked(lanes, DType::kF32);
  problem.y = problem.y.Blocked(lanes, DType::kF32);
  using Tag = dnnl::memory::format_tag;
  problem.weights = PackedFormat(problem.weights.shape, lanes == 16 ? Tag::Ohwi16o : Tag::Ohwi8o);
  return true;
}

Kernel MakeDepthwise(const ConvProblem& problem) {
  const TaskGrid grid = DepthwiseGrid(problem.y.shape, ThreadsForElements(problem.x.shape.count()));
  const auto run = [plan = DepthwisePlan(problem), grid](const Launch& launch) {
    const DepthwisePlan::Operands operands = {launch.in<float>(Convolution::kX),
                                              launch.in<float>(Convolution::kWeights),
                                              launch.in<float>(Convolution::kBias)};
    const Planes& y = plan.y;
    ForEachTask(grid.tasks(), [&](int task) {
      ForEachImageOf(y, grid.part(task), grid.parts, [&](int image, Range rows) {
        plan.Run(operands, image, rows, plan.all_vectors.Part(grid.share(task), grid.shares),
                 launch.out<float>() + image * y.image_stride + rows.begin * y.row_stride,
                 y.block_stride);
      });
    });
  };
  return {run, 0, std::string("depthwise, ") + IsaName()};
}

}  // namespace

DepthwisePlan::DepthwisePlan(const ConvProblem& problem)
    : x(problem.x),
      y(problem.y),
      stride(static_cast<int>(problem.geometry.stride[0])),
      top_pad(static_cast<int>(problem.geometry.pad[0])),
      left_pad(static_cast<int>(problem.geometry.pad[1])),
      relu(problem.relu),
      all_vectors{0, static_cast<int>(CeilDiv(y.channels, VectorLanes()))},
      zeros(x.row_stride) {}

void DepthwisePlan::Run(const Operands& operands, int image, Range rows, Range vectors, float* to,
                        int64_t block_stride) const {
  WithLanes([&](auto lanes) {
    if (stride == 1)
      return SweepPlanes<lanes, 1>(*this, operands, image, rows, vectors, to, block_stride);
    SweepPlanes<lanes, 2>(*this, operands, image, rows, vectors, to, block_stride);
  });
}

const ConvAlgorithm kDepthwiseConvolution = {ChooseDepthwise, MakeDepthwise};

}  // namespace caffe::core::cpu
