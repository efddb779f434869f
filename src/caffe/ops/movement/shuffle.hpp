#pragma once

#include <numeric>

#include "caffe/ops/op.hpp"

namespace caffe::core {

/// parts... -> parts...: concatenates the inputs' channels, applies ShuffleNet's channel shuffle
/// with `groups` groups, and slices the result into the outputs. An absent input stands for zeros,
/// and outputs may be absent.
struct ShuffleChannels {
  static constexpr std::string_view kName = "ShuffleChannels";
  static constexpr size_t kMostParts = 4;
  int64_t groups;
  /// The channels of each part.
  std::vector<int64_t> input_sizes, output_sizes;

  int64_t channels() const { return std::reduce(input_sizes.begin(), input_sizes.end()); }

  struct Source {
    int input;
    int64_t channel;
  };
  Source SourceOf(int output, int64_t channel) const {
    channel = std::reduce(output_sizes.begin(), output_sizes.begin() + output, channel);
    Source source{0, channel % groups * (channels() / groups) + channel / groups};
    while (source.channel >= input_sizes[source.input])
      source.channel -= input_sizes[source.input++];
    return source;
  }

  void Differentiate(Tape& tape) const {
    std::vector<ValueId> gradients(output_sizes.size());
    for (int k = 0; k < std::ssize(gradients); ++k) gradients[k] = tape.dy(k);
    std::vector<int> inputs(input_sizes.size());
    std::iota(inputs.begin(), inputs.end(), 0);
    tape.Emit(ShuffleChannels{channels() / groups, output_sizes, input_sizes}, gradients, inputs);
  }
};

}  // namespace caffe::core
