// What the host tells the kernels of attention.
#pragma once

#include "caffe/backend/cuda/packs.cuh"

namespace caffe::core::cuda::attention {

/// Each warp of a block keeps 16 tokens of its own, and the others pass by in chunks of this many.
inline constexpr int kTokens = 64;

enum class Pass {
  kForward,    ///< Keeps queries, and gives y and the logarithms of the softmax's sums.
  kQueryGrad,  ///< Keeps queries, and gives their gradient, the positions', and the means below.
  kKeyGrad,    ///< Keeps keys and values, and gives their gradients.
};

/// Channels-last. A head has `depth` channels, and tokens are `pitch` apart.
struct Tensor {
  void* memory;
  int pitch, depth;
};

/// The queries, with y's gradient and y; or the keys, with the values.
struct Side {
  Tensor first, second, third;
  /// Of an image, and of a window.
  int tokens, members;
  /// How far the bias moves from one token to the next.
  int bias_step;
};

/// Windows start at `shift`, and the last one wraps around to the tokens before that.
struct CyclicAxis {
  Divisor windows;
  int size, shift;
};

struct Arguments {
  Side own, other;
  /// The gradients of the own side's first two tensors. In the forward pass, y is the first.
  Tensor results[2];
  /// For each image, head and query: log2 of the sum of the scores' exponentials, and the mean of
  /// the weights' gradients under the softmax.
  float *log_sums, *means;
  const float *bias, *positions;
  int bias_image_step, bias_head_step;
  float scale;

  Divisor window;
  CyclicAxis down, across;
  /// A block's number is (team, chunk of own tokens, head). Teams take turns at the `items`, which
  /// are all images' windows.
  Divisor heads, own_chunks;
  int teams, items;

  /// Offsets in shared memory, after the own tokens: the chunks, the positions' table, and the sums
  /// of the scores' gradients, whose rows are `sums_pitch` long.
  int chunks_at, chunk_bytes, table_at, sums_at, sums_pitch;
  /// Each block's gradient of the positions. Null if that is not wanted.
  float* partials;
};

}  // namespace caffe::core::cuda::attention
