// Ops over regions of interest. A region is five numbers: the index of its image, and x1, y1, x2
// and y2, the last pixel included. An index out of range is a LabelFault. Regions get no gradient.
#pragma once

#include "caffe/ops/op.hpp"

namespace caffe::core {

inline constexpr int kRoiSize = 5;

/// x, regions -> y (regions x channels x rows x columns), argmax. Each region is scaled, rounded to
/// pixels and cut into a grid, whose cells give their maxima; an empty one gives 0. kArgmax is as
/// MaxPool's public one. Grad<RoiMaxPool>: dy, regions, argmax -> dx.
struct RoiMaxPool {
  static constexpr std::string_view kName = "RegionMaxPool";
  enum In { kX, kRegions };
  enum Out { kY, kArgmax };
  float scale;

  void Differentiate(Tape& tape) const {
    tape.Emit(Grad<RoiMaxPool>{*this}, {tape.dy(), tape.in(kRegions), tape.out(kArgmax)}, {kX});
  }
};

/// x, regions -> y (regions x outputs x rows x columns). Each region is rounded, scaled and cut
/// into a grid. Element k of a region's results is the mean of channel k over its cell, or 0 if
/// that is empty. Grad<PsRoiPool>: dy, regions -> dx.
struct PsRoiPool {
  static constexpr std::string_view kName = "RegionScorePool";
  enum In { kX, kRegions };
  float scale;

  void Differentiate(Tape& tape) const {
    tape.Emit(Grad<PsRoiPool>{*this}, {tape.dy(), tape.in(kRegions)}, {kX});
  }
};

/// regions, losses, labels, weights -> labels, weights. The `keep` regions of each image with the
/// highest losses, the first of equal ones, keep theirs; the others get `ignored` and zeros.
/// Regions and weights are batch x their numbers x pixels, with one region for each pixel.
struct HardestRois {
  static constexpr std::string_view kName = "HardestRegions";
  enum In { kRegions, kLosses, kLabels, kWeights };
  int64_t keep;
  int ignored;

  void Differentiate(Tape& /*tape*/) const {}
};

}  // namespace caffe::core
