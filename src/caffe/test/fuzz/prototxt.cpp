// Nets and solvers as text, with the upgrades of their older forms.
#include "caffe/error.hpp"
#include "caffe/ops/expression/derivatives.hpp"
#include "caffe/ops/expression/formula.hpp"
#include "caffe/ops/expression/instructions.hpp"
#include "caffe/train/solver/setting_error.hpp"
#include "caffe/train/solver/settings.hpp"
#include "caffe/train/update/schedule.hpp"
#include "caffe/util/upgrade_proto.hpp"
#include "target.hpp"

namespace caffe::fuzz {
namespace {

void ReadNetText(std::string_view input) {
  NetParameter net;
  SourceLines lines;
  ParseNetText(input, "net", &net, &lines);
  Require(!NetNeedsUpgrade(net), "a net that has been read is in the current form");
  Require(std::ssize(lines.layers) == net.layer_size(), "each layer has a line");
}

void ReadSolverText(std::string_view input) {
  SolverParameter solver;
  ParseSolverText(input, "solver", &solver);
  const std::string file = Saved("solver", input);
  core::LocateInlineLayer(file, [](const LayerParameter& layer) { return layer.name() == "a"; });
  core::InSolverFile(file, [&] {
    core::CheckSettings(solver);
    core::CheckSchedule(solver);
  });
  core::RateAt(solver, solver.max_iter() / 2);
}

std::string InUtf16(const std::string& ascii) {
  std::string bytes = "\xff\xfe";
  for (const char c : ascii) bytes += {c, '\0'};
  return bytes;
}

void ReadFormula(std::string_view input) {
  const core::Expr x(core::Operand{0, {2, 3, 4}}), slope(core::Operand{1, {1, 3, 1}});
  const core::Expr value = core::ParseFormula(input, {{"x", x}, {"slope", slope}});
  for (const auto& [operand, gradient] : core::Gradients({value}, {x}))
    Require(core::Instructions({gradient}).list.size() < 1024, "a gradient fits into a kernel");
}

}  // namespace

Target PrototxtTarget() {
  const std::string current = R"(name: "n" # a comment
input: "x" input_shape { dim: [1, 3, 8, 8] } state { phase: TEST stage: 's' }
layer { name: "c" type: "Convolution" bottom: "x" top: "c" include { phase: TRAIN }
  convolution_param < num_output: 4 kernel_size: 3 bias_term: false weight_filler { std: 1e-2 } > }
layer { name: "b\"\303\251" type: "BatchNorm" bottom: "c" top: "c" param {} param {} param {} }
layer: [{ type: "Pooling" pooling_param { pool: AVE } }, { blobs { num: 1 data: -0.5f } }]
)";
  const std::string v1 = R"(input: "x" input_dim: 1 input_dim: 1 input_dim: 2 input_dim: 2
layers { name: "d" type: DATA top: "d" data_param { source: "db" scale: 2 crop_size: 3 } }
layers { name: "i" type: IMAGE_DATA image_data_param { mean_file: "m" mirror: true } }
layers { name: "w" type: WINDOW_DATA window_data_param { scale: 0.5 } }
layers { name: "f" type: INNER_PRODUCT bottom: "x" top: "f" blobs_lr: 1 weight_decay: 0
         param: "w" blob_share_mode: PERMISSIVE loss_weight: 1 }
)";
  const std::string v0 = R"(layers { layer { name: "d" type: "images" source: "s" batchsize: 2
  new_height: 4 new_width: 4 cropsize: 2 shuffle_images: true } top: "x" }
layers { layer { name: "p" type: "padding" pad: 2 } bottom: "x" top: "p" }
layers { layer { name: "c" type: "conv" num_output: 2 kernelsize: 3 biasterm: false blobs_lr: 1
  weight_filler { type: "xavier" } } bottom: "p" top: "c" }
layers { layer { name: "m" type: "pool" pool: MAX stride: 2 } bottom: "c" top: "m" }
layers { layer { name: "w" type: "window_data" det_fg_threshold: 0.5 det_crop_mode: "warp" } }
)";
  const std::string forks = R"(default_forward_type: FLOAT16 engine: "MKLDNN"
layer { name: "p" type: "Pooling" pooling_param { ceil_mode: false engine: CUDNN } }
layer { name: "c" type: "Convolution" forward_math: FLOAT convolution_param { hole: 2 } }
layer { name: "b" type: "BN" bn_param { bn_mode: INFERENCE } }
)";
  const std::string solver = R"(net: "n" base_lr: 0.01 lr_policy: "step" stepsize: 10 gamma: 0.1
max_iter: 100 test_iter: 2 test_interval: 5 solver_type: ADAM precision: "bf16" warmup_iter: 3
)";
  const std::string inner = R"(train_net_param { layer { name: "a" type: "ReLU" } }
test_net_param { layers { name: "a" type: RELU } } test_iter: 1 test_interval: 1 test_state {}
lr_policy: "multistep" stepvalue: 3 stepvalue: 7 max_iter: 9 type: "SGD"
)";
  return {{ReadNetText, {current, v1, v0, forks, InUtf16(v1), "\xef\xbb\xbfname:\xc2\xa0'x'\r\n"}},
          {ReadSolverText, {solver, inner, InUtf16(solver)}},
          {ReadFormula,
           {"x * tanh(softplus(x))", "where(x >= .5e1, -x^2, clip(slope / x, 0, pi)) ** 3"}}};
}

}  // namespace caffe::fuzz
