#pragma once

#include "caffe/backend/cpu/convolution/conv_parts.hpp"

namespace caffe::core::cpu {

/// Writes some rows of one image to the top of `band`, whose layout is `planes`.
using BandMaker =
    std::function<void(const Launch&, int image, Range rows, const Planes& planes, float* band)>;

/// kDirectConvolution's forward kernel for a product, on an x that is made as it is needed.
Kernel MakeDirectOnBands(const ConvProblem& problem, BandMaker make_band);

}  // namespace caffe::core::cpu
