#pragma once

#include "caffe/layer.hpp"

#define HDF5_DATA_DATASET_NAME "data"
#define HDF5_DATA_LABEL_NAME "label"

namespace caffe {

namespace core {
class Hdf5Appender;
}

/// Appends the rows of its two bottoms to the datasets "data" and "label" of a file that the first
/// Forward creates. The file is complete, and closed, after each Forward.
template <typename Dtype>
class HDF5OutputLayer : public Layer<Dtype> {
 public:
  explicit HDF5OutputLayer(const LayerParameter& param) : Layer<Dtype>(param) {}

  const char* type() const override { return "HDF5Output"; }
  int ExactNumBottomBlobs() const override { return 2; }
  int ExactNumTopBlobs() const override { return 0; }
  void LayerSetUp(const Blobs<Dtype>& bottom, const Blobs<Dtype>& top) override;
  void Reshape(const Blobs<Dtype>& bottom, const Blobs<Dtype>& top) override {}

  string file_name() const { return this->layer_param_.hdf5_output_param().file_name(); }

 protected:
  void Forward_cpu(const Blobs<Dtype>& bottom, const Blobs<Dtype>& top) override;
  void Backward_cpu(const Blobs<Dtype>& top, const vector<bool>& propagate_down,
                    const Blobs<Dtype>& bottom) override {}

 private:
  std::shared_ptr<core::Hdf5Appender> appender_;
};

CAFFE_EXTERN_CLASS(HDF5OutputLayer);

}  // namespace caffe
