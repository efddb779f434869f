// The formats that the CUDA back end works in: channels last, in fp32, bf16 or fp16.
#pragma once

#include <algorithm>

#include "caffe/backend/kernel.hpp"

namespace caffe::core::cuda {

/// The format in which operands of one shape are processed together. It prefers 16-bit floats to
/// fp32 and channels-last to plain, because the neighbouring convolutions need those.
inline TensorDesc CommonFormat(std::span<const TensorDesc> operands) {
  const auto rank = [](const TensorDesc& desc) {
    return desc.present() ? 1 + (IsHalf(desc.dtype) ? 2 : 0) + (desc.plain() ? 0 : 1) : 0;
  };
  return *std::ranges::max_element(operands, {}, rank);
}

inline void MakeChannelsLast(DType dtype, std::initializer_list<TensorDesc*> operands) {
  for (TensorDesc* desc : operands) *desc = desc->ChannelsLast(dtype);
}

inline void MakePlain(DType dtype, std::initializer_list<TensorDesc*> operands) {
  for (TensorDesc* desc : operands) *desc = desc->Plain(dtype);
}

/// Makes the listed operands channels-last, and the other real ones plain fp32.
inline void ArrangeImages(std::vector<TensorDesc>& operands, DType dtype,
                          std::initializer_list<int> images) {
  for (int i = 0; i < std::ssize(operands); ++i) {
    TensorDesc& desc = operands[i];
    if (!IsReal(desc.dtype)) continue;
    desc = std::ranges::count(images, i) > 0 ? desc.ChannelsLast(dtype) : desc.Plain(DType::kF32);
  }
}

/// A ReLU's mask is one bit for each element, or one byte if channels are no multiple of eight.
inline TensorDesc MaskFor(const TensorDesc& x) {
  return {{x.shape.count() / (x.shape.channels() % 8 == 0 ? 8 : 1)}, DType::kU8};
}

inline bool HasViews(const Signature& signature) {
  const auto is_view = [](const TensorDesc& desc) { return desc.layout.pitch != 0; };
  return std::ranges::any_of(signature.in, is_view) || std::ranges::any_of(signature.out, is_view);
}

/// Whether a kernel would have nothing to read. The reference kernels deal with that.
inline bool AnyEmpty(const Signature& signature) {
  return std::ranges::any_of(signature.in, [](const TensorDesc& desc) {
    return desc.present() && desc.shape.count() == 0;
  });
}

}  // namespace caffe::core::cuda
