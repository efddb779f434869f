#pragma once

#include "caffe/data/pipeline/batch_loader.hpp"

namespace caffe::core {

/// The loader for a layer that reads the database of its `data_param`.
std::unique_ptr<BatchLoader> DatabaseLoader(const LayerParameter& layer, Phase phase,
                                            const std::shared_ptr<const Transform>& transform,
                                            const RecordParser& parse);

}  // namespace caffe::core
