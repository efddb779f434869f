#include "caffe/test/support/kernel_comparison.hpp"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <random>

#include "caffe/device/memory.hpp"

namespace caffe::core {
namespace {

constexpr size_t kFenceBytes = 256;
constexpr uint8_t kFenceByte = 0xFF;  // Four of them are a NaN.

Buffer FencedBuffer(size_t bytes) {
  Buffer buffer(Device::kCpu, bytes + kFenceBytes);
  std::memset(buffer.data(), kFenceByte, bytes + kFenceBytes);
  return buffer;
}

bool FenceStands(const Buffer& buffer, size_t bytes) {
  const uint8_t* fence = buffer.data<uint8_t>() + bytes;
  return std::count(fence, fence + kFenceBytes, kFenceByte) == kFenceBytes;
}

// Calls `visit(index in Caffe's order, element)`. The index of padding is -1.
template <typename Visit>
void VisitStored(const TensorDesc& desc, const Buffer& buffer, Visit visit) {
  const Indexer at = desc.indexer();
  const auto walk = [&](auto* data) {
    for (int64_t n = 0; n < at.batch; ++n) {
      for (int64_t c = 0; c < at.blocks * at.block; ++c) {
        for (int64_t p = 0; p < at.pixels; ++p) {
          visit(c < at.channels ? (n * at.channels + c) * at.pixels + p : -1, data[at(n, c, p)]);
        }
      }
    }
  };
  if (desc.dtype == DType::kU8) return walk(buffer.data<uint8_t>());
  if (desc.dtype == DType::kI32) return walk(buffer.data<int32_t>());
  walk(buffer.data<float>());
}

Buffer StoreTensor(const TestTensor& tensor, const TensorDesc& desc) {
  Buffer buffer = FencedBuffer(desc.bytes());
  if (desc.layout.opaque != 0) {
    ConvertTensor(Device::kCpu, desc.Plain(DType::kF32), tensor.values.data(), desc, buffer.data());
    return buffer;
  }
  VisitStored(desc, buffer, [&]<typename T>(int64_t index, T& element) {
    element = index < 0 ? T(0) : static_cast<T>(tensor.values[index]);
  });
  return buffer;
}

std::vector<float> LoadTensor(const Buffer& buffer, const TensorDesc& desc) {
  std::vector<float> values(desc.shape.count());
  EXPECT_TRUE(FenceStands(buffer, desc.bytes())) << desc;
  if (desc.layout.opaque != 0) {
    ConvertTensor(Device::kCpu, desc, buffer.data(), desc.Plain(DType::kF32), values.data());
    return values;
  }
  int64_t dirty_padding = 0;
  VisitStored(desc, buffer, [&](int64_t index, auto element) {
    if (index >= 0) values[index] = static_cast<float>(element);
    if (index < 0 && element != 0) ++dirty_padding;
  });
  EXPECT_TRUE(dirty_padding == 0 || !IsReal(desc.dtype)) << desc;
  return values;
}

testing::AssertionResult ValuesAgree(const std::vector<float>& actual,
                                     const std::vector<float>& expected, float tolerance) {
  float largest = 0;
  for (const float value : expected) {
    if (std::isfinite(value)) largest = std::max(largest, std::abs(value));
  }
  for (size_t i = 0; i < expected.size(); ++i) {
    if (actual[i] == expected[i] || (std::isnan(actual[i]) && std::isnan(expected[i]))) continue;
    if (std::abs(actual[i] - expected[i]) <= tolerance * largest) continue;
    return testing::AssertionFailure()
           << "element " << i << " is " << actual[i] << ", not " << expected[i];
  }
  return testing::AssertionSuccess();
}

}  // namespace

TestTensor NormalTensor(const Shape& shape, float mean, float deviation) {
  // The count starts anew in each test, so that a test sees the same values when it runs alone.
  static const testing::TestInfo* test = nullptr;
  static unsigned calls = 0;
  const testing::TestInfo* current = testing::UnitTest::GetInstance()->current_test_info();
  if (std::exchange(test, current) != current) calls = 0;
  std::mt19937 generator(++calls);
  std::normal_distribution<float> normal(mean, deviation);
  TestTensor tensor{shape, DType::kF32, std::vector<float>(shape.count())};
  for (float& value : tensor.values) value = normal(generator);
  return tensor;
}

TensorDesc DescWithBlock(const TestTensor& tensor, int block) {
  TensorDesc plain{tensor.shape, tensor.dtype};
  if (tensor.shape.rank() < 2) return plain;
  return block == kAllChannels ? plain.ChannelsLast(tensor.dtype)
                               : plain.Blocked(block, tensor.dtype);
}

KernelRun RunKernel(const Op& op, bool tuned, int block, const std::vector<TestTensor>& inputs,
                    std::vector<TestTensor> outputs) {
  const Target target{.tuned = tuned};
  Signature chosen;
  for (const TestTensor& input : inputs) chosen.in.push_back(DescWithBlock(input, block));
  for (const TestTensor& output : outputs) chosen.out.push_back(DescWithBlock(output, block));
  const Provider& provider = ChooseProvider(op, target, chosen);
  EXPECT_EQ(provider.backend, tuned ? Backend::kCpu : Backend::kReference);
  const Kernel kernel = provider.make(op, target, chosen);

  std::vector<Buffer> buffers;
  std::vector<void*> pointers;
  for (size_t i = 0; i < inputs.size(); ++i) {
    buffers.push_back(chosen.in[i].present() ? StoreTensor(inputs[i], chosen.in[i]) : Buffer());
  }
  for (const TensorDesc& desc : chosen.out) {
    buffers.push_back(desc.present() ? FencedBuffer(desc.bytes()) : Buffer());
  }
  pointers.reserve(buffers.size());
  for (const Buffer& buffer : buffers) pointers.push_back(buffer.data());
  const Buffer workspace = FencedBuffer(kernel.workspace_bytes);
  kernel.run({Device::kCpu, kMainStream, std::span(pointers).first(inputs.size()),
              std::span(pointers).subspan(inputs.size()), workspace.data(), nullptr});

  EXPECT_TRUE(FenceStands(workspace, kernel.workspace_bytes));
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (chosen.out[i].present())
      outputs[i].values = LoadTensor(buffers[inputs.size() + i], chosen.out[i]);
  }
  return {std::move(outputs), std::move(chosen), kernel.note};
}

KernelRun ExpectLikeReference(const Op& op, int block, const std::vector<TestTensor>& inputs,
                              const std::vector<TestTensor>& outputs, float tolerance) {
  const KernelRun expected = RunKernel(op, /*tuned=*/false, 1, inputs, outputs);
  KernelRun actual = RunKernel(op, /*tuned=*/true, block, inputs, outputs);
  for (size_t i = 0; i < outputs.size(); ++i) {
    EXPECT_TRUE(ValuesAgree(actual.outputs[i].values, expected.outputs[i].values, tolerance))
        << op.name() << " (" << actual.note << "), output " << i << ": " << actual.chosen.out[i];
  }
  return actual;
}

}  // namespace caffe::core
