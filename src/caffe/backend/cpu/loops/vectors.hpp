// The vectors of GCC and Clang, for kernels that keep their sums in registers. Loops over so few
// lanes would leave them in memory.
#pragma once

#include <cstdint>
#include <cstring>
#include <utility>

namespace caffe::core::cpu {

template <typename T, int kLanes>
struct VectorOf {
  using Type [[gnu::vector_size(sizeof(T) * kLanes)]] = T;
};
template <typename T>
struct VectorOf<T, 1> {
  using Type = T;  // GCC keeps a vector of one lane in memory.
};
template <int kLanes>
using Floats = typename VectorOf<float, kLanes>::Type;
template <int kLanes>
using Ints = typename VectorOf<int32_t, kLanes>::Type;

// Vectors pass by reference, because how they pass by value depends on the instruction set.
template <typename Vector>
void LoadLanes(Vector& vector, const void* from) {
  std::memcpy(&vector, from, sizeof(vector));
}
template <typename Vector>
void StoreLanes(const Vector& vector, void* to) {
  std::memcpy(to, &vector, sizeof(vector));
}

/// Like the reference's ReLU, it keeps a NaN.
template <typename Vector>
void RectifyLanes(Vector& vector) {
  vector = Vector{} > vector ? Vector{} : vector;
}

/// Calls `body(i)` for each i below kCount, with i as a constant.
template <int kCount, typename Body>
void Unroll(const Body& body) {
  [&]<int... kIndices>(std::integer_sequence<int, kIndices...>) {
    (body(std::integral_constant<int, kIndices>()), ...);
  }
  (std::make_integer_sequence<int, kCount>());
}

}  // namespace caffe::core::cpu
