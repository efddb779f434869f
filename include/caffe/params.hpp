// A solver's learnable parameters as flat arrays, for exchanging them in a way of your own.
#pragma once

#include "caffe/solver.hpp"

namespace caffe {

/// Two arrays, of the values and of the gradients of all learnable_params(), one after the other.
/// A subclass provides the memory.
template <typename Dtype>
class Params {
 public:
  explicit Params(shared_ptr<Solver<Dtype>> solver);
  virtual ~Params() = default;

  /// The elements of each array; at least 1.
  size_t size() const { return size_; }
  virtual Dtype* data() const { return data_; }
  virtual Dtype* diff() const { return diff_; }

 protected:
  const size_t size_;
  Dtype* data_ = nullptr;
  Dtype* diff_ = nullptr;

  DISABLE_COPY_AND_ASSIGN(Params);
};

/// The arrays in a GPU's memory. They start as the solver's weights, and as zeros.
template <typename Dtype>
class GPUParams : public Params<Dtype> {
 public:
  /// Throws DeviceError if there is no such GPU. The current one stays as it is.
  GPUParams(shared_ptr<Solver<Dtype>> solver, int gpu);
  ~GPUParams() override;

  /// Makes the arrays the GPU memory of `solver`'s parameters, which must not be used once this
  /// object is gone. Throws Error, and changes nothing, if they have other sizes.
  void Configure(Solver<Dtype>* solver) const;

  /// A net may also hold its parameters in other formats. So, as with Blob::mutable_gpu_data, call
  /// these again after each pass or update, before reading or writing the array.
  Dtype* data() const override;
  Dtype* diff() const override;

 protected:
  /// Makes the arrays, with the solver's gradients too, and calls Configure when they are first
  /// asked for. That throws DeviceError if the thread is not in GPU mode now.
  explicit GPUParams(shared_ptr<Solver<Dtype>> solver);

 private:
  struct Memory;
  void Allocate(const Solver<Dtype>& solver, int gpu, bool with_gradients);
  void AllocateIfPending() const;

  std::unique_ptr<Memory> memory_;
};

CAFFE_EXTERN_CLASS(Params);
CAFFE_EXTERN_CLASS(GPUParams);

}  // namespace caffe
