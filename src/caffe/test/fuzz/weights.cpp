// Binary weights, solver states, mean files and nets.
#include "caffe/data_transformer.hpp"
#include "caffe/format/file/file.hpp"
#include "caffe/format/proto/text_format.hpp"
#include "caffe/format/proto/weights_file.hpp"
#include "caffe/format/proto/wire_format.hpp"
#include "caffe/sgd_solvers.hpp"
#include "caffe/util/upgrade_proto.hpp"
#include "target.hpp"

namespace caffe::fuzz {
namespace {

SolverParameter SmallSolver() {
  static const SolverParameter kSolver = [] {
    SolverParameter solver;
    ParseSolverText(R"(
      base_lr: 0.1 momentum: 0.5 lr_policy: "multistep" stepvalue: 1 gamma: 0.5 average_loss: 2
      random_seed: 1 snapshot_prefix: "run" solver_mode: CPU
      net_param {
        layer { name: "feed" type: "DummyData" top: "x" top: "y"
                dummy_data_param { shape { dim: 2 dim: 2 } data_filler { value: 1 } } }
        layer { name: "a" type: "Scale" bottom: "x" top: "a" scale_param { bias_term: true }
                param { name: "w" } }
        layer { name: "b" type: "Scale" bottom: "a" top: "b" param { name: "w" } }
        layer { name: "b" type: "Bias" bottom: "b" top: "b" }
        layer { name: "loss" type: "EuclideanLoss" bottom: "b" bottom: "y" top: "loss" }
      })",
                    "solver", &solver);
    return solver;
  }();
  return kSolver;
}

void LoadBinaryWeights(std::string_view input) {
  static Net<float> net(SmallSolver().net_param());
  net.CopyTrainedLayersFromBinaryProto(Saved("weights", input));
}

/// As a Predictor takes them, into the layers whose stored blobs differ between forks.
void LoadForksWeights(std::string_view input) {
  static Net<float> net([] {
    NetParameter param;
    ParseNetText(R"(
      layer { name: "x" type: "Input" top: "x" input_param { shape { dim: [1, 2, 1, 1] } } }
      layer { name: "a" type: "BatchNorm" bottom: "x" top: "a" batch_norm_param { scale_bias: true } }
      layer { name: "b" type: "BN" bottom: "a" top: "b" bn_param { frozen: true } }
      layer { name: "c" type: "Normalize" bottom: "b" top: "c" norm_param {} })",
                 "net", &param);
    return param;
  }());
  net.CopyTrainedLayersFrom(core::ParseBinaryWeights(input, "weights"));
}

void ResumeFromState(std::string_view input) {
  SolverState state;
  // The fuzzer is to read no file but its own.
  if (state.ParseFromArray(input.data(), static_cast<int>(input.size())) &&
      state.learned_net().find('/') != std::string::npos) {
    return;
  }
  SGDSolver<float> solver(SmallSolver());
  solver.Restore(Saved("state", input).c_str());
  solver.Step(1);
}

void SubtractMeanFile(std::string_view input) {
  TransformationParameter param;
  param.set_mean_file(Saved("mean", input));
  Datum datum;
  datum.set_channels(1);
  datum.set_height(2);
  datum.set_width(2);
  datum.set_data("abcd");
  Blob<float> result(1, 1, 2, 2);
  DataTransformer<float>(param, TEST).Transform(datum, &result);
}

void UpgradeBinaryNet(std::string_view input) {
  NetParameter net;
  core::ParseBinaryMessage(input, "net", &net);
  UpgradeNetAsNeeded("net", &net);
  Require(!NetNeedsUpgrade(net), "an upgraded net is in the current form");
}

template <typename Message>
std::string Serialized(const std::string& text) {
  Message message;
  core::ParseTextMessage(text, "seed", &message);
  return message.SerializeAsString();
}

}  // namespace

Target WeightsTarget() {
  SGDSolver<float> solver(SmallSolver());
  solver.Step(2);
  solver.Snapshot();
  const std::string blobs =
      "blobs { num: 1 channels: 1 height: 1 width: 2 data: [1, 2] diff: [0, 1] }"
      "blobs { shape { dim: 2 } double_data: [3, 4] }";
  const std::vector<std::string> models = {
      core::ReadFile("run_iter_2.caffemodel"),
      Serialized<NetParameter>("layers { name: 'a' type: POWER blobs_lr: 1 " + blobs + "}"),
      Serialized<NetParameter>("layers { layer { name: 'a' type: 'conv' pad: 1 " + blobs + "} }"),
      Serialized<NetParameter>(R"(layer { name: "a"
        blobs { shape { dim: 2 } int8_data: "ab" int8_scale: [1, 2] }
        blobs { shape { dim: 2 } int8_data: "ab" int8_scale: 1 } })"),
      Serialized<NetParameter>(R"(layer { name: "a"
        blobs { shape { dim: 2 } raw_data_type: FLOAT16 raw_data: "abcd" }
        blobs { shape { dim: 2 } raw_data_type: FLOAT raw_data: "abcdefgh"
                raw_diff_type: DOUBLE raw_diff: "abcdefghabcdefgh" } })")};
  const std::string pair = "blobs { num: 1 channels: 2 height: 1 width: 1 data: [1, 2] }";
  const std::string one = "blobs { shape { dim: 1 } data: 1 }";
  const std::string four = pair + pair + pair + pair;
  return {{LoadBinaryWeights, models},
          {LoadForksWeights,
           {Serialized<NetParameter>(Text("layer { name: 'a' ", four, one, "} layer { name: 'b' ",
                                          four, "} layer { name: 'c' ", one, '}'))}},
          {ResumeFromState, {core::ReadFile("run_iter_2.solverstate")}},
          {SubtractMeanFile,
           {Serialized<BlobProto>("num: 1 channels: 1 height: 2 width: 2 data: [1, 2, 3, 4]"),
            Serialized<BlobProto>("shape { dim: 2 dim: 2 } double_data: [1, 2, 3, 4]")}},
          {UpgradeBinaryNet, models}};
}

}  // namespace caffe::fuzz
