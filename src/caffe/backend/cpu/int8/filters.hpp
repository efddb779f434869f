// How the codes of an int8 convolution's weights lie in memory.
//
// The kernels multiply words of 32 bits, lane by lane, and add up the products within a word.
#pragma once

#include <vector>

#include "caffe/ops/product/convolution.hpp"

namespace caffe::core::cpu {

/// The outputs that are summed and requantised together.
inline constexpr int kChunkOutputs = 64;

/// How a word's products are taken.
enum class WordProducts {
  /// Of four bytes, in one instruction.
  kVnni,
  /// Of four bytes, through sums of pairs that saturate at 16 bits. Only a pair of codes that add
  /// up to more than 256 can do so, and saturation.hpp corrects those.
  kPairs,
  /// Of two codes that are widened to 16 bits, for inputs in which such pairs would be common.
  kWidened,
};

/// A chunk starts with the sum of each output's codes, as an int32. Then come its panels.
struct Int8Filters {
  /// Some vectors of outputs, and the inputs of their groups. Its memory has, for each run and each
  /// word of that, a word for each output. The weights between groups are 0.
  struct Panel {
    int first_output, vectors, first_input, inputs, words;
    size_t offset;
  };
  /// A depthwise chunk has no panels. For each word of taps, it has a word for each output, in the
  /// order of DepthwiseOutput.
  struct Chunk {
    size_t offset;
    std::vector<Panel> panels;
  };

  Int8Filters(const ConvGeometry& geometry, const Shape& weights, int zero_point);

  /// The pixels whose sums are in registers at a time.
  static constexpr int TilePixels(WordProducts products, int lanes) {
    return products == WordProducts::kPairs && lanes == 8 ? 4 : 6;
  }
  /// The output at this place of a depthwise word: the order in which AVX2 interleaves bytes.
  static int DepthwiseOutput(int place) {
    return place / 32 * 32 + place % 8 / 4 * 16 + place % 32 / 8 * 4 + place % 4;
  }

  int outputs, group_outputs, group_inputs, taps;
  bool depthwise;
  WordProducts products;
  /// The codes in a word, and the words in a vector.
  int word, lanes;
  int tile_pixels;
  /// A run is the taps whose inputs are adjacent in the image: a row of the kernel, or one.
  int run_taps;
  std::vector<Chunk> chunks;
  size_t bytes = 0;
};

}  // namespace caffe::core::cpu
