#pragma once

#include "caffe/data_position.hpp"
#include "caffe/layers/base_data_layer.hpp"

namespace caffe {

/// Goes round and round samples that the program holds in memory, copying a batch on each Forward.
template <typename Dtype>
class MemoryDataLayer : public BaseDataLayer<Dtype>, public SeekableData {
 public:
  explicit MemoryDataLayer(const LayerParameter& param) : BaseDataLayer<Dtype>(param) {}
  const char* type() const override { return "MemoryData"; }
  int ExactNumBottomBlobs() const override { return 0; }
  int ExactNumTopBlobs() const override { return 2; }
  void DataLayerSetUp(const Blobs<Dtype>& bottom, const Blobs<Dtype>& top) override;

  /// Starts on `n` samples and labels, which the caller keeps alive, and which are not transformed.
  /// Throws Error unless `n` is a positive multiple of batch_size().
  void Reset(Dtype* data, Dtype* labels, int n);
  /// Like Reset, on transformed copies. They throw Error if samples added before are still unread.
  virtual void AddDatumVector(const vector<Datum>& datums);
  virtual void AddMatVector(const vector<cv::Mat>& images, const vector<int>& labels);

  /// Counts from the start of the present samples. Before there are any, Seek is for the first.
  DataPosition position() const override { return {.records = next_}; }
  void Seek(const DataPosition& position) override;

  /// For the passes that follow. Throws Error if added samples are still unread.
  void set_batch_size(int size);
  int batch_size() const { return batch_size_; }
  int channels() const { return channels_; }
  int height() const { return height_; }
  int width() const { return width_; }

 protected:
  void Forward_cpu(const Blobs<Dtype>& bottom, const Blobs<Dtype>& top) override;

  int batch_size_ = 0;
  int channels_ = 0;
  int height_ = 0;
  int width_ = 0;

 private:
  void RequireWholeBatches(int64_t samples) const;
  void RequireAllRead(const char* action) const;
  void Start(const Dtype* data, const Dtype* labels, int samples);
  template <typename Image>
  void Add(const vector<Image>& images, const vector<int>& labels);

  const Dtype* data_ = nullptr;
  const Dtype* labels_ = nullptr;
  int samples_ = 0;
  int64_t next_ = 0;
  std::unique_ptr<Batch<Dtype>> added_;
  bool unread_ = false;
  bool warned_ = false;
};

CAFFE_EXTERN_CLASS(MemoryDataLayer);

}  // namespace caffe
