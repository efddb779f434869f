#include "caffe/ops/pooling/pooling.hpp"

#include "caffe/error.hpp"

namespace caffe::core {

Shape PoolGeometry::OutputShape(const Shape& image, bool round_up) const {
  const bool any_padding = rows.pad > 0 || columns.pad > 0;
  const auto windows = [&](const PoolAxis& axis, int64_t size) {
    // Rounding up lets a kernel overhang the image by less than one stride.
    const int64_t room =
        size + 2 * int64_t{axis.pad} - axis.kernel + (round_up ? axis.stride - 1 : 0);
    if (room < 0) {
      throw Error("a kernel of ", axis.kernel, " does not fit the ", image, " input");
    }
    const int64_t last = room / axis.stride;
    return any_padding && last * axis.stride >= size + axis.pad ? last : last + 1;
  };
  const int height = image.rank() - 2;
  return image.Slice(0, height).Join(
      {windows(rows, image[height]), windows(columns, image[height + 1])});
}

}  // namespace caffe::core
