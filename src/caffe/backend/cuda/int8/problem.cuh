// The host's side of an Int8Convolution.
#pragma once

#include <numeric>

#include "caffe/backend/cuda/int8/filters.hpp"
#include "caffe/backend/cuda/int8/tile.cuh"
#include "caffe/backend/cuda/region/source.hpp"

namespace caffe::core::cuda::int8 {

struct Problem {
  /// `whole` is an Int8Convolution, or a FusedPrologue of one.
  Problem(const Op& whole, const Signature& formats);

  /// How many neighbouring results can be stored at once.
  int pack() const { return static_cast<int>(std::gcd(filters.outputs, 16)); }
  /// Where the terms of `gathered` come from.
  Gather DescribeGather() const;

  /// A kernel of `header`, whose last template argument is this problem's `Finish`.
  KernelSource Source(const std::string& header, const std::string& kernel) const;
  /// With the sizes that follow from the tiles, and from the run of channels in a unit.
  ProductShape Tiled(int rows, int columns, int run) const;
  Operands Bind(const Launch& launch) const;

  Int8Convolution op;
  /// Of `op`, but with the real tensor as x if there is a prologue.
  Signature signature;
  std::optional<PrologueRegion> prologue;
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

/// The kernels of direct.cuh, for convolutions with few terms or a prologue.
std::vector<Candidate> DirectCandidates(const Problem& problem);
std::optional<KernelSource> DirectSource(const Problem& problem);

}  // namespace caffe::core::cuda::int8
