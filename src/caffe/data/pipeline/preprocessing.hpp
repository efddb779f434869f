// How a trained net's pictures are prepared: the transform_param and image_data_param of a layer.
#pragma once

#include <filesystem>
#include <optional>

#include "caffe/data/augment/transform_math.hpp"
#include "caffe/proto/caffe.pb.h"

namespace caffe::core {

/// Those of the net's Input layer, or else of the TEST data of the train_val.prototxt that lies
/// beside it, if `file` is a deploy.prototxt. Throws FileError if that has no such layer.
std::optional<LayerParameter> FindPreprocessing(const NetParameter& deploy,
                                                const std::filesystem::path& file);

/// The same without anything random, and with a size for pictures of any size.
LayerParameter ForAnyPicture(LayerParameter settings, const ImageShape& input);

}  // namespace caffe::core
