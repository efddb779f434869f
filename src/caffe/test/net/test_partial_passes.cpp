// Backward passes after partial passes and edits. A layer of BVLC Caffe reads blobs and weights as
// they are at that moment, and its masks and statistics as its last forward pass left them.
#include <gmock/gmock.h>

#include "caffe/net/executor.hpp"
#include "caffe/test/support/net_fixture.hpp"

namespace caffe {
namespace {

using testing::Each;
using testing::ElementsAre;
using testing::HasSubstr;

/// `layers` turn "x", of this shape, into "a". Then "head" adds up each of its rows.
NetParameter NetWithHead(const string& shape, const string& layers, Phase phase = TRAIN) {
  return ParseNet(
      Text("force_backward: ", phase == TRAIN,
           " layer { name: 'in' type: 'Input' top: 'x' input_param { shape { dim: [", shape,
           "] } } }", layers,
           "layer { name: 'head' type: 'InnerProduct' bottom: 'a' top: 'y' loss_weight: 1"
           "        inner_product_param { num_output: 1 weight_filler { value: 1 } } }"),
      phase);
}

int IndexOfLayer(const TestNet& net, const string& name) {
  return net.With([&](auto& each) {
    return static_cast<int>(std::ranges::find(each.layer_names(), name) -
                            each.layer_names().begin());
  });
}

void BackwardDownTo(TestNet& net, const string& layer) {
  net.With([&](auto& each) { each.BackwardTo(IndexOfLayer(net, layer)); });
}

void FillData(BlobBase& blob, double value) { SetData(blob, Values(blob.count(), value)); }

}  // namespace

class PartialPassTest : public TargetTest {};

TEST_P(PartialPassTest, DropoutKeepsItsMaskWhenOnlyLaterLayersRunAgain) {
  TestNet net(NetWithHead("1, 200", R"(
      layer { name: 'copy' type: 'Power' bottom: 'x' top: 'b' }
      layer { name: 'drop' type: 'Dropout' bottom: 'b' top: 'a' })"),
              GetParam());
  FillData(net.blob("x"), 1);
  net.Forward();
  net.With([&](auto& each) { each.ForwardFrom(IndexOfLayer(net, "head")); });
  net.Backward();
  EXPECT_THAT(DataOf(net.blob("a")), testing::AllOf(testing::Contains(0), testing::Contains(2)));
  EXPECT_EQ(DiffOf(net.blob("x")), DataOf(net.blob("a")));
}

TEST_P(PartialPassTest, RandomDataStaysWhatItWasInALeanNet) {
  if (GetParam().reference) GTEST_SKIP() << "layer by layer, no pass is lean";
  TestNet net(NetWithHead("1", R"(
      layer { name: 'noise' type: 'DummyData' top: 'a'
              dummy_data_param { shape { dim: [1, 64] } data_filler { type: 'uniform' } } })"),
              GetParam());
  net.With([](auto& each) { each.set_lean(true); });
  net.Forward();
  net.Backward();
  const Values first = DiffOf(*net.params("head")[0]);
  net.ClearParamDiffs();
  BackwardDownTo(net, "head");
  EXPECT_GT(RootMeanSquare(first), 0.3);
  EXPECT_TRUE(AllClose(DiffOf(*net.params("head")[0]), first, GetParam().tolerance));
}

TEST_P(PartialPassTest, AWeightGradientReadsItsBottomAsItIsNow) {
  for (const bool whole : {false, true}) {
    for (const string edited : {"x", "weights", "a"}) {
      SCOPED_TRACE(Text(edited, whole ? ", whole" : ", partial"));
      TestNet net(NetWithHead("1, 8, 2, 2", R"(
          layer { name: 'conv' type: 'Convolution' bottom: 'x' top: 'a' convolution_param {
                  num_output: 32 kernel_size: 1 weight_filler { value: 1 } } })"),
                  GetParam());
      FillData(net.blob("x"), 1);
      net.Forward();
      FillData(edited == "weights" ? *net.params("conv")[0] : net.blob(edited), 3);
      whole ? net.Backward() : BackwardDownTo(net, "head");
      EXPECT_THAT(DiffOf(*net.params("head")[0]), Each(edited == "a" ? 3 : 8));
    }
  }
}

TEST_P(PartialPassTest, AMaxPoolKeepsItsWinnersAfterEditsBelowIt) {
  // In TEST, the first forward pass keeps nothing for a backward one.
  for (const Phase phase : {TRAIN, TEST}) {
    TestNet net(NetWithHead("1, 1, 1, 2", R"(
        layer { name: 'conv' type: 'Convolution' bottom: 'x' top: 'b' convolution_param {
                num_output: 1 kernel_size: 1 weight_filler { value: 1 } } }
        layer { name: 'pool' type: 'Pooling' bottom: 'b' top: 'a'
                pooling_param { global_pooling: true } })",
                            phase),
                GetParam());
    SetData(net.blob("x"), {1, 2});
    net.Forward();
    FillData(*net.params("conv")[0], -1);
    SetData(net.blob("x"), {-4, 3});
    BackwardDownTo(net, "pool");
    EXPECT_THAT(DiffOf(net.blob("b")), ElementsAre(0, 1));
    EXPECT_THAT(DataOf(net.blob("b")), ElementsAre(1, 2));
  }
}

