#pragma once

#include "caffe/layers/pipeline_data_layer.hpp"
#include "caffe/util/db.hpp"

namespace caffe {

/// Reads Datums from an LMDB or LevelDB, in the order of their keys or shuffled, over and over.
template <typename Dtype>
class DataLayer : public PipelineDataLayer<Dtype> {
 public:
  explicit DataLayer(const LayerParameter& param) : PipelineDataLayer<Dtype>(param) {}
  const char* type() const override { return "Data"; }
  void DataLayerSetUp(const Blobs<Dtype>& bottom, const Blobs<Dtype>& top) override;
};

CAFFE_EXTERN_CLASS(DataLayer);

}  // namespace caffe
