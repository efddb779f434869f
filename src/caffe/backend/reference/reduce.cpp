#include "caffe/ops/reduce.hpp"

#include <cmath>

#include "caffe/backend/reference/long_loops.hpp"
#include "caffe/backend/reference/warps.hpp"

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
  ForEachInWarps(launch, op.axes.samples(), op.axes.classes,
                 [=] CAFFE_HOST_DEVICE(int64_t sample, Warp warp) {
                   const T* scores = x + op.axes.First(sample);
                   T* positions = y + result.First(sample);
                   T* values = positions + (result.classes - op.k) * inner;
                   const auto better = [&](int64_t a, int64_t b) {
                     return Outranks(op, scores[a * inner], a, scores[b * inner], b);
                   };
                   int64_t previous = -1;
                   for (int64_t place = 0; place < op.k; ++place) {
                     int64_t best = -1;
                     for (int64_t c = warp.member; c < op.axes.classes; c += warp.size) {
                       if ((place == 0 || better(previous, c)) && (best < 0 || better(c, best)))
                         best = c;
                     }
                     previous = best = warp.Best(best, better);
                     if (op.positions && warp.member == 0)
                       positions[place * inner] = static_cast<T>(best);
                     if (op.values && warp.member == 0)
                       values[place * inner] = scores[best * inner];
                   }
                 });
}

[[maybe_unused]] static const bool kReduceKernels[] = {
    Register<Reduce>(RunReduce<float>, RunReduce<double>, PartialSums),
    Register<Grad<Reduce>>(RunReduceGrad<float>, RunReduceGrad<double>),
    Register<TopK>(RunTopK<float>, RunTopK<double>),
};

}  // namespace caffe::core::reference
