#include "caffe/test/support/gpu_operands.hpp"

#include <algorithm>
#include <utility>

namespace caffe::core {
namespace {

constexpr size_t kGuardBytes = 512;
constexpr uint8_t kGuardByte = 0xFF;  // A NaN in every precision.

Buffer Unwritten(size_t bytes) {
  Buffer buffer(Device::kGpu, bytes + kGuardBytes);
  Upload(buffer.data(), vector<uint8_t>(bytes + kGuardBytes, kGuardByte).data(),
         bytes + kGuardBytes);
  return buffer;
}

void ExpectGuarded(const Buffer& buffer, size_t bytes) {
  vector<uint8_t> guard(kGuardBytes);
  Download(guard.data(), buffer.data<uint8_t>() + bytes, kGuardBytes);
  EXPECT_EQ(std::ranges::count(guard, kGuardByte), kGuardBytes);
}

/// The byte and the bit of a mask's element.
std::pair<size_t, int> MaskPlace(const Shape& shape, int64_t i, bool bits) {
  const int64_t pixels = shape.pixels();
  const int64_t channels = shape.channels();
  const int64_t last =
      (i / pixels / channels * pixels + i % pixels) * channels + i / pixels % channels;
  return bits ? std::pair<size_t, int>(last / 8, last % 8) : std::pair<size_t, int>(i, 0);
}

/// Lengthens each image to `size` values with NaNs, or shortens it and expects them.
vector<float> WithImagesOf(const vector<float>& values, int64_t images, int64_t size) {
  const int64_t before = std::ssize(values) / images;
  vector<float> result(images * size, NAN);
  int64_t overwritten = 0;
  for (int64_t i = 0; i < std::ssize(values); ++i) {
    if (i % before < size) result[i / before * size + i % before] = values[i];
    if (i % before >= size && !std::isnan(values[i])) ++overwritten;
  }
  EXPECT_EQ(overwritten, 0) << "beside the window";
  return result;
}

size_t StoredBytes(const TensorDesc& desc, bool bits) {
  return desc.dtype == DType::kU8 && bits ? desc.bytes() / 8 : desc.Whole().bytes();
}

Buffer PutOperand(const vector<float>& values, const TensorDesc& desc, bool bits) {
  if (const TensorDesc whole = desc.Whole(); whole != desc)
    return PutOperand(WithImagesOf(values, desc.shape[0], whole.shape.count(1)), whole, bits);
  if (desc.dtype == DType::kU8) {
    vector<uint8_t> bytes(StoredBytes(desc, bits));
    for (size_t i = 0; i < values.size(); ++i) {
      const auto [byte, bit] = MaskPlace(desc.shape, static_cast<int64_t>(i), bits);
      bytes[byte] |= (values[i] > 0 ? 1 : 0) << bit;
    }
    Buffer mask = Unwritten(bytes.size());
    Upload(mask.data(), bytes.data(), bytes.size());
    return mask;
  }
  const Buffer plain(Device::kGpu, values.size() * sizeof(float));
  Upload(plain.data(), values.data(), values.size() * sizeof(float));
  Buffer buffer = Unwritten(desc.bytes());
  ConvertTensor(Device::kGpu, desc.Plain(DType::kF32), plain.data(), desc, buffer.data());
  Synchronize();
  return buffer;
}

vector<float> TakeOperand(const Buffer& buffer, const TensorDesc& desc, bool bits) {
  if (const TensorDesc whole = desc.Whole(); whole != desc)
    return WithImagesOf(TakeOperand(buffer, whole, bits), desc.shape[0], desc.shape.count(1));
  ExpectGuarded(buffer, StoredBytes(desc, bits));
  vector<float> values(desc.shape.count());
  if (desc.dtype == DType::kU8) {
    vector<uint8_t> bytes(StoredBytes(desc, bits));
    Download(bytes.data(), buffer.data(), bytes.size());
    for (size_t i = 0; i < values.size(); ++i) {
      const auto [byte, bit] = MaskPlace(desc.shape, static_cast<int64_t>(i), bits);
      values[i] = static_cast<float>(bytes[byte] >> bit & 1);
    }
  } else {
    const Buffer plain(Device::kGpu, values.size() * sizeof(float));
    ConvertTensor(Device::kGpu, desc, buffer.data(), desc.Plain(DType::kF32), plain.data());
    Download(values.data(), plain.data(), values.size() * sizeof(float));
  }
  return values;
}

vector<Values> RunOn(const vector<Buffer>& inputs, const Kernel& kernel, const Signature& formats,
                     bool bits) {
  vector<Buffer> outputs(formats.out.size());
  vector<void*> pointers;
  pointers.reserve(inputs.size() + outputs.size());
  for (const Buffer& input : inputs) pointers.push_back(input.data());
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (formats.has_out(i)) outputs[i] = Unwritten(StoredBytes(formats.out[i], bits));
    pointers.push_back(outputs[i].data());
  }
  const Buffer workspace = Unwritten(kernel.workspace_bytes);
  kernel.run({Device::kGpu, kMainStream, std::span(pointers).first(inputs.size()),
              std::span(pointers).subspan(inputs.size()), workspace.data(), nullptr});
  ExpectGuarded(workspace, kernel.workspace_bytes);
  vector<Values> results(outputs.size());
  for (size_t i = 0; i < results.size(); ++i) {
    if (!formats.has_out(i)) continue;
    const vector<float> values = TakeOperand(outputs[i], formats.out[i], bits);
    results[i].assign(values.begin(), values.end());
  }
  return results;
}

}  // namespace

GpuOperands::GpuOperands(Signature signature, vector<vector<float>> given)
    : signature_(std::move(signature)), values_(std::move(given)) {
  std::mt19937 random(1);
  while (values_.size() < signature_.in.size()) {
    const TensorDesc& desc = signature_.in[values_.size()];
    const Values values = ExactValues(desc.present() ? desc.shape.count() : 0, -1, 1, random);
    values_.emplace_back(values.begin(), values.end());
  }
  inputs_ = PutInputs(signature_, /*bits=*/true);
}

vector<Values> GpuOperands::Run(const Kernel& kernel) const {
  return RunOn(inputs_, kernel, signature_, /*bits=*/true);
}

vector<Values> GpuOperands::RunReference(const Op& op) const {
  const Target target{.device = Device::kGpu, .tuned = false};
  Signature plain = signature_;
  const Provider& provider = ChooseProvider(op, target, plain);
  return RunOn(PutInputs(plain, /*bits=*/false), provider.make(op, target, plain), plain,
               /*bits=*/false);
}

vector<Buffer> GpuOperands::PutInputs(const Signature& formats, bool bits) const {
  vector<Buffer> inputs(formats.in.size());
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (formats.has_in(i)) inputs[i] = PutOperand(values_[i], formats.in[i], bits);
  }
  return inputs;
}

}  // namespace caffe::core
