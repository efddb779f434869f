#include "caffe/ops/product/im2col.hpp"

#include <algorithm>
#include <climits>

#include "caffe/error.hpp"

namespace caffe::core {

void Im2col::AddAxis(int64_t size, int64_t kernel, int64_t stride, int64_t pad, int64_t dilation) {
  if (rank == kMaxRank) throw Error("im2col takes at most ", kMaxRank, " spatial axes");
  const int64_t padded = size + 2 * pad;
  if (size < 0 || kernel < 1 || stride < 1 || pad < 0 || dilation < 1 ||
      std::max({padded, kernel, stride, dilation}) > INT_MAX) {
    throw Error("spatial axis ", rank, " has size ", size, ", kernel ", kernel, ", stride ", stride,
                ", pad ", pad, " and dilation ", dilation,
                "; kernel, stride and dilation must be positive, and the padded size fit an int");
  }
  const int64_t extent = dilation * (kernel - 1) + 1;
  if (extent > padded) {
    throw Error("the kernel spans ", extent, " along spatial axis ", rank,
                ", but the input has only ", padded, " there, padding included");
  }
  axes[rank++] = {static_cast<int>(size),     static_cast<int>(kernel),
                  static_cast<int>(stride),   static_cast<int>(pad),
                  static_cast<int>(dilation), static_cast<int>((padded - extent) / stride + 1)};
}

int64_t Im2col::Count(int Axis::*field) const {
  int64_t count = 1;
  for (int axis = 0; axis < rank; ++axis) count *= axes[axis].*field;
  return count;
}

}  // namespace caffe::core
