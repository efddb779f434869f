#include "caffe/backend/cpu/loops/layouts.hpp"

#include <algorithm>

namespace caffe::core::cpu {

static void SetBlockOf(TensorDesc& desc, int block) {
  desc = desc.Blocked(block, IsReal(desc.dtype) ? DType::kF32 : desc.dtype);
}

int LeadingBlock(const std::vector<TensorDesc>& operands) {
  for (const TensorDesc& desc : operands) {
    if (desc.present() && desc.layout.opaque == 0 && !desc.plain()) return desc.layout.block;
  }
  return 1;
}

void SetBlock(std::vector<TensorDesc>& operands, std::initializer_list<int> which, int block) {
  for (const int index : which) {
    if (index < std::ssize(operands)) SetBlockOf(operands[index], block);
  }
}

void SetBlock(Signature& signature, int block) {
  for (TensorDesc& desc : signature.in) SetBlockOf(desc, block);
  for (TensorDesc& desc : signature.out) SetBlockOf(desc, block);
}

void ZeroPadding(const TensorDesc& desc, float* data) {
  if (!desc.padded()) return;
  const Indexer at = desc.indexer();
  const int64_t padding = at.blocks * at.block - at.channels;
  for (int64_t n = 0; n < at.batch; ++n) {
    float* first = data + at(n, at.channels, 0);
    for (int64_t pixel = 0; pixel < at.pixels; ++pixel)
      std::fill_n(first + pixel * at.block, padding, 0.0F);
  }
}

}  // namespace caffe::core::cpu
