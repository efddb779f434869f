// What an image shows, and the crops that keep enough of it.
#pragma once

#include <optional>
#include <vector>

#include "caffe/data/augment/draw.hpp"
#include "caffe/detection/ops/boxes.hpp"
#include "caffe/proto/caffe.pb.h"

namespace caffe::core {

struct Object {
  /// As shares of the image.
  Box box;
  int label, instance;
  bool difficult;
};

using Objects = std::vector<Object>;

/// Makes their boxes shares of `frame`, and cuts them to it. Those go that are outside it, or that
/// `constraint`, if it is not null, does not keep.
void Reframe(Objects& objects, const Box& frame, const EmitConstraint* constraint);

/// Throws Error, naming the field, if the settings make no sense.
void CheckSamplers(const AnnotatedDataParameter& param);
/// One of the crops that the samplers offer, if they offer any.
std::optional<Box> SampleCrop(const AnnotatedDataParameter& param, const Objects& objects,
                              const Draw& draw);

}  // namespace caffe::core
