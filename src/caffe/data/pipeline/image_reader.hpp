#pragma once

#include <string>
#include <vector>

#include "caffe/data/augment/transform_math.hpp"
#include "caffe/proto/caffe.pb.h"

namespace caffe::core {

class JpegRouter;
class Source;
class Transform;

struct TransformedImage {
  ImageShape shape;
  std::vector<float> values;
  /// If it is not empty, it names the file and says why there are no values.
  std::string failure;
};

TransformedImage ReadTransformed(const Source& source, int index, const Transform& transform,
                                 JpegRouter& router);

/// What an ImageData layer with these settings would give for each file in TEST, on the CPU. One
/// bad file does not keep the others from being read. Throws Error if the settings make no sense.
std::vector<TransformedImage> ReadTransformedImages(const LayerParameter& layer,
                                                    const std::vector<std::string>& paths);

}  // namespace caffe::core
