// Quantisation to 8 bits. Layers emit Quantize and QuantizeWeights, which round real numbers and so
// define the result. For inference, compiler/passes/int8.cpp makes the other ops of them.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <optional>
#include <span>

#include "caffe/ops/expression/expr.hpp"
#include "caffe/ops/pooling/pooling.hpp"
#include "caffe/ops/product/convolution.hpp"

namespace caffe::core {

/// The real numbers (code - zero_point) * scale, for the codes from 0 to kLastCode.
struct Grid {
  static constexpr int kLastCode = 255;
  float scale = 1;
  int zero_point = 0;

  /// The nearest code, or of two the one at an even distance from the zero point. NaN gets 0.
  Expr Encode(const Expr& x) const {
    const Expr code = Round(x / scale) + zero_point;
    return Select(code > 0, Select(code > kLastCode, kLastCode, code), 0);
  }
  /// What the result of Encode was before it was rounded and clamped, for a reader that does both.
  static Expr Unrounded(const Expr& code) {
    const auto argument = [](const Expr& e, Primitive of, int i) {
      return e.primitive() == of ? e.arguments()[i] : e;
    };
    const Expr sum = argument(argument(code, Primitive::kSelect, 1), Primitive::kSelect, 2);
    const Expr whole = argument(sum, Primitive::kAdd, 0);
    if (whole.primitive() != Primitive::kRound) return code;
    return sum.primitive() == Primitive::kAdd ? whole.arguments()[0] + sum.arguments()[1]
                                              : whole.arguments()[0];
  }
  Expr Decode(const Expr& code) const { return (code - zero_point) * scale; }
  /// The code here of the value that `code` stands for in `other`.
  uint8_t Recode(int code, const Grid& other) const {
    const float value = static_cast<float>(code - other.zero_point) * other.scale;
    return static_cast<uint8_t>(std::clamp<float>(
        std::nearbyint(value / scale) + static_cast<float>(zero_point), 0, kLastCode));
  }
  bool operator==(const Grid&) const = default;
};

/// x -> the nearest value of the grid. It has no kernel: a pass writes it as a region.
struct Quantize {
  static constexpr std::string_view kName = "Quantize";
  Grid grid;
};

/// weights -> the nearest multiples of a scale for each row, that is for each output. The gradient
/// passes unchanged.
struct QuantizeWeights {
  static constexpr std::string_view kName = "QuantizeWeights";
  int bits = 8;
  /// One, or one for each row. Without any, a row's largest magnitude gets the last code.
  std::vector<float> scales;

  int last_code() const { return (1 << (bits - 1)) - 1; }

  template <typename T>
  T ScaleOf(int64_t index, std::span<const T> row) const {
    if (!scales.empty()) return scales[scales.size() > 1 ? index : 0];
    return FittingScale(row.data(), std::ssize(row), last_code());
  }
  template <typename T>
  T Encode(T weight, T scale) const {
    return Encode(weight, scale, last_code());
  }

  template <typename T>
  CAFFE_HOST_DEVICE static T FittingScale(const T* row, int64_t length, int last_code) {
    T largest = 0;
    for (int64_t i = 0; i < length; ++i) largest = std::max(largest, std::abs(row[i]));
    return std::max<T>(largest / last_code, std::numeric_limits<float>::min());
  }
  template <typename T>
  CAFFE_HOST_DEVICE static T Encode(T weight, T scale, int last_code) {
    return std::clamp<T>(std::rint(weight / scale), -last_code - 1, last_code);
  }

  void Differentiate(Tape& tape) const { tape.Pass(0, tape.dy()); }
};

/// weights -> their codes, in bytes that only this back end's Int8Convolution can read, and each
/// output's scale. The provider chooses the size of the first.
struct PackInt8Weights {
  static constexpr std::string_view kName = "PackInt8Weights";
  enum Out { kCodes, kScales };
  QuantizeWeights rounding;
  ConvGeometry geometry;
  /// As a Convolution would take them.
  Shape weights;
  /// Of the codes that they will multiply.
  int zero_point;
};

/// A convolution or an inner product of codes, summed exactly. The real result and its bias then go
/// through the steps below, in their order.
struct Int8Convolution {
  static constexpr std::string_view kName = "Int8Convolution";
  enum In { kX, kCodes, kScales, kBias, kAddend };
  /// kMeans is optional, for real results: that of each channel of each image.
  enum Out { kY, kMeans };
  ConvGeometry geometry;
  Shape weights;
  Grid input;

  /// Rounds to this grid.
  std::optional<Grid> inner;
  /// Adds kAddend, which has codes of this grid.
  std::optional<Grid> addend;
  /// Clamps.
  float low = -std::numeric_limits<float>::infinity();
  float high = std::numeric_limits<float>::infinity();
  /// Applies this function of its one operand.
  std::optional<Expr> activation;
  /// Whether the addend comes only now, after an activation.
  bool adds_last = false;
  /// Gives codes of this grid, in place of real numbers.
  std::optional<Grid> output;
};

/// A MaxPool of the codes of images with two axes.
struct Int8MaxPool {
  static constexpr std::string_view kName = "Int8MaxPool";
  PoolGeometry geometry;
  int zero_point;
};

/// A Concat of codes along the channels.
struct Int8Concat {
  static constexpr std::string_view kName = "Int8Concat";
  using Table = std::array<uint8_t, Grid::kLastCode + 1>;
  /// For each part that has another grid than the result, what each of its codes becomes.
  std::vector<std::optional<Table>> tables;
};

/// Repeats each row or column of an image of codes, as often as the result's shape says.
struct Int8Repeat {
  static constexpr std::string_view kName = "Int8Repeat";
  int axis;

  /// How many codes of a channels-last image are repeated together.
  int64_t Run(const Shape& image) const { return image.channels() * image.count(axis + 1); }
};

}  // namespace caffe::core
