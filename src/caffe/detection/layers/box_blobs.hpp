// How layers of boxes check, read and write their blobs.
#pragma once

#include <climits>

#include "caffe/data/pipeline/overwrite.hpp"
#include "caffe/detection/ops/boxes.hpp"
#include "caffe/net/describe_bottom.hpp"

namespace caffe::core {

/// A blob's data as floats, whatever its type. Null if it is empty.
inline const float* FloatsOn(Device device, const BlobBase& blob) {
  if (blob.count() == 0) return nullptr;
  return static_cast<const float*>(
      blob.data_storage().Read(device, {Shape(blob.shape()), DType::kF32}));
}

inline std::span<const float> HostFloats(const BlobBase& blob) {
  return {FloatsOn(Device::kCpu, blob), static_cast<size_t>(blob.count())};
}

/// Gives `top` the values, and `shape`, whose one -1 stands for what they make it.
template <typename Dtype>
void WriteRows(std::span<const float> values, std::vector<int> shape, Blob<Dtype>& top) {
  if (values.size() > INT_MAX) throw Error("the boxes have more values than a blob can hold");
  std::ranges::replace(shape, -1, static_cast<int>(std::ssize(values) / -Shape(shape).count()));
  top.Reshape(shape);
  if (!values.empty()) std::ranges::copy(values, Overwrite(top));
}

template <typename Dtype>
std::vector<Shape> ShapesOf(const std::vector<Blob<Dtype>*>& blobs) {
  std::vector<Shape> shapes(blobs.size());
  for (size_t i = 0; i < blobs.size(); ++i) shapes[i] = Shape(blobs[i]->shape());
  return shapes;
}

/// The number of rows of a bottom whose last axis must be `columns` long, as `maker` gives it.
inline int64_t CountRows(const LayerParameter& layer, int index, const BlobBase& bottom,
                         int columns, const char* maker) {
  if (bottom.num_axes() > 1 && bottom.shape(-1) == columns) return bottom.count() / columns;
  throw Error(DescribeBottom(layer, index, Shape(bottom.shape())), "; it needs rows of ", columns,
              " values, as ", maker, " gives them");
}

/// The sizes of SSD's first three bottoms: offsets, class scores and priors.
struct MultiBoxSizes {
  int images, priors, classes;

  /// `param` is a MultiBoxLossParameter or a DetectionOutputParameter.
  static MultiBoxSizes Of(const LayerParameter& layer, const auto& param, const Shape& offsets,
                          const Shape& scores, const Shape& priors) {
    const int64_t classes = param.num_classes();
    if (classes < 1 || classes > INT_MAX) {
      throw Error("num_classes is ", classes, "; give the number of classes with the background");
    }
    if (priors.rank() < 3 || priors[0] < 1 || priors[1] != 2 || priors.count(2) % 4 != 0) {
      throw Error(DescribeBottom(layer, 2, priors),
                  "; priors are 1 x 2 x (4 * boxes), as PriorBox and a Concat on axis 2 give them");
    }
    const int64_t count = priors.count(2) / 4;
    const int64_t boxes = param.share_location() ? count : count * classes;
    if (offsets.rank() < 2 || offsets.count(1) != 4 * boxes) {
      throw Error(DescribeBottom(layer, 0, offsets), "; with ", count, " priors, each image needs ",
                  4 * boxes, " offsets");
    }
    if (scores.rank() < 2 || scores[0] != offsets[0] || scores.count(1) != count * classes) {
      throw Error(DescribeBottom(layer, 1, scores), "; with ", count, " priors and num_classes ",
                  classes, ", it must be ", offsets[0], 'x', count * classes);
    }
    return {static_cast<int>(offsets[0]), static_cast<int>(count), static_cast<int>(classes)};
  }
};

}  // namespace caffe::core
