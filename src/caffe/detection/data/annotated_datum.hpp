#pragma once

#include "caffe/data/decode/sample.hpp"

namespace caffe::core {

/// ParseDatum for an AnnotatedDatum. The payload has objects if the record has a type, or if
/// `always_boxes` is set.
Payload ParseAnnotatedDatum(std::string_view record, bool always_boxes);

}  // namespace caffe::core
