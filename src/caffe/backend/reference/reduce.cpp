#include "caffe/ops/reduce.hpp"

#include <cmath>

#include "caffe/backend/reference/long_loops.hpp"

namespace caffe::core::reference {

template <typename T>
void RunReduce(const Reduce& op, const Signature&, const Launch& launch) {
  const T* x = launch.in<T>(0);
  T* y = launch.out<T>();
  SumEachLong(
      launch, op.rows, op.length,
      [=] CAFFE_HOST_DEVICE(int64_t row, int64_t j) {
        const T value = x[row * op.length + j];
        if (op.term == Reduce::Term::kPlain) return value;
        return op.term == Reduce::Term::kSquare ? value * value : std::abs(value);
      },
      [=] CAFFE_HOST_DEVICE(int64_t row, double sum) { y[row] = static_cast<T>(op.factor * sum); });
}

template <typename T>
void RunReduceGrad(const Grad<Reduce>& grad, const Signature&, const Launch& launch) {
  const Reduce op = grad.forward;
  const T* dy = launch.in<T>(0);
  const T* x = launch.in<T>(1);
  T* dx = launch.out<T>();
  ForEachRun(launch, op.rows, op.length,
             [=] CAFFE_HOST_DEVICE(int64_t row, int64_t from, int64_t to) {
               const T factor = dy[row] * static_cast<T>(op.factor);
               for (int64_t i = row * op.length + from; i < row * op.length + to; ++i) {
                 T slope = 1;
                 if (op.term == Reduce::Term::kSquare) slope = 2 * x[i];
                 if (op.term == Reduce::Term::kAbsolute) slope = T((x[i] > 0) - (x[i] < 0));
                 dx[i] = factor * slope;
               }
             });
}

/// Stores the mean of each row of a * b, where a null `b` stands for ones.
template <typename T>
void RowMeans(const Launch& launch, const Standardize& op, const T* a, const T* b, double* means) {
  SumEachLong(
      launch, op.rows, op.length,
      [=] CAFFE_HOST_DEVICE(int64_t row, int64_t j) {
        const int64_t i = row * op.length + j;
        return b != nullptr ? a[i] * b[i] : a[i];
      },
      [=] CAFFE_HOST_DEVICE(int64_t row, double sum) {
        means[row] = sum / static_cast<double>(op.length);
      });
}

template <typename T>
void RunStandardize(const Standardize& op, const Signature&, const Launch& launch) {
  const T* x = launch.in<T>(0);
  T* y = launch.out<T>(Standardize::kY);
  T* gains = launch.out<T>(Standardize::kGains);
  double* means = AfterPartialSums(launch);
  RowMeans<T>(launch, op, x, nullptr, means);
  SumEachLong(
      launch, op.rows, op.by_deviation ? op.length : 0,
      [=] CAFFE_HOST_DEVICE(int64_t row, int64_t j) {
        const double centred = x[row * op.length + j] - means[row];
        return centred * centred;
      },
      [=] CAFFE_HOST_DEVICE(int64_t row, double sum) {
        const double deviation = std::sqrt(sum / static_cast<double>(op.length));
        gains[row] = op.by_deviation ? static_cast<T>(1 / (deviation + op.epsilon)) : T(1);
      });
  ForEachRun(launch, op.rows, op.length,
             [=] CAFFE_HOST_DEVICE(int64_t row, int64_t from, int64_t to) {
               const auto mean = static_cast<T>(means[row]);
               const T gain = gains[row];
               for (int64_t i = row * op.length + from; i < row * op.length + to; ++i) {
                 y[i] = (x[i] - mean) * gain;
               }
             });
}

template <typename T>
void RunStandardizeGrad(const Grad<Standardize>& grad, const Signature&, const Launch& launch) {
  const Standardize op = grad.forward;
  const T* dy = launch.in<T>(0);
  const T* y = launch.in<T>(1);
  const T* gains = launch.in<T>(2);
  T* dx = launch.out<T>();
  double* means = AfterPartialSums(launch);
  double* overlaps = means + op.rows;
  RowMeans<T>(launch, op, dy, nullptr, means);
  if (op.by_deviation) RowMeans<T>(launch, op, dy, y, overlaps);
  ForEachRun(launch, op.rows, op.length,
             [=] CAFFE_HOST_DEVICE(int64_t row, int64_t from, int64_t to) {
               for (int64_t i = row * op.length + from; i < row * op.length + to; ++i) {
                 const T along_y = op.by_deviation ? y[i] * static_cast<T>(overlaps[row]) : T(0);
                 dx[i] = (dy[i] - static_cast<T>(means[row]) - along_y) * gains[row];
               }
             });
}

static int64_t OneMeanPerRow(const Standardize& op, const Signature&) {
  return kPartialSums + op.rows;
}

static int64_t TwoMeansPerRow(const Grad<Standardize>& op, const Signature&) {
  return kPartialSums + 2 * op.forward.rows;
}

/// TopK's order: whether value `a` at position `i` comes before `b` at `j`.
template <typename T>
CAFFE_HOST_DEVICE bool Outranks(const TopK& op, T a, int64_t i, T b, int64_t j) {
  if (a > b || a < b) return a > b;
  if (std::isnan(a) != std::isnan(b)) return std::isnan(a);
  return op.prefer_first ? i < j : i > j;
}

template <typename T>
void RunTopK(const TopK& op, const Signature&, const Launch& launch) {
  const T* x = launch.in<T>(0);
  T* y = launch.out<T>();
  const int64_t inner = op.axes.inner;
  const ClassAxes result{op.axes.outer, op.positions && op.values ? 2 * op.k : op.k, inner};
  ForEach(launch, op.axes.samples(), [=] CAFFE_HOST_DEVICE(int64_t sample) {
    const T* scores = x + op.axes.First(sample);
    T* positions = y + result.First(sample);
    T* values = positions + (result.classes - op.k) * inner;
    int64_t previous = -1;
    for (int64_t place = 0; place < op.k; ++place) {
      int64_t best = -1;
      for (int64_t c = 0; c < op.axes.classes; ++c) {
        const T score = scores[c * inner];
        if (place > 0 && !Outranks(op, scores[previous * inner], previous, score, c)) continue;
        if (best < 0 || Outranks(op, score, c, scores[best * inner], best)) best = c;
      }
      if (op.positions) positions[place * inner] = static_cast<T>(best);
      if (op.values) values[place * inner] = scores[best * inner];
      previous = best;
    }
  });
}

[[maybe_unused]] static const bool kReduceKernels[] = {
    Register<Reduce>(RunReduce<float>, RunReduce<double>, PartialSums),
    Register<Grad<Reduce>>(RunReduceGrad<float>, RunReduceGrad<double>),
    Register<Standardize>(RunStandardize<float>, RunStandardize<double>, OneMeanPerRow),
    Register<Grad<Standardize>>(RunStandardizeGrad<float>, RunStandardizeGrad<double>,
                                TwoMeansPerRow),
    Register<TopK>(RunTopK<float>, RunTopK<double>),
};

}  // namespace caffe::core::reference
