#pragma once

#include <cstdint>
#include <initializer_list>
#include <iosfwd>
#include <utility>
#include <vector>

namespace caffe::core {

/// The sizes of a tensor's axes, outermost first. A scalar has none.
class Shape {
 public:
  Shape() = default;
  Shape(std::initializer_list<int64_t> dims) : dims_(dims) {}
  explicit Shape(std::vector<int64_t> dims) : dims_(std::move(dims)) {}
  explicit Shape(const std::vector<int>& dims) : dims_(dims.begin(), dims.end()) {}

  int rank() const { return static_cast<int>(dims_.size()); }
  int64_t operator[](int axis) const { return dims_[axis]; }
  int64_t& operator[](int axis) { return dims_[axis]; }
  const std::vector<int64_t>& dims() const { return dims_; }

  /// The product of the axes in [from, to).
  int64_t count(int from, int to) const;
  int64_t count(int from = 0) const { return count(from, rank()); }

  /// The tensor seen as batch x channels x pixels. Missing axes count as 1.
  int64_t batch() const { return rank() > 0 ? dims_[0] : 1; }
  int64_t channels() const { return rank() > 1 ? dims_[1] : 1; }
  int64_t pixels() const { return count(2); }

  /// `axis` counted from the front, where -1 is the last. Throws Error if there is no such axis.
  int Axis(int axis) const;
  /// The axes in [from, to).
  Shape Slice(int from, int to) const;
  /// These axes, followed by those of `inner`.
  Shape Join(const Shape& inner) const;
  /// The form that Blob takes. Throws Error if an axis does not fit an int.
  std::vector<int> ToInts() const;

  bool operator==(const Shape&) const = default;

 private:
  std::vector<int64_t> dims_;
};

/// Writes "8x64x14x14", or "a scalar".
std::ostream& operator<<(std::ostream& out, const Shape& shape);

}  // namespace caffe::core
