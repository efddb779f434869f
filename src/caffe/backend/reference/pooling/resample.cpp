#include "caffe/ops/pooling/resample.hpp"

#include "caffe/backend/reference/long_loops.hpp"
#include "caffe/device/memory.hpp"
#include "caffe/ops/loss/softmax.hpp"

namespace caffe::core::reference {

/// The value at a tap of a row.
template <typename T>
CAFFE_HOST_DEVICE T ValueAt(const T* row, ResampleAxis::Tap tap) {
  return tap.share == 0 ? row[tap.at] : (1 - tap.share) * row[tap.at] + tap.share * row[tap.at + 1];
}

template <typename T>
void RunResample(const Resample& op, const Signature& operands, const Launch& launch) {
  const Shape& shape = operands.in[0].shape;
  const int64_t height = shape[2], width = shape[3];
  const T* x = launch.in<T>(0);
  T* y = launch.out<T>();
  ForEachRun(launch, shape.count(0, 2) * op.rows.results, op.columns.results,
             [=] CAFFE_HOST_DEVICE(int64_t line, int64_t from, int64_t to) {
               const auto down = op.rows.TapOf(static_cast<int>(line % op.rows.results));
               const T* upper = x + (line / op.rows.results * height + down.at) * width;
               for (int64_t j = from; j < to; ++j) {
                 const auto across = op.columns.TapOf(static_cast<int>(j));
                 T value = ValueAt(upper, across);
                 if (down.share != 0)
                   value = (1 - down.share) * value + down.share * ValueAt(upper + width, across);
                 y[line * op.columns.results + j] = value;
               }
             });
}

template <typename T>
void RunResampleGrad(const Grad<Resample>& grad, const Signature& operands, const Launch& launch) {
  const ResampleAxis rows = grad.forward.rows, columns = grad.forward.columns;
  const Shape& shape = operands.out[0].shape;
  const int64_t height = shape[2], width = shape[3];
  const T* dy = launch.in<T>(0);
  T* dx = launch.out<T>();
  ForEach(launch, shape.count(), [=] CAFFE_HOST_DEVICE(int64_t i) {
    const auto row = static_cast<int>(i / width % height), column = static_cast<int>(i % width);
    const T* plane = dy + i / width / height * rows.results * columns.results;
    const int left = columns.Begin(column), right = columns.End(column), bottom = rows.End(row);
    double sum = 0;
    for (int r = rows.Begin(row); r < bottom; ++r) {
      const T row_weight = rows.Weight(r, row);
      for (int c = left; c < right && row_weight != 0; ++c) {
        const T weight = row_weight * columns.Weight(c, column);
        if (weight != 0) sum += weight * plane[int64_t{r} * columns.results + c];
      }
    }
    dx[i] = static_cast<T>(sum);
  });
}

/// Safe against other threads that do the same.
CAFFE_HOST_DEVICE inline void RaiseTo(int& cell, int value) {
#ifdef __CUDA_ARCH__
  atomicMax(&cell, value);
#else
  int seen = __atomic_load_n(&cell, __ATOMIC_RELAXED);
  while (seen < value && !__atomic_compare_exchange_n(&cell, &seen, value, /*weak=*/true,
                                                      __ATOMIC_RELAXED, __ATOMIC_RELAXED)) {
  }
#endif
}

/// Where in the large tensor element `i` of the small one belongs, or -1.
template <typename T>
struct UnpoolPlaces {
  const T* places;
  int64_t small_pixels, large_pixels;
  LabelFault* fault;

  CAFFE_HOST_DEVICE int64_t operator()(int64_t i) const {
    const int place = LabelRule{true, -1}.Class(places[i], large_pixels, fault);
    return place < 0 ? -1 : i / small_pixels * large_pixels + place;
  }
};

static int64_t UnpoolScratch(const Unpool&, const Signature& operands) {
  return CeilDiv(operands.out[0].shape.count(), sizeof(double) / sizeof(int));
}

template <typename T>
void RunUnpool(const Unpool&, const Signature& operands, const Launch& launch) {
  const Shape &small = operands.in[0].shape, &large = operands.out[0].shape;
  const UnpoolPlaces<T> place_of{launch.in<T>(Unpool::kPlaces), small.pixels(), large.pixels(),
                                 launch.fault};
  const T* x = launch.in<T>(Unpool::kX);
  T* y = launch.out<T>();
  // For each result, 1 more than the index of its value.
  int* winners = static_cast<int*>(launch.workspace);
  ZeroBytes(launch.device, winners, large.count() * sizeof(int), launch.stream);
  ForEach(launch, small.count(), [=] CAFFE_HOST_DEVICE(int64_t i) {
    if (const int64_t place = place_of(i); place >= 0)
      RaiseTo(winners[place], static_cast<int>(i + 1));
  });
  ForEach(launch, large.count(),
          [=] CAFFE_HOST_DEVICE(int64_t i) { y[i] = winners[i] > 0 ? x[winners[i] - 1] : T(0); });
}

template <typename T>
void RunUnpoolGrad(const Grad<Unpool>&, const Signature& operands, const Launch& launch) {
  const Shape &small = operands.out[0].shape, &large = operands.in[0].shape;
  const UnpoolPlaces<T> place_of{launch.in<T>(1), small.pixels(), large.pixels(), launch.fault};
  const T* dy = launch.in<T>(0);
  T* dx = launch.out<T>();
  ForEach(launch, small.count(), [=] CAFFE_HOST_DEVICE(int64_t i) {
    const int64_t place = place_of(i);
    dx[i] = place < 0 ? T(0) : dy[place];
  });
}

[[maybe_unused]] static const bool kResampleKernels[] = {
    Register<Resample>(RunResample<float>, RunResample<double>),
    Register<Grad<Resample>>(RunResampleGrad<float>, RunResampleGrad<double>),
    Register<Unpool>(RunUnpool<float>, RunUnpool<double>, UnpoolScratch),
    Register<Grad<Unpool>>(RunUnpoolGrad<float>, RunUnpoolGrad<double>),
};

}  // namespace caffe::core::reference
