// Convert, by oneDNN's reorder.
#include <array>
#include <map>
#include <memory>
#include <mutex>

#include "caffe/backend/cpu/features.hpp"
#include "caffe/backend/cpu/loops/threads.hpp"
#include "caffe/backend/cpu/onednn/formats.hpp"
#include "caffe/backend/cpu/onednn/primitive.hpp"
#include "caffe/backend/kernel.hpp"
#include "caffe/device/memory.hpp"
#include "caffe/ops/movement/movement.hpp"

namespace caffe::core::cpu {
namespace {

bool IsPacked(const TensorDesc& desc) { return desc.layout.opaque != 0; }

// `desc` as one side of a reorder whose other side is `other`.
MemoryDesc ReorderSide(const TensorDesc& desc, const TensorDesc& other) {
  if (IsPacked(desc)) return PackedDesc(desc.layout);
  if (IsPacked(other)) return DenseDesc(DimsOf(PackedDesc(other.layout)), desc.dtype);
  const Shape& shape = desc.shape;
  return ImageDesc({shape.batch(), shape.channels(), shape.pixels()}, FormatOf(desc).value(),
                   desc.dtype);
}

std::shared_ptr<const Primitive> NewReorder(const TensorDesc& from, const TensorDesc& to,
                                            bool accumulate) {
  dnnl::primitive_attr attributes = BaseAttributes();
  if (accumulate) {
    dnnl::post_ops sum;
    sum.append_sum();
    attributes.set_post_ops(sum);
  }
  const auto plan = [=] {
    return dnnl::reorder::primitive_desc(Engine(), ReorderSide(from, to), Engine(),
                                         ReorderSide(to, from), attributes);
  };
  return std::make_shared<const Primitive>(plan(), std::vector{DNNL_ARG_FROM, DNNL_ARG_TO}, plan);
}

// ConvertTensor makes its kernel anew for each call, as for each weight in each training step.
std::shared_ptr<const Primitive> CachedReorder(const TensorDesc& from, const TensorDesc& to,
                                               bool accumulate) {
  constexpr size_t kCapacity = 2048;  // Only inputs whose size keeps changing get this far.
  using Key = std::array<int64_t, 11>;
  static std::mutex mutex;
  static auto* const cache = new std::map<Key, std::shared_ptr<const Primitive>>;

  const int threads = ThreadsForElements(to.shape.count());
  const Key key = {to.shape.batch(),
                   to.shape.channels(),
                   to.shape.pixels(),
                   from.layout.block,
                   from.layout.opaque,
                   to.layout.block,
                   to.layout.opaque,
                   accumulate ? 1 : 0,
                   threads,
                   static_cast<int>(from.dtype),
                   static_cast<int>(to.dtype)};
  const std::scoped_lock lock(mutex);
  if (const auto found = cache->find(key); found != cache->end()) return found->second;
  if (cache->size() == kCapacity) cache->clear();
  const TeamSize team(threads);
  return (*cache)[key] = Checked([&] { return NewReorder(from, to, accumulate); });
}

bool ChooseConvert(const Convert&, const Target&, Signature& signature) {
  const TensorDesc& from = signature.in[0];
  const TensorDesc& to = signature.out[0];
  if (IsPacked(from) || IsPacked(to)) return true;  // No other back end could.
  const auto known = [](const TensorDesc& desc) {
    return (desc.dtype == DType::kF32 || desc.dtype == DType::kU8 ||
            (desc.dtype == DType::kBF16 && CpuHasBf16())) &&
           FormatOf(desc);
  };
  return known(from) && known(to);
}

// Neither kernel asks for workspace, because ConvertTensor has none to give.
Kernel MakeConvert(const Convert& op, const Target&, const Signature& signature) {
  const TensorDesc& from = signature.in[0];
  const TensorDesc& to = signature.out[0];
  const TensorDesc plain = to.Plain(DType::kF32);
  if ((IsPacked(from) || IsPacked(to)) && from != plain && to != plain) {
    // Packed weights have axes of their own, which only the plain layout can be cut into.
    const auto run = [=](const Launch& launch) {
      const Buffer between(Device::kCpu, plain.bytes());
      ConvertTensor(Device::kCpu, from, launch.in(0), plain, between.data());
      ConvertTensor(Device::kCpu, plain, between.data(), to, launch.out(), op.accumulate);
    };
    return {run, 0, "through plain"};
  }
  const auto reorder = CachedReorder(from, to, op.accumulate);
  const auto run = [reorder](const Launch& launch) {
    Buffer scratchpad;
    if (reorder->scratchpad_bytes() > 0)
      scratchpad.Reserve(Device::kCpu, reorder->scratchpad_bytes());
    reorder->Run({launch.in(0), launch.out()}, scratchpad.data());
  };
  return {run, 0, reorder->name(), "oneDNN"};
}

const bool kConvertProvided = Provide<Convert>(Backend::kCpu, ChooseConvert, MakeConvert);

}  // namespace
}  // namespace caffe::core::cpu
