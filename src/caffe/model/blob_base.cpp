#include <boost/make_shared.hpp>

#include "caffe/blob.hpp"
#include "caffe/compiler/runtime/storage.hpp"

namespace caffe {

BlobBase::BlobBase(core::DType dtype) : dtype_(dtype) {
  data_ = NewMemory();
  diff_ = NewMemory();
}

shared_ptr<SyncedMemory> BlobBase::NewMemory() const {
  return boost::make_shared<SyncedMemory>(
      std::make_unique<core::Storage>(count_ * core::SizeOf(dtype_), dtype_));
}

void BlobBase::Reshape(const vector<int>& shape) {
  if (shape.size() > kMaxBlobAxes) {
    throw Error("a shape of ", shape.size(), " axes exceeds the limit of ", kMaxBlobAxes);
  }
  int64_t count = 1;
  for (const int size : shape) {
    if (size < 0) throw Error("the shape ", core::Shape(shape), " has a negative size");
    count *= size;
    if (count > INT_MAX) {
      throw Error("the shape ", core::Shape(shape), " is too large: the limit is ", INT_MAX,
                  " elements");
    }
  }
  if (shape != shape_) {
    gpu_shape_.reset();
    for (const auto& memory : {data_, diff_}) memory->storage().RetireShape(core::Shape(shape_));
  }
  shape_ = shape;
  count_ = static_cast<int>(count);
  for (shared_ptr<SyncedMemory>* memory : {&data_, &diff_}) {
    if ((*memory)->size() < count_ * core::SizeOf(dtype_)) *memory = NewMemory();
  }
}

void BlobBase::Reshape(const BlobShape& shape) {
  Reshape(core::Shape(vector<int64_t>(shape.dim().begin(), shape.dim().end())).ToInts());
}

void BlobBase::FitData() {
  if (data_->size() != count_ * core::SizeOf(dtype_)) data_ = NewMemory();
}

int BlobBase::CanonicalAxisIndex(int axis) const {
  if (axis >= 0 && axis < num_axes()) return axis;
  return core::Shape(shape_).Axis(axis);
}

string BlobBase::shape_string() const {
  string text;
  for (const int size : shape_) text += std::to_string(size) + ' ';
  return text + '(' + std::to_string(count_) + ')';
}

const int* BlobBase::gpu_shape() const {
  if (!gpu_shape_) {
    gpu_shape_ = boost::make_shared<SyncedMemory>(shape_.size() * sizeof(int));
    std::ranges::copy(shape_, static_cast<int*>(gpu_shape_->mutable_cpu_data()));
  }
  return static_cast<const int*>(gpu_shape_->gpu_data());
}

bool BlobBase::ShapeEquals(const BlobProto& proto) const {
  if (!proto.has_num() && !proto.has_channels() && !proto.has_height() && !proto.has_width()) {
    return std::ranges::equal(shape_, proto.shape().dim());
  }
  if (num_axes() > 4) return false;
  vector<int> padded(4 - shape_.size(), 1);
  padded.insert(padded.end(), shape_.begin(), shape_.end());
  return padded == vector<int>{proto.num(), proto.channels(), proto.height(), proto.width()};
}

int BlobBase::count(int from, int to) const {
  if (from < 0 || from > to || to > num_axes()) {
    throw Error("axes ", from, " to ", to, " are not a range of the shape ", shape_string());
  }
  int product = 1;
  for (int axis = from; axis < to; ++axis) product *= shape_[axis];
  return product;
}

int BlobBase::LegacyShape(int axis) const {
  if (num_axes() > 4 || axis < -4 || axis > 3) {
    throw Error("num, channels, height and width need at most four axes, but the shape is ",
                shape_string(), "; use shape(axis)");
  }
  return axis >= num_axes() || axis < -num_axes() ? 1 : shape(axis);
}

int BlobBase::offset(int n, int c, int h, int w) const {
  int position = 0;
  int axis = 0;
  for (const int index : {n, c, h, w}) {
    // One past the end is allowed, because callers use it as a size.
    const int size = LegacyShape(axis++);
    if (index < 0 || index > size) {
      throw Error("index ", index, " of axis ", axis - 1, " is outside ", shape_string());
    }
    position = position * size + index;
  }
  return position;
}

int BlobBase::offset(const vector<int>& indices) const {
  if (indices.size() > shape_.size()) {
    throw Error(Text(indices.size(), " indices are too many for the shape ", shape_string()));
  }
  int position = 0;
  for (size_t axis = 0; axis < shape_.size(); ++axis) {
    const int index = axis < indices.size() ? indices[axis] : 0;
    if (index < 0 || (index > 0 && index >= shape_[axis])) {
      throw Error("index ", index, " of axis ", axis, " is outside ", shape_string());
    }
    position = position * shape_[axis] + index;
  }
  return position;
}

static void RequireSameCount(const BlobBase& blob, const BlobBase& owner) {
  if (blob.count() == owner.count()) return;
  throw Error("a blob of shape ", blob.shape_string(), " cannot share the memory of one of shape ",
              owner.shape_string());
}

void BlobBase::ShareData(const BlobBase& owner) {
  RequireSameCount(*this, owner);
  data_ = owner.data_;
}

void BlobBase::ShareDiff(const BlobBase& owner) {
  RequireSameCount(*this, owner);
  diff_ = owner.diff_;
}

}  // namespace caffe
