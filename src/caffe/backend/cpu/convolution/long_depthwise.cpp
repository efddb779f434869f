// The weights' gradient of a depthwise convolution over very many pixels. oneDNN keeps one fp32 sum
// for each weight, which stops growing as it should; here only a row is summed in fp32.
#include "caffe/backend/cpu/convolution/conv_parts.hpp"
#include "caffe/backend/cpu/loops/parallel.hpp"
#include "caffe/backend/cpu/loops/vectors.hpp"

namespace caffe::core::cpu {
namespace {

// From this many terms on, a single fp32 sum can be off by a thousandth.
constexpr int64_t kLongSum = int64_t{1} << 18;
// The rows are cut into this many parts whatever the threads, so the result does not depend on
// them.
constexpr int kRowParts = 16;

class LongDepthwiseGradient {
 public:
  explicit LongDepthwiseGradient(const ConvProblem& problem)
      : geometry_(problem.geometry),
        x_(problem.x),
        y_(problem.y),
        taps_(problem.weights.shape.count(1)),
        lanes_(VectorLanes()),
        grid_{kRowParts, static_cast<int>(CeilDiv(y_.channels, lanes_))} {}

  size_t workspace_bytes() const { return grid_.tasks() * taps_ * lanes_ * sizeof(double); }

  void operator()(const Launch& launch) const {
    auto* const sums = static_cast<double*>(launch.workspace);
    std::fill_n(sums, workspace_bytes() / sizeof(double), 0);
    ForEachTask(grid_.tasks(), [&](int task) {
      const int vector = grid_.share(task);
      ForEachImageOf(y_, grid_.part(task), grid_.parts, [&](int image, Range rows) {
        WithLanes([&](auto lanes) {
          AddRows<lanes>(
              launch.in<float>(0) + image * x_.image_stride + vector * x_.vector_stride(lanes),
              launch.in<float>(1) + image * y_.image_stride + vector * y_.vector_stride(lanes),
              rows, sums + task * taps_ * lanes);
        });
      });
    });
    for (int64_t weight = 0; weight < y_.channels * taps_; ++weight) {
      const int64_t channel = weight / taps_;
      double sum = 0;
      for (int64_t task = channel / lanes_; task < grid_.tasks(); task += grid_.shares) {
        sum += sums[(task * taps_ + weight % taps_) * lanes_ + channel % lanes_];
      }
      launch.out<float>()[weight] = static_cast<float>(sum);
    }
  }

 private:
  template <int kLanes>
  void AddRows(const float* x, const float* dy, Range rows, double* sums) const {
    const ConvGeometry& g = geometry_;
    for (int row = rows.begin; row < rows.end; ++row) {
      for (int64_t tap = 0; tap < taps_; ++tap) {
        const int64_t line = row * g.stride[0] + tap / g.kernel[1] * g.dilation[0] - g.pad[0];
        if (line < 0 || line >= x_.height) continue;
        Floats<kLanes> sum;
        RowProduct(x + line * x_.row_stride, dy + row * y_.row_stride,
                   tap % g.kernel[1] * g.dilation[1] - g.pad[1], sum);
        for (int lane = 0; lane < kLanes; ++lane) sums[tap * kLanes + lane] += sum[lane];
      }
    }
  }

  // Over the columns of dy. The first of them meets the column `shift` of x.
  template <typename Vector>
  void RowProduct(const float* x, const float* dy, int64_t shift, Vector& sum) const {
    const int64_t stride = geometry_.stride[1];
    int64_t column = CeilDiv(std::max<int64_t>(-shift, 0), stride);
    const int64_t end =
        std::min<int64_t>(y_.width, CeilDiv(std::max<int64_t>(x_.width - shift, 0), stride));
    Vector chains[4] = {};
    const auto add = [&](auto chain) {
      Vector value;
      Vector gradient;
      LoadLanes(value, x + ((column + chain) * stride + shift) * x_.pixel_stride);
      LoadLanes(gradient, dy + (column + chain) * y_.pixel_stride);
      chains[chain] += value * gradient;
    };
    for (; column + 4 <= end; column += 4) Unroll<4>(add);
    for (; column < end; ++column) add(0);
    sum = (chains[0] + chains[1]) + (chains[2] + chains[3]);
  }

  ConvGeometry geometry_;
  Planes x_, y_;
  int64_t taps_;
  int lanes_;
  TaskGrid grid_;
};

bool ChooseLongDepthwise(ConvProblem& problem) {
  const Shape& y = problem.y.shape;
  if (!SuitsOwnKernels(problem) || problem.direction != Direction::kWeights ||
      problem.geometry.groups != y[1] || problem.x.shape[1] != y[1] ||
      y.count() / y[1] < kLongSum) {
    return false;
  }
  problem.x = VectorFormat(problem.x, problem.x);
  problem.y = VectorFormat(problem.y, problem.y);
  problem.weights = problem.weights.Plain(DType::kF32);
  return true;
}

Kernel MakeLongDepthwise(const ConvProblem& problem) {
  const LongDepthwiseGradient gradient(problem);
  return {gradient, gradient.workspace_bytes(), std::string("depthwise, ") + IsaName()};
}

}  // namespace

const ConvAlgorithm kLongDepthwiseConvolution = {ChooseLongDepthwise, MakeLongDepthwise};

}  // namespace caffe::core::cpu
