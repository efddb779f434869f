// Ops that copy elements, some of them more than once. Their gradients add the copies up.
#pragma once

#include "caffe/ops/refuse_gradient.hpp"

namespace caffe::core {

/// table (rows x width), indices -> the row that each index names. An index out of range is a
/// LabelFault, and gives zeros. Grad<Gather>: dy, indices -> dtable.
struct Gather {
  static constexpr std::string_view kName = "Gather";
  enum In { kTable, kIndices };
  int64_t rows, width;

  void Differentiate(Tape& tape) const {
    RefuseGradient(tape, kIndices, "indices");
    tape.Emit(Grad<Gather>{*this}, {tape.dy(), tape.in(kIndices)}, {kTable});
  }
};

/// x (outer x inner) -> y (outer x tiles x inner). Grad<Tile>: dy -> dx.
struct Tile {
  static constexpr std::string_view kName = "Tile";
  int64_t outer, tiles, inner;

  void Differentiate(Tape& tape) const { tape.Emit(Grad<Tile>{*this}, {tape.dy()}, {0}); }
};

/// -> values that were fixed when the graph was made.
struct Constant {
  static constexpr std::string_view kName = "Constant";
  std::shared_ptr<const std::vector<double>> values;
};

}  // namespace caffe::core
