// The `Math` of ops/expression/primitives.hpp in fp32, without calls or branches, so that loops
// over it vectorise. Each function is within a few units in the last place.
#pragma once

#include <bit>
#include <cmath>
#include <cstdint>

namespace caffe::core {

class VectorMath {
 public:
  static float Divide(float a, float b) { return a / b; }

  static float Exp(float x) {
    // The power is in two factors, each of which a float can hold.
    const Reduced r = Reduce(std::fabs(x) > 105 ? std::copysign(105.F, x) : x);
    const int32_t half = r.exponent >> 1;
    return (r.expm1 + 1) * PowerOfTwo(half) * PowerOfTwo(r.exponent - half);
  }

  static float Expm1(float x) {
    const Reduced r = Reduce(std::fabs(x) > 105 ? std::copysign(105.F, x) : x);
    const int32_t half = r.exponent >> 1;
    const float low = PowerOfTwo(half), high = PowerOfTwo(r.exponent - half);
    return (r.expm1 * low + (low - PowerOfTwo(half - r.exponent))) * high;
  }

  static float Tanh(float x) {
    constexpr float kSaturated = 10;
    const Reduced r = Reduce(2 * (std::fabs(x) > kSaturated ? std::copysign(kSaturated, x) : x));
    const float power = PowerOfTwo(r.exponent), e = r.expm1 * power + (power - 1);
    return e / (e + 2);
  }

  /// For x <= 0. Where the result is denormal, it may be 0, as may that of Sigmoid.
  static float ExpOfNegative(float x) {
    return ExpInRange(lowest_exponent_ > x ? lowest_exponent_ : x);
  }

  static float Sigmoid(float x) {
    x = highest_logit_ < x ? highest_logit_ : x;
    x = lowest_logit_ > x ? lowest_logit_ : x;
    return 1 / (ExpInRange(-x) + 1);
  }

  static float Log(float x) {
    constexpr int32_t kRootOfHalf = 0x3f3504f3;
    const bool denormal = x < 0x1p-126F;
    const auto bits = std::bit_cast<uint32_t>(denormal ? x * 0x1p23F : x);
    // x = m * 2^k, where m is within a factor of the root of 2 from 1.
    const int32_t k = static_cast<int32_t>(bits - kRootOfHalf) >> 23;
    const float m = std::bit_cast<float>(bits - (static_cast<uint32_t>(k) << 23));
    const float whole = static_cast<float>(k) - (denormal ? 23.F : 0.F);
    const float s = (m - 1) / (m + 1);  // log m = 2 artanh s
    const float tail = s * s * s * Polynomial(s * s, 2.F / 3, 2.F / 5, 2.F / 7, 2.F / 9);
    const float value = whole * kLn2Head + (2 * s + (tail + whole * kLn2Tail));
    const float otherwise = x == 0 ? -INFINITY : x < 0 ? NAN : x;
    return IsPositiveAndFinite(x) ? value : otherwise;
  }

  static float Log1p(float x) {
    const float sum = 1 + x;
    const float lost = (x - (sum - 1)) / sum;
    return Log(sum) + (IsPositiveAndFinite(sum) ? lost : 0);
  }

  static float Erf(float x) {
    x = erf_limit_ < x ? erf_limit_ : x;
    x = -erf_limit_ > x ? -erf_limit_ : x;
    const float square = x * x;
    float y = x *
              Polynomial(square, 1.12837911F, 0.193545505F, 0.0531018078F, 0.00388336461F,
                         0.00028456669F, 1.98678276e-06F) /
              Polynomial(square, 1.F, 0.504857779F, 0.115350187F, 0.0152072916F, 0.00118557678F,
                         3.74202209e-05F);

    y = one_ < y ? one_ : y;
    return -one_ > y ? -one_ : y;
  }

 private:
  static constexpr float kRounder = 0x1.8p23F;  // Adding it leaves an integer in the low bits.
  static constexpr float kLog2E = 1.44269504F, kLn2Head = 0x1.62ep-1F, kLn2Tail = 3.19461849e-5F;

  // Were these constants, GCC would fold the results at the limits and blend them in, at four times
  // the cost of a minimum and a maximum.
  static inline float lowest_exponent_ = -88, lowest_logit_ = -89, highest_logit_ = 87,
                      erf_limit_ = 4, one_ = 1;

  /// At -88 the power's exponent is 0, and at 89 it is 255, which make it 0 and infinite.
  static float ExpInRange(float x) {
    constexpr float kBiasedRounder = kRounder + 127;
    const float shifted = kBiasedRounder + x * kLog2E;
    const float whole = kBiasedRounder - shifted;
    const float r = whole * kLn2Head + x + whole * kLn2Tail;
    return std::bit_cast<float>(std::bit_cast<uint32_t>(shifted) << 23) *
           Polynomial(r, 1.F, 0.999999702F, 0.499991506F, 0.166676357F, 0.0418979339F,
                      0.00829030294F);
  }

  static bool IsPositiveAndFinite(float x) { return std::bit_cast<uint32_t>(x) - 1 < 0x7f7fffffU; }

  /// The coefficients start with the constant term. Those above are series, or minimax fits.
  template <typename... Rest>
  static float Polynomial([[maybe_unused]] float x, float first, Rest... rest) {
    if constexpr (sizeof...(rest) > 0) first += x * Polynomial(x, rest...);
    return first;
  }

  /// e^x = (1 + expm1) * 2^exponent
  struct Reduced {
    float expm1;
    int32_t exponent;
  };

  static Reduced Reduce(float x) {
    const float shifted = x * kLog2E + kRounder;
    const float whole = shifted - kRounder;
    const float r = x - whole * kLn2Head - whole * kLn2Tail;
    return {
        r + r * r * Polynomial(r, 0.5F, 1.F / 6, 1.F / 24, 1.F / 120, 1.F / 720, 1.F / 5040),
        static_cast<int32_t>(std::bit_cast<uint32_t>(shifted) - std::bit_cast<uint32_t>(kRounder))};
  }

  static float PowerOfTwo(int32_t exponent) {
    return std::bit_cast<float>((static_cast<uint32_t>(exponent) + 127) << 23);
  }
};

}  // namespace caffe::core
