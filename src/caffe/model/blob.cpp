#include "caffe/blob.hpp"

#include <numeric>

#include "caffe/backend/kernel.hpp"
#include "caffe/compiler/runtime/storage.hpp"
#include "caffe/device/on_gpu.hpp"
#include "caffe/format/proto/fork_weights.hpp"
#include "caffe/format/proto/weights_file.hpp"
#include "caffe/model/mode_device.hpp"
#include "caffe/ops/elementwise.hpp"

namespace caffe {

using core::Device;
using core::Storage;

/// Where arithmetic on a blob runs without moving it.
static Device HomeOf(const Storage& storage) {
  return storage.held_on(Device::kGpu) ? Device::kGpu : Device::kCpu;
}

/// target = op(target, others...), for an elementwise op.
static void MapInPlace(const core::Op& op, int count, Storage& target, Storage* other = nullptr) {
  if (!core::IsReal(target.dtype())) throw Error("a blob of integers has no arithmetic");
  if (count == 0) return;
  const bool apart = other != nullptr && other->gpu() >= 0 && other->gpu() != target.gpu();
  const Device device = apart ? Device::kCpu : HomeOf(target);
  core::OnGpu(device == Device::kGpu ? target.gpu() : -1, [&] {
    std::vector<void*> inputs = {target.Modify(device)};
    if (other != nullptr) inputs.push_back(const_cast<void*>(other->Read(device)));
    const core::TensorDesc desc{{count}, target.dtype()};
    core::Signature signature{std::vector(inputs.size(), desc), {desc}};
    const core::Target plain{.device = device, .real = target.dtype(), .tuned = false};
    core::ChooseProvider(op, plain, signature)
        .make(op, plain, signature)
        .run({device, core::kMainStream, inputs, {inputs.data(), 1}, nullptr, nullptr});
  });
}

template <typename Dtype, typename Term>
static Dtype SumOver(std::span<const Dtype> values, Term term) {
  return static_cast<Dtype>(
      std::transform_reduce(values.begin(), values.end(), 0.0, std::plus(), term));
}

static double Magnitude(double x) { return std::abs(x); }
static double Squared(double x) { return x * x; }

template <typename Dtype>
Blob<Dtype>::Blob() : BlobBase(core::kDTypeOf<Dtype>) {}

template <typename Dtype>
std::span<const Dtype> Blob<Dtype>::host_data() const {
  return {static_cast<const Dtype*>(data_storage().Read(Device::kCpu)), size_t(count_)};
}

template <typename Dtype>
std::span<const Dtype> Blob<Dtype>::host_diff() const {
  return {static_cast<const Dtype*>(diff_storage().Read(Device::kCpu)), size_t(count_)};
}

template <typename Dtype>
std::span<Dtype> Blob<Dtype>::mutable_host_data() {
  return {static_cast<Dtype*>(data_storage().Modify(Device::kCpu)), size_t(count_)};
}

template <typename Dtype>
std::span<Dtype> Blob<Dtype>::mutable_host_diff() {
  return {static_cast<Dtype*>(diff_storage().Modify(Device::kCpu)), size_t(count_)};
}

template <typename Dtype>
void Blob<Dtype>::set_cpu_data(Dtype* values) {
  FitData();
  data_->set_cpu_data(values);
}

template <typename Dtype>
void Blob<Dtype>::set_gpu_data(Dtype* values) {
  FitData();
  data_->set_gpu_data(values);
}

template <typename Dtype>
void Blob<Dtype>::CopyFrom(const Blob& source, bool copy_diff, bool reshape) {
  if (source.shape_ != shape_ || source.count_ != count_) {
    if (!reshape) {
      throw Error("cannot copy a blob of shape ", source.shape_string(), " into one of shape ",
                  shape_string());
    }
    ReshapeLike(source);
  }
  Storage& from = copy_diff ? source.diff_storage() : source.data_storage();
  Storage& to = copy_diff ? diff_storage() : data_storage();
  if (&from == &to) return;
  // The copy goes through the host if either blob is on another GPU than the current one.
  const auto elsewhere = [](const Storage& each) {
    return each.gpu() >= 0 && each.gpu() != core::CurrentGpu();
  };
  const Device device = elsewhere(from) || elsewhere(to) ? Device::kCpu : core::ModeDevice();
  const void* values = from.Read(device);
  core::CopyBytes(device, to.Write(device, {{count_}, to.dtype()}), values, count_ * sizeof(Dtype));
}

template <typename Dtype>
void Blob<Dtype>::FromProto(const BlobProto& proto, bool reshape) {
  if (core::HasRawValues(proto)) return FromProto(core::WithRawValuesDecoded(proto), reshape);
  const core::Shape shape = core::StoredShape(proto);
  if (!reshape && !ShapeEquals(proto)) {
    throw Error("the stored blob is ", shape, " but ", core::Shape(shape_), " is needed");
  }
  const int data_size = std::max(proto.data_size(), proto.double_data_size());
  const int diff_size = std::max(proto.diff_size(), proto.double_diff_size());
  for (const int size : {data_size, diff_size > 0 ? diff_size : data_size}) {
    if (size == shape.count()) continue;
    throw Error("a stored blob of shape ", shape, " holds ", size, " values, not ", shape.count());
  }
  if (reshape) Reshape(shape.ToInts());

  const auto load = [&](const auto& floats, const auto& doubles, std::span<Dtype> into) {
    if (doubles.size() == count_) {
      std::ranges::copy(doubles, into.begin());
    } else {
      std::ranges::copy(floats, into.begin());
    }
  };
  load(proto.data(), proto.double_data(), mutable_host_data());
  if (diff_size > 0) load(proto.diff(), proto.double_diff(), mutable_host_diff());
}

template <typename Dtype>
void Blob<Dtype>::ToProto(BlobProto* proto, bool write_diff) const {
  proto->Clear();
  proto->mutable_shape()->mutable_dim()->Add(shape_.begin(), shape_.end());
  const auto store = [](std::span<const Dtype> values, auto* floats, auto* doubles) {
    if constexpr (std::is_same_v<Dtype, float>) {
      floats->Add(values.begin(), values.end());
    } else {
      doubles->Add(values.begin(), values.end());
    }
  };
  store(host_data(), proto->mutable_data(), proto->mutable_double_data());
  if (write_diff) store(host_diff(), proto->mutable_diff(), proto->mutable_double_diff());
}

template <typename Dtype>
void Blob<Dtype>::Update() {
  MapInPlace(core::WeightedSum{1, -1}, count_, data_storage(), &diff_storage());
}

template <typename Dtype>
void Blob<Dtype>::scale_data(Dtype factor) {
  MapInPlace(core::Linear{static_cast<double>(factor)}, count_, data_storage());
}

template <typename Dtype>
void Blob<Dtype>::scale_diff(Dtype factor) {
  MapInPlace(core::Linear{static_cast<double>(factor)}, count_, diff_storage());
}

template <typename Dtype>
Dtype Blob<Dtype>::asum_data() const {
  return SumOver(host_data(), Magnitude);
}

template <typename Dtype>
Dtype Blob<Dtype>::asum_diff() const {
  return SumOver(host_diff(), Magnitude);
}

template <typename Dtype>
Dtype Blob<Dtype>::sumsq_data() const {
  return SumOver(host_data(), Squared);
}

template <typename Dtype>
Dtype Blob<Dtype>::sumsq_diff() const {
  return SumOver(host_diff(), Squared);
}

INSTANTIATE_CLASS(Blob);
template class Blob<int>;
template class Blob<unsigned int>;

}  // namespace caffe
