#pragma once

#include "caffe/data/pipeline/batch_loader.hpp"

namespace caffe::core {

/// The loader for a layer that reads the database of its `data_param`.
std::unique_ptr<BatchLoader> DatabaseLoader(const LayerParameter& layer, Phase phase,
                                            const std::shared_ptr<const Transform>& transform,
                                            const RecordParser& parse);
/// The same for the list of its `image_data_param`.
std::unique_ptr<BatchLoader> ListLoader(
    const LayerParameter& layer, Phase phase, const std::shared_ptr<const Transform>& transform,
    const std::function<std::unique_ptr<Source>(const ImageDataParameter&)>& open);

/// The list of a layer that reads images with masks, under whichever of its names.
std::unique_ptr<Source> OpenMasksOf(const LayerParameter& layer);
/// False for a name that a user's layer has taken.
bool IsMaskDataType(const std::string& type);

}  // namespace caffe::core
