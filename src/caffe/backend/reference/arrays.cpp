#include "caffe/backend/reference/arrays.hpp"

#include <numbers>

#include "caffe/backend/reference/loops.hpp"
#include "caffe/base/random.hpp"

namespace caffe::core::reference {

static Launch OnGpuStream(Stream stream) {
  return {Device::kGpu, stream, {}, {}, nullptr, nullptr};
}

template <typename T>
void MapOnGpu(ArrayFunction function, const ArrayCall<T>& call, int count, T* y, Stream stream) {
  ForEach(OnGpuStream(stream), count,
          [=] CAFFE_HOST_DEVICE(int64_t i) { y[i] = call(function, i); });
}

template <typename T>
void SetOnGpu(T value, int count, T* y) {
  ForEach(OnGpuStream(kMainStream), count, [=] CAFFE_HOST_DEVICE(int64_t i) { y[i] = value; });
}

void FlagDifferenceOnGpu(const uint32_t* a, const uint32_t* b, int64_t count, int* flag) {
  ForEach(OnGpuStream(kMainStream), count, [=] CAFFE_HOST_DEVICE(int64_t i) {
    if (a[i] != b[i]) *flag = 1;
  });
}

/// Strictly between 0 and 1.
CAFFE_HOST_DEVICE inline double UnitDouble(uint32_t high, uint32_t low) {
  return (static_cast<double>(uint64_t{high} << 20 | low >> 12) + 0.5) * 0x1p-52;
}

CAFFE_HOST_DEVICE inline double DrawOne(const Distribution& from, const RandomBits& bits) {
  if (from.kind == Distribution::Kind::kBits) return bits.word[0];
  const double unit = UnitDouble(bits.word[0], bits.word[1]);
  if (from.kind == Distribution::Kind::kBernoulli) return unit < from.a ? 1 : 0;
  if (from.kind == Distribution::Kind::kUniform) return from.a + (from.b - from.a) * unit;
  const double angle = 2 * std::numbers::pi * UnitDouble(bits.word[2], bits.word[3]);
  return from.a + from.b * std::sqrt(-2 * std::log(unit)) * std::cos(angle);
}

template <typename T>
void DrawOnGpu(const Distribution& distribution, uint64_t key, int count, T* y) {
  ForEach(OnGpuStream(kMainStream), count, [=] CAFFE_HOST_DEVICE(int64_t i) {
    y[i] = static_cast<T>(DrawOne(distribution, Philox(key, 0, i)));
  });
}

template void MapOnGpu(ArrayFunction, const ArrayCall<float>&, int, float*, Stream);
template void MapOnGpu(ArrayFunction, const ArrayCall<double>&, int, double*, Stream);
template void SetOnGpu(float, int, float*);
template void SetOnGpu(double, int, double*);
template void SetOnGpu(int, int, int*);
template void SetOnGpu(unsigned int, int, unsigned int*);
template void DrawOnGpu(const Distribution&, uint64_t, int, float*);
template void DrawOnGpu(const Distribution&, uint64_t, int, double*);
template void DrawOnGpu(const Distribution&, uint64_t, int, int*);
template void DrawOnGpu(const Distribution&, uint64_t, int, unsigned int*);

}  // namespace caffe::core::reference
