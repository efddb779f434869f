#pragma once

#include "caffe/backend/cpu/convolution/conv_parts.hpp"

namespace caffe::core::cpu {

struct BandMaker {
  /// Writes some rows of one image to the top of `band`, whose layout is `planes`.
  std::function<void(const Launch&, int image, Range rows, const Planes& planes, float* band,
                     float* scratch)>
      run;
  int64_t scratch_floats = 0;
};

/// kDirectConvolution's forward kernel for a product, on an x that is made as it is needed.
PiecewiseKernel MakeDirectOnBands(const ConvProblem& problem, BandMaker make_band);

}  // namespace caffe::core::cpu
