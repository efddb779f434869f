#pragma once

#include "caffe/data_position.hpp"
#include "caffe/layer.hpp"

namespace caffe {

namespace core {
template <typename Dtype>
class Hdf5Rows;
}

/// Gives each top the rows of the dataset of its name, from the HDF5 files in a list, over and
/// over.
template <typename Dtype>
class HDF5DataLayer : public Layer<Dtype>, public SeekableData {
 public:
  explicit HDF5DataLayer(const LayerParameter& param);
  ~HDF5DataLayer() override;

  const char* type() const override { return "HDF5Data"; }
  int ExactNumBottomBlobs() const override { return 0; }
  int MinTopBlobs() const override { return 1; }
  void LayerSetUp(const Blobs<Dtype>& bottom, const Blobs<Dtype>& top) override;
  void Reshape(const Blobs<Dtype>& bottom, const Blobs<Dtype>& top) override {}

  DataPosition position() const override { return position_; }
  void Seek(const DataPosition& position) override;
  void Reseed(uint64_t seed) override;
  std::optional<SampleOrder> order() const override;
  std::optional<Epoch> CountEpoch() override;
  void CutBatchesAtEpochs() override;

 protected:
  void Forward_cpu(const Blobs<Dtype>& bottom, const Blobs<Dtype>& top) override;
  void Backward_cpu(const Blobs<Dtype>& top, const vector<bool>& propagate_down,
                    const Blobs<Dtype>& bottom) override {}

 private:
  void ShapeTops(const Blobs<Dtype>& top, int rows) const;

  std::unique_ptr<core::Hdf5Rows<Dtype>> rows_;
  DataPosition position_;
  int batch_size_ = 0;
  /// If not 0, batches end where epochs of this many rows do.
  int64_t cut_at_ = 0;
  /// Rows that other ranks take: before this rank's first, between two, and before its next.
  int lead_ = 0, gap_ = 0, to_skip_ = 0;
};

CAFFE_EXTERN_CLASS(HDF5DataLayer);

}  // namespace caffe
