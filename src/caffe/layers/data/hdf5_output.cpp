#include "caffe/layers/hdf5_output_layer.hpp"

#include <array>

#include "caffe/format/file/overwrite.hpp"
#include "caffe/format/hdf5/hdf5_appender.hpp"

namespace caffe {

/// Readers of Caffe's output expect at least four axes.
template <typename Dtype>
static core::Hdf5Append RowsOf(const char* dataset, const Blob<Dtype>& blob) {
  vector<int> shape = blob.shape();
  if (shape.size() < 4) shape.resize(4, 1);
  return {dataset, core::Shape(shape), core::kDTypeOf<Dtype>, blob.host_data().data()};
}

template <typename Dtype>
void HDF5OutputLayer<Dtype>::LayerSetUp(const Blobs<Dtype>&, const Blobs<Dtype>&) {
  if (file_name().empty()) throw Error("hdf5_output_param has no file_name");
  appender_ = std::make_shared<core::Hdf5Appender>(file_name());
}

template <typename Dtype>
void HDF5OutputLayer<Dtype>::Forward_cpu(const Blobs<Dtype>& bottom, const Blobs<Dtype>&) {
  if (!appender_) throw Error("Forward was called before SetUp");
  const std::array parts = {RowsOf(HDF5_DATA_DATASET_NAME, *bottom[0]),
                            RowsOf(HDF5_DATA_LABEL_NAME, *bottom[1])};
  if (parts[0].shape[0] != parts[1].shape[0]) {
    throw Error("the data has ", parts[0].shape[0], " rows, but the labels have ",
                parts[1].shape[0]);
  }
  if (!core::NetsAreReadOnly()) appender_->Append(parts);
}

INSTANTIATE_CLASS(HDF5OutputLayer);
REGISTER_LAYER_CLASS(HDF5Output);

}  // namespace caffe
