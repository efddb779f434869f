// How the blocks of a weight gradient share its tiles, and its sum over pixels.
#pragma once

#include "caffe/backend/cuda/hopper/pipeline.cuh"

namespace caffe::core::cuda::hopper {

struct GradShape {
  /// For one team, whose tiles have so many units and outputs.
  GradShape(const ConvolutionProblem& problem, const Operands& operands, int tile_units,
            int tile_outputs)
      : windows(operands),
        outputs(operands.outputs),
        taps(operands.taps()),
        unit_tiles(CeilDiv(windows.units, tile_units)),
        output_tiles(CeilDiv(outputs, tile_outputs)),
        groups(operands.groups),
        steps(static_cast<int>(CeilDiv(operands.places(), kBox))),
        weight_count(static_cast<int>(problem.weights.shape.count())),
        pitch(weight_count) {}

  int64_t team_size() const {
    return int64_t{unit_tiles.value()} * output_tiles.value() * groups.value();
  }

  Windows windows;
  int outputs, taps;  ///< Of a group.
  /// A block's number is (team, group, tile of outputs, tile of units).
  Divisor unit_tiles, output_tiles, groups;
  int teams = 1, steps;
  /// A team's floats: the gradient, then any sums.
  int weight_count, pitch;
};

}  // namespace caffe::core::cuda::hopper
