#include "caffe/ops/product/convolution.hpp"

#include <algorithm>

#include "caffe/error.hpp"

namespace caffe::core {

bool ConvGeometry::is_product() const {
  return groups == 1 && std::ranges::count(kernel, 1) == rank() &&
         std::ranges::count(stride, 1) == rank() && std::ranges::count(pad, 0) == rank();
}

Shape ConvGeometry::OutputShape(const Shape& image, int64_t outputs) const {
  Shape result = image;
  result[1] = outputs;
  for (int axis = 0; axis < rank(); ++axis) {
    const int64_t padded = image[axis + 2] + 2 * pad[axis];
    if (padded < extent(axis)) {
      throw Error("the kernel spans ", extent(axis), " along spatial axis ", axis, ", but the ",
                  image, " input has only ", padded, " there, padding included");
    }
    result[axis + 2] = (padded - extent(axis)) / stride[axis] + 1;
  }
  return result;
}

Shape ConvGeometry::InputShape(const Shape& output, int64_t channels) const {
  Shape result = output;
  result[1] = channels;
  for (int axis = 0; axis < rank(); ++axis) {
    result[axis + 2] = stride[axis] * (output[axis + 2] - 1) + extent(axis) - 2 * pad[axis];
    if (result[axis + 2] <= 0) {
      throw Error("a pad of ", pad[axis], " leaves nothing of the ", output,
                  " input along spatial axis ", axis);
    }
  }
  return result;
}

void Convolution::Differentiate(Tape& tape) const {
  tape.Emit(BiasGrad{}, {tape.dy(), kAbsent}, {kBias, kAbsent});
  tape.Emit(ConvolutionDataGrad{geometry}, {tape.dy(), tape.in(kWeights)}, {kX});
  tape.Emit(ConvolutionWeightGrad{geometry, computed_weights}, {tape.in(kX), tape.dy()},
            {kWeights});
}

void ConvolutionDataGrad::Differentiate(Tape& tape) const {
  tape.Emit(Convolution{geometry}, {tape.dy(), tape.in(kWeights), kAbsent}, {kDy});
  tape.Emit(ConvolutionWeightGrad{geometry}, {tape.dy(), tape.in(kDy)}, {kWeights});
}

void InnerProduct::Differentiate(Tape& tape) const {
  tape.Emit(BiasGrad{}, {tape.dy(), kAbsent}, {kBias, kAbsent});
  tape.Emit(InnerProductDataGrad{transposed}, {tape.dy(), tape.in(kWeights)}, {kX});
  tape.Emit(InnerProductWeightGrad{transposed}, {tape.in(kX), tape.dy()}, {kWeights});
}

}  // namespace caffe::core
