// How a description becomes layers and blobs.
#include <gmock/gmock.h>

#include "caffe/test/support/net_fixture.hpp"

namespace caffe {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;

static NetParameter AfterInput(const string& layers) {
  return ParseNet(
      "layer { name: 'in' type: 'Input' top: 'x' input_param { shape { dim: [2, 3] } } }" + layers);
}

static string DenseLayer(const string& name, const string& bottom, const string& more = "",
                         int outputs = 3) {
  return Text("layer { name: '", name, "' type: 'InnerProduct' bottom: '", bottom, "' top: '", name,
              "' ", more, " inner_product_param { num_output: ", outputs, " } }");
}

static string WiringError(const string& layers) {
  return ErrorOf([&] { const Net<float> net(AfterInput(layers), {"net.prototxt", {1, 12, 23}}); });
}

TEST(NetWiring, InsertsSplitsUnderCaffesNames) {
  const Net<float> net(AfterInput("layer { name: 'act' type: 'ReLU' bottom: 'x' top: 'x' }" +
                                  DenseLayer("z", "x") + DenseLayer("a", "x")));
  EXPECT_THAT(net.layer_names(), ElementsAre("in", "act", "x_act_0_split", "z", "a"));
  EXPECT_THAT(net.blob_names(), ElementsAre("x", "x_act_0_split_0", "x_act_0_split_1", "z", "a"));
  EXPECT_THAT(net.output_blob_indices(), ElementsAre(4, 3));
  EXPECT_THAT(net.input_blob_indices(), ElementsAre(0));
}

TEST(NetWiring, MovesTheLossWeightOfABlobThatIsAlsoReadToASplit) {
  const Net<float> net(AfterInput(DenseLayer("a", "x", "loss_weight: 2") + DenseLayer("b", "a")));
  EXPECT_THAT(net.blob_names(), ElementsAre("x", "a", "a_a_0_split_0", "a_a_0_split_1", "b"));
  EXPECT_THAT(net.blob_loss_weights(), ElementsAre(0, 0, 2, 0, 0));
}

TEST(NetWiring, RunsBackwardOnlyBetweenWhatLearnsAndALoss) {
  NetParameter param =
      AfterInput(DenseLayer("frozen", "x", "param { lr_mult: 0 } param { lr_mult: 0 }") +
                 DenseLayer("a", "frozen") + DenseLayer("b", "a", "loss_weight: 1"));
  EXPECT_THAT(Net<float>(param).layer_need_backward(), ElementsAre(false, false, true, true));
  param.mutable_layer(3)->add_propagate_down(false);
  EXPECT_THAT(Net<float>(param).layer_need_backward(), ElementsAre(false, false, false, true));
  param.mutable_layer(3)->clear_loss_weight();
  EXPECT_THAT(Net<float>(param).layer_need_backward(), testing::Each(false));
  param.set_force_backward(true);
  EXPECT_THAT(Net<float>(param).layer_need_backward(), testing::Each(true));
}

TEST(NetWiring, KeepsTheLayersThatItsStateIncludes) {
  NetParameter param = AfterInput(DenseLayer("train", "x", "include { phase: TRAIN }") +
                                  DenseLayer("deep", "x", "include { min_level: 2 stage: 'a' }") +
                                  DenseLayer("plain", "x", "exclude { stage: 'a' }"));
  EXPECT_THAT(Net<float>(param).layer_names(), ElementsAre("in", "x_in_0_split", "train", "plain"));
  param.mutable_state()->set_phase(TEST);
  param.mutable_state()->set_level(2);
  param.mutable_state()->add_stage("a");
  EXPECT_THAT(Net<float>(param).layer_names(), ElementsAre("in", "deep"));
}

TEST(NetWiring, GivesParametersOfOneNameOneMemory) {
  const Net<float> net(AfterInput(DenseLayer("a", "x", "param { name: 'w' }") +
                                  DenseLayer("b", "a", "param { name: 'w' lr_mult: 3 }")));
  EXPECT_THAT(net.param_owners(), ElementsAre(-1, -1, 0, -1));
  EXPECT_THAT(net.params_lr(), ElementsAre(3, 1, 1));
  EXPECT_EQ(net.params()[0]->data(), net.params()[2]->data());
  EXPECT_EQ(net.params()[0]->diff(), net.params()[2]->diff());
}

TEST(NetWiring, SaysWhereAndWhatTheMistakeIs) {
  const string first = DenseLayer("features", "x", "param { name: 'w' lr_mult: 1 }");
  EXPECT_THAT(WiringError(first + DenseLayer("b", "featuers")),
              AllOf(HasSubstr("net.prototxt:23: layer \"b\" (InnerProduct)"),
                    HasSubstr("\"featuers\""), HasSubstr("\"features\"")));
  EXPECT_THAT(WiringError("layer { name: 'a' type: 'Convolutoin' }"),
              AllOf(HasSubstr(":12:"), HasSubstr("\"Convolution\"")));
  EXPECT_THAT(WiringError(first + DenseLayer("features", "x")), HasSubstr("already made"));
  EXPECT_THAT(WiringError("layer { name: 'a' type: 'Eltwise' bottom: 'x' top: 'y' }"),
              HasSubstr("at least 2 bottoms"));
  EXPECT_THAT(WiringError(DenseLayer("x", "x", "", 4)), HasSubstr("in place"));
  EXPECT_THAT(WiringError(DenseLayer("a", "x", "loss_weight: [1, 2]")),
              HasSubstr("2 loss_weights"));
  EXPECT_THAT(WiringError(DenseLayer("a", "x", "propagate_down: [true, true]")),
              HasSubstr("2 propagate_down"));
  EXPECT_THAT(WiringError(DenseLayer("a", "x", "param {} param {} param {}")),
              HasSubstr("3 param entries"));
  EXPECT_THAT(WiringError(DenseLayer("a", "x", "include { phase: TRAIN } exclude { phase: TEST }")),
              HasSubstr("both include and exclude"));
  EXPECT_THAT(WiringError(first + DenseLayer("b", "x", "param { name: 'w' }", 4)),
              AllOf(HasSubstr("4x3"), HasSubstr("3x3")));
  EXPECT_THAT(WiringError(first + DenseLayer("b", "x", "param { name: 'w' lr_mult: 2 }")),
              HasSubstr("lr_mult 2"));
}

}  // namespace caffe
