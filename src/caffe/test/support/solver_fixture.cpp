#include "caffe/test/support/solver_fixture.hpp"

#include "caffe/util/io.hpp"
#include "caffe/util/upgrade_proto.hpp"

namespace caffe {

void SolverFixture::SetUp() {
  string folder;
  MakeTempDir(&folder);
  home_ = std::filesystem::current_path();
  std::filesystem::current_path(scratch_ = folder);
  google::AddLogSink(this);
}

void SolverFixture::TearDown() {
  Caffe::set_mode(Caffe::CPU);
  if (scratch_.empty()) return;
  google::RemoveLogSink(this);
  std::filesystem::current_path(home_);
  std::filesystem::remove_all(scratch_);
}

vector<string> SolverFixture::FilesWith(const string& part) {
  vector<string> names;
  for (const auto& entry : std::filesystem::directory_iterator(".")) {
    const string name = entry.path().filename();
    if (name.find(part) != string::npos) names.push_back(name);
  }
  std::ranges::sort(names);
  return names;
}

vector<string> SolverFixture::Logged(const string& part) const {
  const std::lock_guard lock(mutex_);
  vector<string> found;
  for (const string& message : log_) {
    if (message.find(part) != string::npos) found.push_back(message);
  }
  return found;
}

void SolverFixture::send(google::LogSeverity, const char*, const char*, int, const struct ::tm*,
                         const char* message, size_t length) {
  const std::lock_guard lock(mutex_);
  log_.emplace_back(message, length);
}

const char* const kSolverTestNet = R"(
  layer { name: "in" type: "Input" top: "x" top: "label"
          input_param { shape { dim: [6, 3, 7, 7] } shape { dim: 6 } } }
  layer { name: "frozen" type: "Scale" bottom: "x" top: "scaled" param { lr_mult: 0 }
          scale_param { filler { type: "uniform" min: 0.5 max: 1.5 } } }
  layer { name: "a" type: "Convolution" bottom: "scaled" top: "a"
          param { lr_mult: 0.5 } param { lr_mult: 2 decay_mult: 0 }
          convolution_param { num_output: 24 kernel_size: 3 weight_filler { type: "xavier" } } }
  layer { name: "a_tanh" type: "TanH" bottom: "a" top: "a" }
  layer { name: "b" type: "Convolution" bottom: "a" top: "b" param { decay_mult: 3 }
          convolution_param { num_output: 21 kernel_size: 3 bias_term: false
                              weight_filler { type: "xavier" } } }
  layer { name: "b_norm" type: "BatchNorm" bottom: "b" top: "b" }
  layer { name: "c" type: "InnerProduct" bottom: "b" top: "c"
          inner_product_param { num_output: 5 weight_filler { type: "xavier" } } }
  layer { name: "hits" type: "Accuracy" bottom: "c" bottom: "label" top: "hits"
          include { phase: TEST } }
  layer { name: "loss" type: "SoftmaxWithLoss" bottom: "c" bottom: "label" top: "loss"
          loss_weight: 2 })";

const char* const kOneWeightNet = R"(
  layer { name: "one" type: "DummyData" top: "one"
          dummy_data_param { shape { dim: [1, 1] } data_filler { value: 1 } } }
  layer { name: "w" type: "InnerProduct" bottom: "one" top: "w" loss_weight: 1
          inner_product_param { num_output: 1 bias_term: false weight_filler { value: 1 } } })";

SolverParameter ParseSolver(const string& settings, const string& net) {
  SolverParameter solver;
  ParseSolverText(Text(settings, "\nnet_param {", net, "}"), "solver text", &solver);
  if (!solver.has_random_seed()) solver.set_random_seed(7);
  if (!solver.has_lr_policy()) solver.set_lr_policy("fixed");
  return solver;
}

void FillInputs(BlobBase& x, BlobBase& label) {
  std::mt19937 random(3);
  SetData(x, ExactValues(x.count(), -1, 1, random));
  Values labels(label.count());
  for (size_t i = 0; i < labels.size(); ++i) labels[i] = static_cast<double>(i % 5);
  SetData(label, labels);
}

}  // namespace caffe
