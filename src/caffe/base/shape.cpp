#include "caffe/base/shape.hpp"

#include <limits>
#include <ostream>

#include "caffe/error.hpp"

namespace caffe::core {

int64_t Shape::count(int from, int to) const {
  int64_t product = 1;
  for (int axis = from; axis < to; ++axis) {
    if (__builtin_mul_overflow(product, dims_[axis], &product)) {
      throw Error("the shape ", *this, " has too many elements");
    }
  }
  return product;
}

int Shape::Axis(int axis) const {
  if (axis < -rank() || axis >= rank()) {
    throw Error("axis ", axis, " is out of range for ", *this, ", which has ", rank(), " axes");
  }
  return axis < 0 ? axis + rank() : axis;
}

Shape Shape::Slice(int from, int to) const {
  return Shape(std::vector<int64_t>(dims_.begin() + from, dims_.begin() + to));
}

Shape Shape::Join(const Shape& inner) const {
  Shape joined = *this;
  joined.dims_.insert(joined.dims_.end(), inner.dims_.begin(), inner.dims_.end());
  return joined;
}

std::vector<int> Shape::ToInts() const {
  std::vector<int> ints;
  ints.reserve(dims_.size());
  for (const int64_t size : dims_) {
    if (size < 0) throw Error("the shape ", *this, " has a negative size");
    if (size > std::numeric_limits<int>::max()) {
      throw Error("the shape ", *this, " is too large: the limit is 2147483647 elements");
    }
    ints.push_back(static_cast<int>(size));
  }
  return ints;
}

std::ostream& operator<<(std::ostream& out, const Shape& shape) {
  if (shape.rank() == 0) return out << "a scalar";
  for (int axis = 0; axis < shape.rank(); ++axis) out << (axis > 0 ? "x" : "") << shape[axis];
  return out;
}

}  // namespace caffe::core
