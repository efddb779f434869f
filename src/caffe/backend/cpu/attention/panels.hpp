// Small matrices in a task's scratch memory, in the form that PanelProduct multiplies.
#pragma once

#include <vector>

#include "caffe/backend/cpu/convolution/panel_product.hpp"
#include "caffe/backend/cpu/loops/parallel.hpp"

namespace caffe::core::cpu {

/// The columns are cut into vectors, and all rows of one vector lie together. What the last vector
/// holds beyond the columns has no effect on them.
struct Panels {
  float* data;
  int rows, columns;
  int lanes = VectorLanes();

  int vectors() const { return static_cast<int>(CeilDiv(columns, lanes)); }
  int64_t vector_stride() const { return int64_t{rows} * lanes; }
  float* Vector(int v) const { return data + v * vector_stride(); }
  float& at(int row, int column) const {
    return Vector(column / lanes)[row * lanes + column % lanes];
  }
};

/// Multiplies Panels of at most `longest` rows and columns, for one thread.
class PanelMultiplier {
 public:
  explicit PanelMultiplier(int longest) : rows_(longest), columns_(longest) {
    for (int row = 0; row < longest; ++row) rows_[row] = row * VectorLanes();
  }

  /// c = a * b, or with `transposed` the transpose of a times b. With `add`, c gets that added.
  void operator()(const Panels& a, bool transposed, const Panels& b, const Panels& c,
                  bool add = false) {
    for (int v = 0, column = 0; column < a.columns; ++v) {
      for (int lane = 0; lane < a.lanes && column < a.columns; ++lane)
        columns_[column++] = static_cast<int32_t>(v * a.vector_stride() + lane);
    }
    for (int v = 0, width = 0; v < c.vectors(); v += width) {
      width = PanelWidth(c.vectors() - v);
      Multiply({.rows = c.rows,
                .depth = b.rows,
                .vectors = width,
                .a = a.data,
                .row_offsets = transposed ? columns_.data() : nullptr,
                .depth_offsets = transposed ? rows_.data() : columns_.data(),
                .b = b.Vector(v),
                .b_vector_stride = b.vector_stride(),
                .c = c.Vector(v),
                .c_row_stride = c.lanes,
                .c_vector_stride = c.vector_stride(),
                .addend = add ? c.Vector(v) : nullptr});
    }
  }

 private:
  /// The offsets of a's.
  std::vector<int32_t> rows_, columns_;
};

}  // namespace caffe::core::cpu
