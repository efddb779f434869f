// The `Math` of ops/expression/primitives.hpp in fp32, without calls or branches, so that loops
// over it vectorise. Each function is within a few units in the last place.
#pragma once

#include <bit>
#include <cstdint>

namespace caffe::core {

class VectorMath {
 public:
  static float Divide(float a, float b) { return a / b; }

  static float Exp(float x) {
    const Reduced r = Reduce(x);
    return (r.expm1 + 1) * r.low_power * r.high_power;
  }

  static float Expm1(float x) {
    const Reduced r = Reduce(x);
    const float power = r.low_power * r.high_power;
    return x > 40 ? Exp(x) : r.expm1 * power + (power - 1);
  }

  static float Tanh(float x) {
    constexpr float kSaturated = 10;
    const float e = Expm1(2 * (x > kSaturated ? kSaturated : x));
    return e / (e + 2);
  }

 private:
  /// e^x = (1 + expm1) * 2^k. The power is in two factors, each of which a float can hold.
  struct Reduced {
    float expm1, low_power, high_power;
  };

  static Reduced Reduce(float x) {
    constexpr float kRounder = 0x1.8p23F;  // Adding it leaves the nearest integer in the low bits.
    constexpr float kLog2E = 1.44269504F, kLn2Head = 0x1.62ep-1F, kLn2Tail = 3.19461849e-5F;
    x = x < -105 ? -105 : x > 90 ? 90 : x;
    const float shifted = x * kLog2E + kRounder;
    const float whole = shifted - kRounder;
    const auto k =
        static_cast<int32_t>(std::bit_cast<uint32_t>(shifted) - std::bit_cast<uint32_t>(kRounder));
    const float r = x - whole * kLn2Head - whole * kLn2Tail;
    const float tail = 1.F / 24 + r * (1.F / 120 + r * (1.F / 720 + r * (1.F / 5040)));
    const auto power = [](int32_t exponent) {
      return std::bit_cast<float>((static_cast<uint32_t>(exponent) + 127) << 23);
    };
    return {r + r * r * (0.5F + r * (1.F / 6 + r * tail)), power(k >> 1), power(k - (k >> 1))};
  }
};

}  // namespace caffe::core
