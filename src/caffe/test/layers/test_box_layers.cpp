// Every device lists the boxes that the CPU does, also among equal scores and in lists that are
// longer than a GPU's block. The Python tests hold the CPU's against their definitions.
#include "caffe/test/support/layer_test.hpp"

namespace caffe {
namespace {

constexpr int kPriorCount = 700;

/// Boxes all over the image, and then their variances.
TestInput ScatteredPriors() {
  const auto draw = [](size_t count, std::mt19937& random) {
    Values values = ExactValues(count, 0.0625, 0.25, random);
    const Values corners = ExactValues(count, 0, 0.75, random);
    for (size_t i = 0; i < count / 2; ++i)
      values[i] = i % 4 < 2 ? corners[i] : values[i - 2] + values[i];
    return values;
  };
  return {{1, 2, 4 * kPriorCount}, draw, /*differentiable=*/false};
}

TestInput RawOutputs(const vector<int>& shape, double low, double high) {
  TestInput input = Reals(shape, low, high);
  input.differentiable = false;
  return input;
}

LayerCase BoxRow(const string& name, const string& layer, const vector<TestInput>& inputs) {
  return {name, layer, inputs, {}, TEST, /*differentiable_outputs=*/0};
}

LayerCase SsdRow(const string& name, const string& settings) {
  return BoxRow(
      name, "type: 'DetectionOutput' detection_output_param { num_classes: 3 " + settings + " }",
      {RawOutputs({2, 4 * kPriorCount}, -1, 1), RawOutputs({2, 3 * kPriorCount}, -1, 1),
       ScatteredPriors()});
}

const vector<LayerCase> kBoxCases = {
    SsdRow("SsdWithoutLimits", "nms_param { nms_threshold: 0.4321 }"),
    SsdRow(
        "SsdWithLimits",
        "code_type: CENTER_SIZE confidence_threshold: 0.1 keep_top_k: 70 background_label_id: -1 "
        "nms_param { nms_threshold: 0.7654 eta: 0.99 top_k: 200 }"),
    SsdRow("SsdWithoutDetections", "confidence_threshold: 2"),
    BoxRow("Proposal",
           "type: 'Proposal' top: 'regions' top: 'scores' "
           "proposal_param { pre_nms_topn: 1100 post_nms_topn: 600 }",
           {RawOutputs({2, 18, 11, 13}, 0, 1), RawOutputs({2, 36, 11, 13}, -1, 1),
            Given({1, 3}, {170, 200, 1.5})}),
    BoxRow(
        "Yolo",
        "type: 'Yolov3DetectionOutput' yolov3_detection_output_param { num_classes: 2 num_box: 2 "
        "confidence_threshold: 0.55 biases: [10, 13, 30, 20, 40, 70, 90, 80] mask: [2, 3, 0, 1] "
        "anchors_scale: [32, 16] }",
        {RawOutputs({2, 14, 3, 4}, -2, 2), RawOutputs({2, 14, 6, 8}, -2, 2)}),
};

/// Boxes are floats even in a net of doubles, and the two devices round them differently.
vector<LayerTrial> BoxTrials() {
  vector<LayerTrial> trials = OnEveryTarget(kBoxCases);
  for (LayerTrial& trial : trials) trial.target.tolerance = 1e-5;
  return trials;
}

}  // namespace

INSTANTIATE_TEST_SUITE_P(Boxes, LayerTest, testing::ValuesIn(BoxTrials()),
                         testing::PrintToStringParamName());

}  // namespace caffe
