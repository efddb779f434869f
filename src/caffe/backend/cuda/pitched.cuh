// Lets a kernel that counts elements as in a dense tensor reach those of a channel view.
#pragma once

#include "caffe/backend/cuda/packs.cuh"

namespace caffe::core::cuda {

/// A pointer to a channels-last tensor whose pixels have `gap` foreign channels between them.
template <typename T>
struct Pitched {
  __device__ T* operator+(int offset) const {
    return memory + (offset + channels.Divide(offset) * gap);
  }

  T* memory;
  Divisor channels;
  int gap;
};

#ifndef __CUDACC_RTC__
template <typename T>
Pitched<T> WithPitch(T* memory, int64_t channels, int64_t pitch) {
  return {memory, Divisor(channels), static_cast<int>(pitch != 0 ? pitch - channels : 0)};
}

/// The operands of a launch, any of which may be a channel view.
struct PitchedOperands {
  template <typename T>
  Pitched<const T> in(int index) const {
    return Of(launch.in<T>(index), signature.in, index);
  }
  template <typename T>
  Pitched<T> out(int index = 0) const {
    return Of(launch.out<T>(index), signature.out, index);
  }

  const Signature& signature;
  const Launch& launch;

 private:
  template <typename T>
  static Pitched<T> Of(T* memory, const std::vector<TensorDesc>& formats, int index) {
    if (memory == nullptr) return {};
    return WithPitch(memory, formats[index].shape.channels(), formats[index].layout.pitch);
  }
};
#endif

}  // namespace caffe::core::cuda
