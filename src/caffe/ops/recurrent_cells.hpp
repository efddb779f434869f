// What one unit of a Recurrence computes in one step. A cell is made from its gates' sums and its
// carried c; the backward pass makes it again. `Math` has the functions Sigmoid and Tanh.
#pragma once

#ifdef __CUDACC_RTC__
#define CAFFE_HOST_DEVICE
#else
#include "caffe/base/host_device.hpp"
#endif

namespace caffe::core {

/// flag * value, except that a new sequence also forgets a value that is not finite.
template <typename Real>
CAFFE_HOST_DEVICE Real Carried(Real flag, Real value) {
  return flag == 0 ? Real(0) : flag * value;
}

template <typename Real, typename Math>
struct TanhCell {
  static constexpr int kGates = 1;
  static constexpr bool kHasC = false;

  CAFFE_HOST_DEVICE TanhCell(const Real* sums, Real /*carried_c*/) : h(Math::Tanh(sums[0])) {}

  CAFFE_HOST_DEVICE Real Backward(Real dh, Real /*dc*/, Real* dsums) const {
    dsums[0] = dh * (1 - h * h);
    return 0;
  }

  Real h, c = 0;
};

template <typename Real, typename Math>
struct LstmCell {
  static constexpr int kGates = 4;
  static constexpr bool kHasC = true;

  CAFFE_HOST_DEVICE LstmCell(const Real* sums, Real carried_c)
      : input(Math::Sigmoid(sums[0])),
        forget(Math::Sigmoid(sums[1])),
        output(Math::Sigmoid(sums[2])),
        candidate(Math::Tanh(sums[3])),
        carried_c(carried_c),
        c(forget * carried_c + input * candidate),
        squashed(Math::Tanh(c)),
        h(output * squashed) {}

  /// Writes the gradients of the sums, and returns that of the carried c.
  CAFFE_HOST_DEVICE Real Backward(Real dh, Real dc, Real* dsums) const {
    dc += dh * output * (1 - squashed * squashed);
    dsums[0] = dc * candidate * input * (1 - input);
    dsums[1] = dc * carried_c * forget * (1 - forget);
    dsums[2] = dh * squashed * output * (1 - output);
    dsums[3] = dc * input * (1 - candidate * candidate);
    return dc * forget;
  }

  Real input, forget, output, candidate, carried_c, c, squashed, h;
};

template <typename Real, typename Math>
struct GruCell {
  static constexpr int kGates = 4;
  static constexpr bool kHasC = true;

  CAFFE_HOST_DEVICE GruCell(const Real* sums, Real carried_c)
      : reset(Math::Sigmoid(sums[0])),
        update(Math::Sigmoid(sums[1])),
        feedback(sums[3]),
        candidate(Math::Tanh(sums[2] + reset * feedback)),
        carried_c(carried_c),
        c(candidate + update * (carried_c - candidate)),
        h(c) {}

  CAFFE_HOST_DEVICE Real Backward(Real dh, Real dc, Real* dsums) const {
    dc += dh;
    dsums[2] = dc * (1 - update) * (1 - candidate * candidate);
    dsums[0] = dsums[2] * feedback * reset * (1 - reset);
    dsums[1] = dc * (carried_c - candidate) * update * (1 - update);
    dsums[3] = dsums[2] * reset;
    return dc * update;
  }

  Real reset, update, feedback, candidate, carried_c, c, h;
};

}  // namespace caffe::core
