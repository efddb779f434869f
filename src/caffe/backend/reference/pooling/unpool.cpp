#include "caffe/ops/pooling/unpool.hpp"

#include "caffe/backend/reference/loops.hpp"
#include "caffe/device/memory.hpp"
#include "caffe/ops/loss/softmax.hpp"

namespace caffe::core::reference {

/// An atomic maximum.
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

[[maybe_unused]] static const bool kUnpoolKernels[] = {
    Register<Unpool>(RunUnpool<float>, RunUnpool<double>, UnpoolScratch),
    Register<Grad<Unpool>>(RunUnpoolGrad<float>, RunUnpoolGrad<double>),
};

}  // namespace caffe::core::reference
