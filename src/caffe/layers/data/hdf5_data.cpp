#include "caffe/layers/hdf5_data_layer.hpp"

#include <algorithm>
#include <filesystem>

#include "caffe/data/pipeline/overwrite.hpp"
#include "caffe/data/pipeline/setup.hpp"
#include "caffe/data/source/data_key.hpp"
#include "caffe/data/source/hdf5_rows.hpp"
#include "caffe/format/hdf5/hdf5_file.hpp"

namespace caffe {

template <typename Dtype>
HDF5DataLayer<Dtype>::HDF5DataLayer(const LayerParameter& param) : Layer<Dtype>(param) {}

template <typename Dtype>
HDF5DataLayer<Dtype>::~HDF5DataLayer() = default;

template <typename Dtype>
void HDF5DataLayer<Dtype>::LayerSetUp(const Blobs<Dtype>&, const Blobs<Dtype>& top) {
  const LayerParameter& layer = this->layer_param_;
  const HDF5DataParameter& param = layer.hdf5_data_param();
  if (layer.has_transform_param()) {
    throw Error("HDF5Data takes no transform_param; store the values as the net needs them");
  }
  if (layer.top_size() != std::ssize(top)) {
    throw Error("there are ", top.size(), " tops, but ", layer.top_size(), " names of datasets");
  }
  if (param.source().empty()) throw Error("hdf5_data_param has no source; name a list of files");
  // Looking into a pipe would use up what it holds.
  std::error_code unknown;
  if (std::filesystem::is_regular_file(param.source(), unknown) &&
      core::IsHdf5File(param.source())) {
    throw FileError("source ", param.source(),
                    " is an HDF5 file; it must be a text file that lists HDF5 files, one a line");
  }
  batch_size_ = core::PositiveSize("batch_size", param.batch_size());
  gap_ = this->phase_ == TRAIN ? Caffe::solver_count() - 1 : 0;
  to_skip_ = lead_ = this->phase_ == TRAIN ? Caffe::solver_rank() : 0;
  position_ = {.seed = core::DataKey(layer)};
  rows_ = std::make_unique<core::Hdf5Rows<Dtype>>(
      param.source(), vector<string>(layer.top().begin(), layer.top().end()), param.shuffle(),
      position_.seed);
  ShapeTops(top);
}

template <typename Dtype>
void HDF5DataLayer<Dtype>::ShapeTops(const Blobs<Dtype>& top) const {
  for (size_t i = 0; i < top.size(); ++i) {
    top[i]->Reshape(core::Shape{batch_size_}.Join(rows_->row_shape(i)).ToInts());
  }
}

template <typename Dtype>
void HDF5DataLayer<Dtype>::Forward_cpu(const Blobs<Dtype>&, const Blobs<Dtype>& top) {
  if (!rows_) throw Error("Forward was called before SetUp");
  ShapeTops(top);
  vector<Dtype*> ends;
  for (Blob<Dtype>* blob : top) ends.push_back(core::Overwrite(*blob));
  for (int n = 0; n < batch_size_; ++n) {
    for (; to_skip_ > 0; --to_skip_) rows_->Advance();
    rows_->Advance();
    to_skip_ = gap_;
    position_.records += gap_ + 1;
    for (size_t i = 0; i < top.size(); ++i) ends[i] = std::ranges::copy(rows_->row(i), ends[i]).out;
  }
}

template <typename Dtype>
void HDF5DataLayer<Dtype>::Seek(const DataPosition& position) {
  if (!rows_) throw Error("Seek was called before SetUp");
  core::RequireValid(position);
  rows_->Seek(position.seed, position.records);
  position_ = position;
  to_skip_ = lead_;
}

template <typename Dtype>
void HDF5DataLayer<Dtype>::Reseed(uint64_t seed) {
  Seek({.seed = seed});
}

template <typename Dtype>
std::optional<SampleOrder> HDF5DataLayer<Dtype>::order() const {
  const HDF5DataParameter& param = this->layer_param_.hdf5_data_param();
  return SampleOrder{param.source(),
                     param.shuffle() ? SampleOrder::kFileByFile : SampleOrder::kNone,
                     rows_ ? rows_->EstimateRows() : 0};
}

INSTANTIATE_CLASS(HDF5DataLayer);
REGISTER_LAYER_CLASS(HDF5Data);

}  // namespace caffe
