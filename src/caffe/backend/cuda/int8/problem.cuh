// The host's side of an Int8Convolution.
#pragma once

#include "caffe/backend/cuda/int8/filters.hpp"
#include "caffe/backend/cuda/int8/tile.cuh"
#include "caffe/backend/cuda/region/source.hpp"

namespace caffe::core::cuda::int8 {

struct Problem {
  Problem(const Int8Convolution& op, const Signature& signature);

  /// A kernel of `header`, whose last template argument is this problem's `Finish`.
  KernelSource Source(const std::string& header, const std::string& kernel) const;
  /// With the sizes that follow from the tiles, and from the run of channels in a unit.
  ProductShape Tiled(int rows, int columns, int run) const;
  Operands Bind(const Launch& launch) const;

  Int8Convolution op;
  Signature signature;
  Filters filters;
  /// Both with two axes.
  Shape x, y;
  /// If the kernels cannot read x itself, the channels-last copy that they read.
  std::optional<Shape> gathered;
  ProductShape shape{};
  RegionCode activation{"using Prologue = NoPrologue;\n"};
};

/// Puts the copy that `problem.gathered` describes before `inner`.
Kernel WithGatheredImage(const Problem& problem, const Kernel& inner);

}  // namespace caffe::core::cuda::int8
