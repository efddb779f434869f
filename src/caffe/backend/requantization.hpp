// The numbers that take an Int8Convolution's sums to its result, on any device.
#pragma once

#ifndef __CUDACC_RTC__
#include "caffe/ops/quantize.hpp"
#elif !defined(CAFFE_HOST_DEVICE)
#define CAFFE_HOST_DEVICE __device__
#endif

namespace caffe::core {

/// With `rounds`, a scaled sum is rounded, held between the inner bounds, and becomes
/// `inner_factor` times that plus `shift`. The addend's codes join it, and `low` and `high` clamp
/// it. It is then in the result's codes; or in real numbers, if there is an activation or no grid.
/// With `adds_last`, the addend's codes join what the activation has made of it, in the result's
/// units.
struct Requantization {
#ifndef __CUDACC_RTC__
  explicit Requantization(const Int8Convolution& op)
      : rounds(op.inner.has_value()), adds_last(op.adds_last) {
    const bool to_codes = op.output && !op.activation;
    const Grid units = to_codes ? *op.output : Grid{};
    shift = static_cast<float>(units.zero_point);
    const auto in_units = [&](float real) {
      const float value = real / units.scale + shift;
      return to_codes ? std::clamp<float>(value, 0, Grid::kLastCode) : value;
    };
    low = in_units(op.low);
    high = in_units(op.high);
    bias_factor = 1 / op.inner.value_or(units).scale;
    sum_factor = op.input.scale * bias_factor;
    if (op.inner) {
      inner_low = static_cast<float>(-op.inner->zero_point);
      inner_high = inner_low + Grid::kLastCode;
      inner_factor = op.inner->scale / units.scale;
    }
    if (op.output) {
      output_factor = 1 / op.output->scale;
      output_shift = static_cast<float>(op.output->zero_point);
    }
    if (op.addend) {
      addend_factor = adds_last ? op.addend->scale * output_factor : op.addend->scale / units.scale;
      (adds_last ? output_shift : shift) -=
          addend_factor * static_cast<float>(op.addend->zero_point);
    }
  }
#endif

  /// A channel's sum is scaled by the first, and gets the second added.
  CAFFE_HOST_DEVICE float Factor(float weight_scale) const { return weight_scale * sum_factor; }
  CAFFE_HOST_DEVICE float Offset(float bias) const {
    return bias * bias_factor + (rounds ? 0 : shift);
  }

  bool rounds, adds_last;
  float sum_factor = 0, bias_factor = 0;
  float inner_low = 0, inner_high = 0, inner_factor = 0, shift = 0, addend_factor = 0;
  float low = 0, high = 0;
  /// From an activation's real result to codes.
  float output_factor = 1, output_shift = 0;
};

}  // namespace caffe::core