TEST_P(PartialPassTest, AFusedReluPassesNoGradientWhereAUserHasZeroedItsTop) {
  TestNet net(NetWithHead("1, 2, 1, 1", R"(
      layer { name: 'scale' type: 'Scale' bottom: 'x' top: 'a' }
      layer { name: 'relu' type: 'ReLU' bottom: 'a' top: 'a' })"),
              GetParam());
  for (int pass = 0; pass < 2; ++pass) {
    FillData(net.blob("x"), 1);
    net.With([&](auto& each) { each.ForwardTo(IndexOfLayer(net, "relu")); });
    SetData(net.blob("a"), {0, 1});
    net.With([&](auto& each) { each.ForwardFrom(IndexOfLayer(net, "head")); });
    net.Backward();
    EXPECT_THAT(DiffOf(net.blob("x")), ElementsAre(0, 1));
  }
}

TEST_P(PartialPassTest, AReplayLeavesTheStoredStatisticsAlone) {
  TestNet net(NetWithHead("4, 2", "layer { name: 'norm' type: 'BatchNorm' bottom: 'x' top: 'a' }"),
              GetParam());
  FillData(net.blob("x"), 1);
  net.Forward();
  BackwardDownTo(net, "head");
  net.Backward();
  EXPECT_THAT(DataOf(*net.params("norm")[2]), ElementsAre(1));
}

TEST_P(PartialPassTest, ALeanPassWritesBackWhatItComputesInPlaceOnAnInput) {
  TestNet net(NetWithHead("1, 2", R"(
      layer { name: 'relu' type: 'ReLU' bottom: 'x' top: 'x' }
      layer { name: 'copy' type: 'Power' bottom: 'x' top: 'a' })"),
              GetParam());
  net.With([](auto& each) { each.set_lean(true); });
  SetData(net.blob("x"), {-1, 2});
  net.Forward();
  EXPECT_THAT(DataOf(net.blob("x")), ElementsAre(0, 2));
}

INSTANTIATE_TARGET_TESTS(PartialPassTest);

TEST(PartialPasses, SeeAnEditThroughAKeptPointer) {
  Net<float> net(NetWithHead("1, 1, 1, 2", R"(
      layer { name: 'pool' type: 'Pooling' bottom: 'x' top: 'a' pooling_param { global_pooling: true } })"));
  float* x = net.blob_by_name("x")->mutable_cpu_data();
  x[1] = 1;
  net.Forward();
  x[0] = 2;
  net.BackwardTo(2);
  net.BackwardFrom(1);
  EXPECT_THAT(DiffOf(*net.blob_by_name("x")), ElementsAre(0, 1));
}

TEST(PartialPasses, StayFusedIfBlobsAreOnlyRead) {
  Net<float> net(NetWithHead("1, 2, 1, 1", R"(
      layer { name: 'scale' type: 'Scale' bottom: 'x' top: 'a' }
      layer { name: 'relu' type: 'ReLU' bottom: 'a' top: 'a' })"));
  net.ForwardBackward();
  const vector<string> fused = net.executor().StepNames();
  net.Forward();
  for (const auto& blob : net.blobs()) blob->mutable_cpu_data();
  net.Backward();
  EXPECT_EQ(net.executor().StepNames(), fused);
}

TEST(PartialPasses, RefuseToFollowASolversLeanPass) {
  Net<float> net(NetWithHead("1, 2", "layer { name: 'tanh' type: 'TanH' bottom: 'x' top: 'a' }"));
  net.Run({.lean = true, .backward = true});
  EXPECT_THAT(ErrorOf([&] { net.Backward(); }), HasSubstr("run the net forward first"));
}

}  // namespace caffe
