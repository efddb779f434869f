#include <gmock/gmock.h>

#include <numeric>

#include "caffe/compiler/runtime/storage.hpp"
#include "caffe/test/support/net_fixture.hpp"

namespace caffe::core {

using testing::ElementsAre;
using testing::ElementsAreArray;

/// A 1 x 3 x 2 tensor that counts from 1.
class StorageTest : public testing::TestWithParam<Device> {
 protected:
  void SetUp() override {
    if (GetParam() == Device::kGpu && GpuCount() == 0) GTEST_SKIP() << "needs a GPU";
    std::iota(Host(), Host() + 6, 1.0F);
  }

  float* Host() { return static_cast<float*>(storage_.Modify(Device::kCpu)); }

  std::vector<float> Fetch(const void* memory, int64_t count) const {
    std::vector<float> values(count);
    if (GetParam() == Device::kGpu) {
      Download(values.data(), memory, count * sizeof(float));
    } else {
      std::copy_n(static_cast<const float*>(memory), count, values.begin());
    }
    return values;
  }
  std::vector<float> ReadAs(const TensorDesc& desc) {
    return Fetch(storage_.Read(GetParam(), desc), desc.stored_count());
  }

  const TensorDesc plain_{{1, 3, 2}, DType::kF32};
  const TensorDesc channels_last_ = plain_.ChannelsLast(DType::kF32);
  const TensorDesc padded_ = plain_.Blocked(2, DType::kF32);
  Storage storage_{plain_.bytes(), DType::kF32};
};

TEST_P(StorageTest, ConvertsForEachReaderAndZeroesThePadding) {
  EXPECT_THAT(ReadAs(channels_last_), ElementsAre(1, 3, 5, 2, 4, 6));
  EXPECT_THAT(ReadAs(padded_), ElementsAre(1, 3, 2, 4, 5, 0, 6, 0));
  EXPECT_THAT(ReadAs(plain_), ElementsAre(1, 2, 3, 4, 5, 6));
}

TEST_P(StorageTest, ReusesTheMemoryOfARetiredShape) {
  const void* memory = storage_.Read(GetParam(), channels_last_);
  const TensorDesc reshaped = TensorDesc{{1, 2, 3}, DType::kF32}.ChannelsLast(DType::kF32);
  storage_.RetireShape(plain_.shape);
  EXPECT_EQ(storage_.Read(GetParam(), reshaped), memory);
  EXPECT_THAT(ReadAs(reshaped), ElementsAre(1, 4, 2, 5, 3, 6));
  EXPECT_NE(storage_.Read(GetParam(), channels_last_), memory);
}

TEST_P(StorageTest, DropsConvertedCopiesWhenItChanges) {
  ReadAs(channels_last_);
  Host()[1] = 9;
  EXPECT_THAT(ReadAs(channels_last_), ElementsAre(1, 3, 5, 9, 4, 6));
  storage_.Zero();
  EXPECT_TRUE(storage_.zero());
  EXPECT_THAT(ReadAs(channels_last_), testing::Each(0));
}

TEST_P(StorageTest, ShowsWhatAKernelWroteInCaffesOrder) {
  const float* host = Host();
  const std::vector<float> written = {10, 20, 30, 40, 50, 60};
  void* native = storage_.Write(GetParam(), channels_last_);
  if (GetParam() == Device::kGpu) {
    Upload(native, written.data(), plain_.bytes());
  } else {
    std::ranges::copy(written, static_cast<float*>(native));
  }
  EXPECT_EQ(storage_.Read(Device::kCpu), host);
  EXPECT_THAT(std::vector(host, host + 6), ElementsAre(10, 40, 20, 50, 30, 60));
  EXPECT_THAT(ReadAs(channels_last_), ElementsAreArray(written));
}

TEST_P(StorageTest, RefusesReadersFromDiscardToTheNextWrite) {
  storage_.Discard("it is gone");
  EXPECT_EQ(ErrorOf([&] { ReadAs(plain_); }), "it is gone");
  EXPECT_EQ(ErrorOf([&] { ReadAs(padded_); }), "it is gone");
  storage_.Write(GetParam(), plain_);
  EXPECT_NO_THROW(ReadAs(padded_));
}

TEST_P(StorageTest, IsWritableByAUserWhileALeaseLives) {
  std::shared_ptr<void> lease = storage_.Lease(GetParam());
  EXPECT_TRUE(storage_.writable_by_user(GetParam()));
  lease = nullptr;
  EXPECT_FALSE(storage_.writable_by_user(GetParam()));
}

TEST(StorageOnGpu, GivesKernelsAnAlignedCopyOfAdoptedMemory) {
  if (GpuCount() == 0) GTEST_SKIP() << "no GPU";
  const std::vector<float> values = {0, 1, 2, 3};
  const Buffer memory(Device::kGpu, 4 * sizeof(float));
  Upload(memory.data(), values.data(), memory.size());
  Storage storage(3 * sizeof(float), DType::kF32);
  storage.Adopt(Device::kGpu, memory.data<float>() + 1);

  const void* operand = storage.Read(Device::kGpu, {{3}, DType::kF32});
  EXPECT_EQ(reinterpret_cast<uintptr_t>(operand) % 16, 0);
  std::vector<float> seen(3);
  Download(seen.data(), operand, storage.bytes());
  EXPECT_THAT(seen, ElementsAre(1, 2, 3));
  EXPECT_EQ(storage.Read(Device::kGpu), memory.data<float>() + 1);
}

INSTANTIATE_TEST_SUITE_P(On, StorageTest, testing::Values(Device::kCpu, Device::kGpu),
                         [](const auto& test) {
                           return test.param == Device::kGpu ? "Gpu" : "Cpu";
                         });

}  // namespace caffe::core
