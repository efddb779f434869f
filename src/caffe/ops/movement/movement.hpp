// Ops that move or rename elements and compute nothing.
#pragma once

#include "caffe/ops/op.hpp"

namespace caffe::core {

/// x -> the same elements, in Caffe's order, under another shape. It needs no kernel: the result
/// is the input's memory, or a copy where it must live elsewhere.
struct View {
  static constexpr std::string_view kName = "View";
  /// Whether gradients stop here.
  bool detach = false;
  /// Whether the result must be a copy, because the input's memory will be overwritten.
  bool copy = false;

  void Differentiate(Tape& tape) const { tape.Emit(View{}, {tape.dy()}, {0}); }
};

/// x -> the same tensor in another dtype or layout. Both formats are given, not chosen.
struct Convert {
  static constexpr std::string_view kName = "Convert";
  /// Adds to the result, which is then fp32 or fp64, and on the CPU plain, instead of overwriting
  /// it.
  bool accumulate = false;
};

/// parts... -> their concatenation along `axis`. An absent part stands for zeros.
struct Concat {
  static constexpr std::string_view kName = "Concat";
  int axis;
  /// The size of each part along `axis`.
  std::vector<int64_t> sizes;

  void Differentiate(Tape& tape) const;
};

/// x -> parts..., the inverse of Concat. Parts may be absent.
struct Slice {
  static constexpr std::string_view kName = "Slice";
  int axis;
  std::vector<int64_t> sizes;

  void Differentiate(Tape& tape) const;
};

}  // namespace caffe::core
