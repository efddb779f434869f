// The objects that an image shows, whose boxes follow it through each crop.
#pragma once

#include <vector>

#include "caffe/data/augment/box.hpp"
#include "caffe/proto/caffe.pb.h"

namespace caffe::core {

struct Object {
  /// In fractions of the image's width and height.
  Box box;
  int label, instance;
  bool difficult;
};

using Objects = std::vector<Object>;

/// Makes the boxes fractions of `frame`, and clips them to it. It drops the objects that are
/// outside the frame, and those that `constraint`, unless it is null, does not keep.
inline void Reframe(Objects& objects, const Box& frame, const EmitConstraint* constraint) {
  const auto keeps = [&](const Box& box) {
    if (constraint->emit_type() == EmitConstraint::MIN_OVERLAP) {
      return Coverage(box, frame) > constraint->emit_overlap();
    }
    const auto holds = [&](int axis) {
      return box.centre(axis) >= frame.edge[axis] && box.centre(axis) <= frame.edge[axis + 2];
    };
    return holds(0) && holds(1);
  };
  if (constraint != nullptr) {
    std::erase_if(objects, [&](const Object& each) { return !keeps(each.box); });
  }
  for (Object& each : objects) each.box = each.box.Within(frame).Clipped();
  std::erase_if(objects, [](const Object& each) { return each.box.area() == 0; });
}

}  // namespace caffe::core
