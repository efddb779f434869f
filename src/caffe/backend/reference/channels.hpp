#pragma once

#include "caffe/base/host_device.hpp"
#include "caffe/base/shape.hpp"

namespace caffe::core::reference {

/// A plain tensor seen as batch x channels x pixels, for ops that treat each channel by itself.
struct Channels {
  int64_t batch, channels, pixels;

  static Channels Of(const Shape& shape) {
    return {shape.batch(), shape.channels(), shape.pixels()};
  }
  CAFFE_HOST_DEVICE int64_t count() const { return batch * channels * pixels; }
  /// How many elements each channel has.
  CAFFE_HOST_DEVICE int64_t members() const { return batch * pixels; }
  /// Where one of the members of channel `c` is.
  CAFFE_HOST_DEVICE int64_t Member(int64_t c, int64_t member) const {
    return (member / pixels * channels + c) * pixels + member % pixels;
  }
  CAFFE_HOST_DEVICE int64_t ChannelAt(int64_t i) const { return i / pixels % channels; }
  /// The place that element `i` would have in channels-last order.
  CAFFE_HOST_DEVICE int64_t ChannelsLast(int64_t i) const {
    return (i / pixels / channels * pixels + i % pixels) * channels + ChannelAt(i);
  }
};

}  // namespace caffe::core::reference
