#include <gmock/gmock.h>

#include "caffe/test/support/net_fixture.hpp"

namespace caffe {

using testing::ElementsAre;
using testing::HasSubstr;

TEST(Blob, DescribesItsShape) {
  const Blob<float> blob(vector<int>{2, 3, 4});
  EXPECT_EQ(blob.count(), 24);
  EXPECT_EQ(blob.count(1), 12);
  EXPECT_EQ(blob.count(1, 1), 1);
  EXPECT_EQ(blob.shape(-1), 4);
  EXPECT_EQ(blob.width(), 1);
  EXPECT_EQ(blob.offset(1, 2, 3), 23);
  EXPECT_EQ(blob.offset(vector<int>{1, 1}), 16);
  EXPECT_EQ(blob.shape_string(), "2 3 4 (24)");
  EXPECT_EQ(Blob<float>(vector<int>()).count(), 1);
  EXPECT_EQ(Blob<float>().count(), 0);
}

TEST(Blob, RefusesBadShapesAndIndicesAndStaysAsItWas) {
  Blob<float> blob(vector<int>{2, 3});
  EXPECT_THAT(ErrorOf([&] { blob.Reshape({2, -1}); }), HasSubstr("negative"));
  EXPECT_THAT(ErrorOf([&] { blob.Reshape({1 << 16, 1 << 16}); }), HasSubstr("too large"));
  EXPECT_THAT(ErrorOf([&] { blob.Reshape(vector<int>(33, 1)); }), HasSubstr("33 axes"));
  EXPECT_THAT(ErrorOf([&] { blob.shape(2); }), HasSubstr("axis 2"));
  EXPECT_THAT(ErrorOf([&] { blob.offset(vector<int>{0, 3}); }), HasSubstr("index 3"));
  EXPECT_THAT(ErrorOf([&] { Blob<float>(vector<int>(5, 1)).num(); }), HasSubstr("four axes"));
  EXPECT_THAT(blob.shape(), ElementsAre(2, 3));
}

TEST(Blob, KeepsItsMemoryUntilItGrows) {
  Blob<float> blob(vector<int>{4});
  EXPECT_EQ(DataOf(blob), Values(4));
  float* values = blob.mutable_cpu_data();
  values[3] = 7;
  blob.Reshape(vector<int>{2});
  blob.Reshape({2, 2});
  EXPECT_EQ(blob.cpu_data(), values);
  EXPECT_EQ(blob.data_at(1, 1, 0, 0), 7);
  blob.Reshape(vector<int>{5});
  EXPECT_EQ(DataOf(blob), Values(5));
}

TEST(Blob, SharesDataAndDiffApart) {
  Blob<double> owner({1, 2});
  Blob<double> sharer({2, 1});
  sharer.ShareData(owner);
  SetData(owner, {1, 2});
  SetDiff(owner, {3, 4});
  EXPECT_THAT(DataOf(sharer), ElementsAre(1, 2));
  EXPECT_THAT(DiffOf(sharer), ElementsAre(0, 0));
  EXPECT_THAT(ErrorOf([&] { Blob<double>({3, 1}).ShareDiff(owner); }), HasSubstr("3 1 (3)"));
}

TEST(Blob, CopiesOnlyBetweenEqualShapesUnlessAsked) {
  Blob<float> source({1, 2});
  SetData(source, {1, 2});
  Blob<float> copy({2, 1});
  EXPECT_THAT(ErrorOf([&] { copy.CopyFrom(source); }), HasSubstr("1 2 (2)"));
  copy.CopyFrom(source, /*copy_diff=*/false, /*reshape=*/true);
  SetData(source, {0, 0});
  EXPECT_THAT(copy.shape(), ElementsAre(1, 2));
  EXPECT_THAT(DataOf(copy), ElementsAre(1, 2));
}

TEST(Blob, AdoptsTheCallersMemory) {
  std::array<float, 2> mine = {5, 6};
  Blob<float> blob({1, 2});
  blob.set_cpu_data(mine.data());
  blob.scale_data(2);
  EXPECT_EQ(blob.cpu_data(), mine.data());
  EXPECT_THAT(mine, ElementsAre(10, 12));
}

TEST(Blob, TravelsThroughItsMessageInEitherType) {
  Blob<double> source({1, 3});
  SetData(source, {1, 2, 3});
  SetDiff(source, {4, 5, 6});
  BlobProto message;
  source.ToProto(&message, /*write_diff=*/true);
  Blob<float> copy;
  copy.FromProto(message);
  EXPECT_THAT(copy.shape(), ElementsAre(1, 3));
  EXPECT_THAT(DataOf(copy), ElementsAre(1, 2, 3));
  EXPECT_THAT(DiffOf(copy), ElementsAre(4, 5, 6));

  message.mutable_double_data()->RemoveLast();
  EXPECT_THAT(ErrorOf([&] { copy.FromProto(message); }), HasSubstr("holds 2 values"));
  EXPECT_THAT(DataOf(copy), ElementsAre(1, 2, 3));
}

TEST(Blob, MatchesOldShapesPaddedOnTheLeft) {
  BlobProto old;
  old.set_num(1);
  old.set_channels(1);
  old.set_height(2);
  old.set_width(3);
  EXPECT_TRUE(Blob<float>({2, 3}).ShapeEquals(old));
  EXPECT_FALSE(Blob<float>({2, 3, 1}).ShapeEquals(old));
}

static void ExpectBlobArithmetic(bool on_gpu) {
  Blob<float> blob({1, 2});
  SetData(blob, {1, -2});
  SetDiff(blob, {-1, 0.5});
  if (on_gpu) blob.mutable_gpu_data();
  blob.scale_diff(2);
  blob.Update();
  EXPECT_EQ(blob.data()->head(), on_gpu ? SyncedMemory::HEAD_AT_GPU : SyncedMemory::HEAD_AT_CPU);
  EXPECT_THAT(DataOf(blob), ElementsAre(3, -3));
  EXPECT_EQ(blob.asum_data(), 6);
  EXPECT_EQ(blob.sumsq_data(), 18);
  EXPECT_EQ(blob.asum_diff(), 3);
  EXPECT_EQ(blob.sumsq_diff(), 5);
}

TEST(Blob, DoesArithmeticOnTheCpu) { ExpectBlobArithmetic(false); }

TEST(Blob, DoesArithmeticOnTheGpu) {
  if (!TargetNamed("GpuFp32").available()) GTEST_SKIP() << "needs a GPU";
  ExpectBlobArithmetic(true);
}

}  // namespace caffe
