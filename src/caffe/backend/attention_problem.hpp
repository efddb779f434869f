// The sizes and places that all kernels of Attention need.
#pragma once

#include "caffe/backend/kernel.hpp"
#include "caffe/ops/product/attention.hpp"

namespace caffe::core {

/// A rectangle of an image's tokens, which are `pitch` to a row. Its members count row by row.
struct TokenWindow {
  int top, left, height, width, pitch;

  CAFFE_HOST_DEVICE int count() const { return height * width; }
  CAFFE_HOST_DEVICE int Token(int member) const {
    return (top + member / width) * pitch + left + member % width;
  }
  CAFFE_HOST_DEVICE int Member(int token) const {
    return (token / pitch - top) * width + token % pitch - left;
  }
};

/// How windows cut one axis of the tokens.
struct WindowAxis {
  /// `lead` is how much of the first window lies before the first token.
  int size, window, lead;

  CAFFE_HOST_DEVICE int count() const { return (size + lead + window - 1) / window; }
  CAFFE_HOST_DEVICE int WindowOf(int place) const { return (place + lead) / window; }
  CAFFE_HOST_DEVICE int Start(int index) const {
    const int start = index * window - lead;
    return start < 0 ? 0 : start < size ? start : size;
  }
};

struct AttentionProblem {
  /// Where the queries, the keys or the values are: in which operand, and in which of its channels.
  struct Part {
    int operand, first_channel, all_channels;
    /// A head's channels, and an image's tokens.
    int depth, tokens;
  };

  /// `inputs` are those of either direction.
  AttentionProblem(const Attention& op, const std::vector<TensorDesc>& inputs)
      : batch(static_cast<int>(inputs[0].shape.batch())), heads(op.heads), window(op.window) {
    const bool packed = !inputs[Attention::kKeys].present();
    const auto part = [&](int index) -> Part {
      const Shape& shape = inputs[packed ? 0 : index].shape;
      const auto all = static_cast<int>(shape.channels()), own = packed ? all / 3 : all;
      return {packed ? 0 : index, packed ? index * own : 0, all, own / heads,
              static_cast<int>(shape.pixels())};
    };
    queries = part(Attention::kQueries);
    keys = part(Attention::kKeys);
    values = part(Attention::kValues);
    result = {Attention::kDy, 0, values.depth * heads, values.depth, queries.tokens};

    const auto cut = [&](int64_t size) -> WindowAxis {
      const int lead = size > window && op.shift > 0 ? window - op.shift : 0;
      return {static_cast<int>(size), window, lead};
    };
    rows = window > 0 ? cut(inputs[0].shape[2]) : WindowAxis{1, 1, 0};
    columns = window > 0 ? cut(inputs[0].shape[3]) : WindowAxis{queries.tokens, queries.tokens, 0};
    for (int axis = 0; axis < 4 && inputs[Attention::kBias].present(); ++axis)
      bias_sizes[axis] = static_cast<int>(inputs[Attention::kBias].shape[axis]);
  }

  /// Of an image. Without a window, all tokens are in one.
  CAFFE_HOST_DEVICE int windows() const { return rows.count() * columns.count(); }
  CAFFE_HOST_DEVICE int WindowOf(int token) const {
    if (window == 0) return 0;
    return rows.WindowOf(token / columns.size) * columns.count() +
           columns.WindowOf(token % columns.size);
  }
  CAFFE_HOST_DEVICE TokenWindow Window(int index, const Part& part) const {
    if (window == 0) return {0, 0, 1, part.tokens, part.tokens};
    const int row = index / columns.count(), column = index % columns.count();
    const int top = rows.Start(row), left = columns.Start(column);
    return {top, left, rows.Start(row + 1) - top, columns.Start(column + 1) - left, columns.size};
  }
  /// The most members that a window has.
  int WindowSize(const Part& part) const {
    if (window == 0) return part.tokens;
    return std::min(window, rows.size) * std::min(window, columns.size);
  }

  CAFFE_HOST_DEVICE int64_t BiasIndex(int image, int head, int query, int key) const {
    const int places[] = {image, head, query, key};
    int64_t index = 0;
    for (int axis = 0; axis < 4; ++axis)
      index = index * bias_sizes[axis] + (bias_sizes[axis] > 1 ? places[axis] : 0);
    return index;
  }

  /// A pair's row of kPositions is the query's code, less the key's, plus that of no offset.
  CAFFE_HOST_DEVICE int PositionCode(int token) const {
    return token / columns.size * (2 * window - 1) + token % columns.size;
  }
  CAFFE_HOST_DEVICE int no_offset() const { return 2 * window * (window - 1); }

  int batch, heads, window;
  /// `result` describes y and its gradient.
  Part queries, keys, values, result;
  WindowAxis rows, columns;
  int bias_sizes[4] = {1, 1, 1, 1};
};

}  // namespace caffe::core
