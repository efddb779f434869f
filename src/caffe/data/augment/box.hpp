// The arithmetic of bounding boxes, on the CPU and the GPU.
#pragma once

#include <cmath>

#include "caffe/base/host_device.hpp"

namespace caffe::core {

/// The columns of a label top that lists a batch's objects, and their number.
enum ObjectColumn {
  kObjectImage,
  kObjectClass,
  kObjectInstance,
  kObjectBox,
  kObjectDifficult = kObjectBox + 4,
  kObjectColumns
};

/// Left, top, right and bottom. So `axis` 0 is x and 1 is y, and axis + 2 is its far edge.
/// A `margin` of 1 is for pixels whose far edges are within the box.
template <typename T>
struct BoxOf {
  T edge[4];

  template <typename From>
  CAFFE_HOST_DEVICE static BoxOf At(const From* edges) {
    return {{T(edges[0]), T(edges[1]), T(edges[2]), T(edges[3])}};
  }
  CAFFE_HOST_DEVICE static BoxOf Around(T x, T y, T width, T height) {
    return {{x - width / 2, y - height / 2, x + width / 2, y + height / 2}};
  }

  CAFFE_HOST_DEVICE T side(int axis, T margin = 0) const {
    return edge[axis + 2] - edge[axis] + margin;
  }
  CAFFE_HOST_DEVICE T centre(int axis) const { return (edge[axis] + edge[axis + 2]) / 2; }
  /// 0 for a box that is inside out.
  CAFFE_HOST_DEVICE T area(T margin = 0) const {
    const T width = side(0, margin);
    const T height = side(1, margin);
    return width > 0 && height > 0 ? width * height : T(0);
  }
  /// Whether an edge lies beyond the unit square, which is the image.
  CAFFE_HOST_DEVICE bool beyond(int i) const { return edge[i] < 0 || edge[i] > 1; }

  CAFFE_HOST_DEVICE BoxOf Clipped(T width = 1, T height = 1) const {
    BoxOf clipped;
    for (int i = 0; i < 4; ++i) {
      const T most = i % 2 == 0 ? width : height;
      clipped.edge[i] = edge[i] < 0 ? T(0) : edge[i] > most ? most : edge[i];
    }
    return clipped;
  }
  CAFFE_HOST_DEVICE BoxOf Scaled(T x, T y) const {
    return {{edge[0] * x, edge[1] * y, edge[2] * x, edge[3] * y}};
  }
  /// In fractions of `frame`, from its corner.
  CAFFE_HOST_DEVICE BoxOf Within(const BoxOf& frame) const {
    BoxOf seen;
    for (int i = 0; i < 4; ++i) seen.edge[i] = (edge[i] - frame.edge[i % 2]) / frame.side(i % 2);
    return seen;
  }
};

using Box = BoxOf<float>;

CAFFE_HOST_DEVICE inline float SharedArea(const Box& a, const Box& b, float margin = 0) {
  Box both;
  for (int i = 0; i < 4; ++i)
    both.edge[i] = (a.edge[i] > b.edge[i]) == (i < 2) ? a.edge[i] : b.edge[i];
  return both.area(margin);
}

/// Intersection over union.
CAFFE_HOST_DEVICE inline float Overlap(const Box& a, const Box& b, float margin = 0) {
  const float shared = SharedArea(a, b, margin);
  return shared > 0 ? shared / (a.area(margin) + b.area(margin) - shared) : 0;
}

/// The fraction of `whole` that `part` covers.
inline float Coverage(const Box& whole, const Box& part) {
  const float shared = SharedArea(whole, part);
  return shared > 0 ? shared / whole.area() : 0;
}

}  // namespace caffe::core
