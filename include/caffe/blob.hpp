#pragma once

#include <span>

#include "caffe/common.hpp"
#include "caffe/proto/caffe.pb.h"
#include "caffe/syncedmem.hpp"

inline constexpr int kMaxBlobAxes = 32;

namespace caffe {

namespace core {
enum class DType : uint8_t;
}

/// The part of a Blob that does not depend on its element type.
class BlobBase {
 public:
  /// Keeps the memory, and so the values, if it is large enough; new memory is zeros.
  /// Throws Error on a negative size, or on more than INT_MAX elements.
  void Reshape(const vector<int>& shape);
  void Reshape(const BlobShape& shape);
  void Reshape(int n, int c, int h, int w) { Reshape(vector<int>{n, c, h, w}); }
  void ReshapeLike(const BlobBase& model) { Reshape(model.shape_); }

  const vector<int>& shape() const { return shape_; }
  /// Negative axes count from the end.
  int shape(int axis) const { return shape_[CanonicalAxisIndex(axis)]; }
  int num_axes() const { return static_cast<int>(shape_.size()); }
  int CanonicalAxisIndex(int axis) const;
  /// "2 3 4 (24)"
  string shape_string() const;
  /// The shape, in GPU memory.
  const int* gpu_shape() const;
  /// An old four-axis `proto` also matches a shape of fewer axes, padded with ones on the left.
  bool ShapeEquals(const BlobProto& proto) const;

  int count() const { return count_; }
  /// The product of the axes in [from, to).
  int count(int from, int to) const;
  int count(int from) const { return count(from, num_axes()); }

  /// For blobs of at most four axes; the missing ones are 1.
  int LegacyShape(int axis) const;
  int num() const { return LegacyShape(0); }
  int channels() const { return LegacyShape(1); }
  int height() const { return LegacyShape(2); }
  int width() const { return LegacyShape(3); }

  /// An element's position. Indices left out are 0.
  int offset(int n, int c = 0, int h = 0, int w = 0) const;
  int offset(const vector<int>& indices) const;

  const shared_ptr<SyncedMemory>& data() const { return data_; }
  const shared_ptr<SyncedMemory>& diff() const { return diff_; }
  /// Drops this blob's memory for that of `owner`, which must have as many elements.
  void ShareData(const BlobBase& owner);
  void ShareDiff(const BlobBase& owner);

  /// For the library's own use.
  core::Storage& data_storage() const { return data_->storage(); }
  core::Storage& diff_storage() const { return diff_->storage(); }

 protected:
  explicit BlobBase(core::DType dtype);
  ~BlobBase() = default;

  /// Makes `data_` hold exactly count() elements, before it adopts a user's memory.
  void FitData();

  shared_ptr<SyncedMemory> data_;
  shared_ptr<SyncedMemory> diff_;
  vector<int> shape_;
  int count_ = 0;

 private:
  shared_ptr<SyncedMemory> NewMemory() const;

  core::DType dtype_;
  mutable shared_ptr<SyncedMemory> gpu_shape_;

  DISABLE_COPY_AND_ASSIGN(BlobBase);
};

/// An array of values (`data`) and one of their gradients (`diff`), in row-major order.
///
/// A net may hold them in another type or layout; the accessors convert as needed. Pointers stay
/// the same until the blob grows. In CPU mode they stay true across passes; in GPU mode, call the
/// accessor again to bring its side up to date.
template <typename Dtype>
class Blob : public BlobBase {
 public:
  Blob();
  explicit Blob(const vector<int>& shape) : Blob() { Reshape(shape); }
  explicit Blob(int n, int c, int h, int w) : Blob() { Reshape(n, c, h, w); }

  const Dtype* cpu_data() const { return static_cast<const Dtype*>(data_->cpu_data()); }
  const Dtype* cpu_diff() const { return static_cast<const Dtype*>(diff_->cpu_data()); }
  const Dtype* gpu_data() const { return static_cast<const Dtype*>(data_->gpu_data()); }
  const Dtype* gpu_diff() const { return static_cast<const Dtype*>(diff_->gpu_data()); }
  Dtype* mutable_cpu_data() { return static_cast<Dtype*>(data_->mutable_cpu_data()); }
  Dtype* mutable_cpu_diff() { return static_cast<Dtype*>(diff_->mutable_cpu_data()); }
  Dtype* mutable_gpu_data() { return static_cast<Dtype*>(data_->mutable_gpu_data()); }
  Dtype* mutable_gpu_diff() { return static_cast<Dtype*>(diff_->mutable_gpu_data()); }

  /// Like the cpu_ accessors, but good only until the next pass. They cost a net nothing, whereas
  /// on the CPU it must keep every pointer from a cpu_ accessor true for ever.
  std::span<const Dtype> host_data() const;
  std::span<const Dtype> host_diff() const;
  std::span<Dtype> mutable_host_data();
  std::span<Dtype> mutable_host_diff();

  /// The caller keeps ownership of `values`, which must hold count() elements.
  void set_cpu_data(Dtype* values);
  void set_gpu_data(Dtype* values);

  Dtype data_at(int n, int c, int h, int w) const { return host_data()[offset(n, c, h, w)]; }
  Dtype diff_at(int n, int c, int h, int w) const { return host_diff()[offset(n, c, h, w)]; }
  Dtype data_at(const vector<int>& indices) const { return host_data()[offset(indices)]; }
  Dtype diff_at(const vector<int>& indices) const { return host_diff()[offset(indices)]; }

  /// Copies the data, or else the diff. Without `reshape`, another shape is an error.
  void CopyFrom(const Blob& source, bool copy_diff = false, bool reshape = false);
  void FromProto(const BlobProto& proto, bool reshape = true);
  void ToProto(BlobProto* proto, bool write_diff = false) const;

  /// data -= diff
  void Update();
  void scale_data(Dtype factor);
  void scale_diff(Dtype factor);
  /// Sums of absolute values, and of squares.
  Dtype asum_data() const;
  Dtype asum_diff() const;
  Dtype sumsq_data() const;
  Dtype sumsq_diff() const;
};

CAFFE_EXTERN_CLASS(Blob);
extern template class Blob<int>;
extern template class Blob<unsigned int>;

}  // namespace caffe
