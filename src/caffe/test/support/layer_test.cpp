#include "caffe/test/support/layer_test.hpp"

#include <numeric>

#include "caffe/compiler/runtime/storage.hpp"

namespace caffe {

Tensor Tensor::OfShape(const vector<int>& shape) {
  return {shape, Values(std::accumulate(shape.begin(), shape.end(), 1, std::multiplies<>()))};
}

size_t Tensor::Offset(const vector<int>& index) const {
  size_t offset = 0;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    offset = offset * shape[axis] + (axis < index.size() ? index[axis] : 0);
  }
  return offset;
}

vector<int> Tensor::Index(size_t offset) const {
  vector<int> index(shape.size());
  for (size_t axis = shape.size(); axis-- > 0; offset /= shape[axis]) {
    index[axis] = static_cast<int>(offset % shape[axis]);
  }
  return index;
}

TestInput Reals(const vector<int>& shape, double low, double high) {
  return {shape, [=](size_t count, std::mt19937& random) {
            return ExactValues(count, low, high, random);
          }};
}

TestInput Labels(const vector<int>& shape, int classes) {
  const auto draw = [=](size_t count, std::mt19937& random) {
    Values labels(count);
    for (double& label : labels) label = static_cast<double>(random() % classes);
    return labels;
  };
  return {shape, draw, false};
}

TestInput Given(const vector<int>& shape, const Values& values) {
  return {shape, [=](size_t, std::mt19937&) { return values; }, false};
}

Formula Each(const std::function<double(double)>& function) {
  return [=](const Tensors& inputs, const Tensors&) {
    Tensor result = inputs.front();
    std::ranges::transform(result.values, result.values.begin(), function);
    return Tensors{result};
  };
}

std::ostream& operator<<(std::ostream& out, const LayerTrial& trial) {
  return out << trial.row->name << '_' << trial.target;
}

vector<LayerTrial> OnEveryTarget(const vector<LayerCase>& rows) {
  vector<LayerTrial> trials;
  for (const LayerCase& row : rows) {
    const auto shared = std::make_shared<const LayerCase>(row);
    for (const TestTarget& target : TestTargets()) trials.push_back({shared, target});
  }
  return trials;
}

namespace {

constexpr const char* kPlaceholder = "placeholder_";

string InputName(size_t index) { return Text("x", index); }

/// The layers of a row, without its inputs.
NetParameter RowLayers(const string& text, size_t inputs, Phase phase) {
  const bool single = text.find("layer {") == string::npos;
  NetParameter net = ParseNet(single ? "layer { " + text + " }" : text, phase);
  for (int i = 0; i < net.layer_size(); ++i) {
    if (!net.layer(i).has_name()) net.mutable_layer(i)->set_name(Text("layer", i));
  }
  if (!single) return net;
  LayerParameter& layer = *net.mutable_layer(0);
  if (layer.top_size() == 0) layer.add_top("y");
  if (layer.bottom_size() > 0) return net;
  for (size_t i = 0; i < inputs; ++i) layer.add_bottom(InputName(i));
  return net;
}

void AddInputLayer(NetParameter& net, const string& name, const vector<int>& shape) {
  LayerParameter& layer = *net.add_layer();
  layer.set_name(name);
  layer.set_type("Input");
  layer.add_top(name);
  layer.mutable_input_param()->add_shape()->mutable_dim()->Add(shape.begin(), shape.end());
}

bool HasIdentityLayer(const Tensor& tensor) {
  return (tensor.shape.size() == 2 || tensor.shape.size() == 4) && !tensor.values.empty();
}

/// What all runs of a row start from.
struct RowSetting {
  NetParameter layers;
  Tensors inputs, params;
  vector<string> output_names;
  Tensors output_diffs;
};

/// What a forward and a backward pass leave.
struct RowResults {
  Tensors outputs;
  vector<Values> params;
  /// Of the inputs, and then of the parameters. Empty where there is none.
  vector<Values> gradients;
};

/// A row's net on one target.
class RowNet {
 public:
  RowNet(const LayerCase& row, const RowSetting& setting, const TestTarget& target,
         bool between_identities = false)
      : row_(row), setting_(setting), net_(Describe(between_identities), target) {
    for (const string& layer : identities_) MakeIdentity(layer);
    for (const LayerParameter& layer : setting.layers.layer()) {
      for (BlobBase* param : net_.params(layer.name())) params_.push_back(param);
    }
  }

  TestNet& net() { return net_; }

  Tensors Forward(const Tensors& inputs, const Tensors& params) {
    for (size_t i = 0; i < inputs.size(); ++i) SetData(net_.blob(sources_[i]), inputs[i].values);
    for (size_t i = 0; i < params.size(); ++i) SetData(*params_[i], params[i].values);
    net_.Forward();
    Tensors outputs;
    for (const string& name : sinks_)
      outputs.push_back({net_.blob(name).shape(), DataOf(net_.blob(name))});
    return outputs;
  }

  RowResults Run() {
    for (const string& name : net_.blob_names()) Poison(net_.blob(name), /*diff=*/false);
    RowResults results{Forward(setting_.inputs, setting_.params)};
    steps_ = net_.StepNames();
    for (const BlobBase* param : params_) results.params.push_back(DataOf(*param));
    if (row_.differentiable_outputs > 0) results.gradients = Backward();
    return results;
  }

  /// Of the last Run.
  const vector<string>& steps() const { return steps_; }
  bool has_identities() const { return !identities_.empty(); }

 private:
  NetParameter Describe(bool between_identities) {
    NetParameter net;
    net.set_force_backward(row_.differentiable_outputs > 0);
    *net.mutable_state() = setting_.layers.state();
    for (size_t i = 0; i < setting_.inputs.size(); ++i) {
      const Tensor& input = setting_.inputs[i];
      const bool can_wrap = row_.inputs[i].differentiable && HasIdentityLayer(input);
      const bool wrap = between_identities && can_wrap;
      sources_.push_back(wrap ? "before_" + InputName(i) : InputName(i));
      AddInputLayer(net, sources_.back(), input.shape);
      if (wrap) AddIdentity(net, sources_.back(), InputName(i), input.shape);
      // A layer's random numbers depend on its position, so that must not change.
      if (can_wrap && !wrap) AddInputLayer(net, kPlaceholder + InputName(i), {1});
    }
    net.mutable_layer()->MergeFrom(setting_.layers.layer());
    sinks_ = setting_.output_names;
    for (int i = 0; between_identities && i < std::ssize(sinks_); ++i) {
      if (i >= row_.differentiable_outputs || !HasIdentityLayer(setting_.output_diffs[i])) continue;
      sinks_[i] = "after_" + sinks_[i];
      AddIdentity(net, setting_.output_names[i], sinks_[i], setting_.output_diffs[i].shape);
    }
    return net;
  }

  void AddIdentity(NetParameter& net, const string& bottom, const string& top,
                   const vector<int>& shape) {
    identities_.push_back("identity_" + top);
    const char* kind = shape.size() == 2 ? "type: 'InnerProduct' inner_product_param {"
                                         : "type: 'Convolution' convolution_param { kernel_size: 1";
    *net.add_layer() =
        ParseNet(Text("layer { name: '", identities_.back(), "' bottom: '", bottom, "' top: '", top,
                      "' ", kind, " bias_term: false num_output: ", shape[1], " } }"))
            .layer(0);
  }

  void MakeIdentity(const string& layer) {
    BlobBase& weights = *net_.params(layer).front();
    Values values(weights.count());
    for (size_t i = 0; i < values.size(); i += weights.shape(0) + 1) values[i] = 1;
    SetData(weights, values);
    net_.With([&](auto& net) { net.layer_by_name(layer)->set_param_propagate_down(0, false); });
  }

  /// Writes NaN into the memory that a kernel wrote last time, or would write now.
  void Poison(BlobBase& blob, bool diff) const {
    const auto device = net_.target().mode == Caffe::GPU ? core::Device::kGpu : core::Device::kCpu;
    core::Storage& storage = diff ? blob.diff_storage() : blob.data_storage();
    const auto native = storage.NativeFormat(device, core::Shape(blob.shape()));
    (diff ? SetDiff : SetData)(blob, Values(blob.count(), NAN));
    storage.Read(device);
    if (native) storage.Read(device, *native);
  }

  vector<Values> Backward() {
    for (size_t i = 0; i < sources_.size(); ++i) {
      if (!row_.inputs[i].differentiable) continue;
      Poison(net_.blob(sources_[i]), /*diff=*/true);
      Poison(net_.blob(InputName(i)), /*diff=*/true);
    }
    for (size_t i = 0; i < sinks_.size(); ++i)
      SetDiff(net_.blob(sinks_[i]), setting_.output_diffs[i].values);
    net_.Backward();
    steps_ = net_.StepNames();

    vector<Values> gradients;
    for (size_t i = 0; i < sources_.size(); ++i) {
      gradients.push_back(row_.inputs[i].differentiable ? DiffOf(net_.blob(sources_[i]))
                                                        : Values());
    }
    for (const BlobBase* param : params_) gradients.push_back(DiffOf(*param));
    return gradients;
  }

  const LayerCase& row_;
  const RowSetting& setting_;
  vector<string> sources_, sinks_, identities_, steps_;
  TestNet net_;
  vector<BlobBase*> params_;
};

/// Whether a parameter changes the outputs, but by definition does not get their gradient.
bool IsStatistic(const LayerParameter& layer, size_t index) {
  if (layer.type() == "BN") return index >= 2 || layer.bn_param().frozen();
  return layer.type() == "CenterLoss" || (layer.type() == "BatchNorm" && index < 3);
}

/// Weights are scaled so that a layer's outputs are about as large as its inputs.
Tensor DrawParam(const LayerParameter& layer, size_t index, const BlobBase& blob,
                 std::mt19937& random) {
  if (IsStatistic(layer, index) && index > 0) {
    return {blob.shape(), ExactValues(blob.count(), 0.5, 2, random)};
  }
  const double bound = blob.num_axes() < 2 ? 2 : 2 / std::sqrt(std::max(blob.count(1), 1));
  return {blob.shape(), ExactValues(blob.count(), -bound, bound, random)};
}

/// Rounding may move a value that is close to 0 to the other side of a ReLU. Where the ReLU writes
/// an output, that is made harmless by giving those elements no gradient.
void SilenceNearKinks(const LayerCase& row, RowSetting& setting) {
  constexpr double kMargin = 0.05;
  for (size_t i = 0; i < setting.output_names.size(); ++i) {
    RowSetting linear = setting;
    LayerParameter* writer = nullptr;
    for (LayerParameter& layer : *linear.layers.mutable_layer()) {
      if (std::ranges::count(layer.top(), setting.output_names[i]) > 0) writer = &layer;
    }
    if (writer == nullptr || writer->type() != "ReLU") continue;
    writer->mutable_relu_param()->set_negative_slope(1);
    const Values before =
        RowNet(row, linear, Yardstick()).Forward(linear.inputs, linear.params)[i].values;
    const double margin = kMargin * RootMeanSquare(before);
    for (size_t k = 0; k < before.size(); ++k) {
      if (std::abs(before[k]) < margin) setting.output_diffs[i].values[k] = 0;
    }
  }
}

RowSetting DrawSetting(const LayerCase& row) {
  std::mt19937 random(row.name.size());
  RowSetting setting{RowLayers(row.layers, row.inputs.size(), row.phase)};
  for (const TestInput& input : row.inputs) {
    setting.inputs.push_back(
        {input.shape, input.draw(Tensor::OfShape(input.shape).values.size(), random)});
  }

  RowNet probe(row, setting, Yardstick());
  for (const LayerParameter& layer : setting.layers.layer()) {
    const vector<BlobBase*> blobs = probe.net().params(layer.name());
    for (size_t i = 0; i < blobs.size(); ++i)
      setting.params.push_back(DrawParam(layer, i, *blobs[i], random));
  }
  probe.Forward(setting.inputs, setting.params);  // Some shapes depend on the values.
  setting.output_names = probe.net().output_names();
  std::erase_if(setting.output_names,
                [](const string& name) { return name.starts_with(kPlaceholder); });
  for (const string& name : setting.output_names) {
    Tensor diff = Tensor::OfShape(probe.net().blob(name).shape());
    if (std::ssize(setting.output_diffs) < row.differentiable_outputs) {
      diff.values = ExactValues(diff.values.size(), diff.values.size() == 1 ? 1 : -2, 2, random);
    }
    setting.output_diffs.push_back(diff);
  }
  SilenceNearKinks(row, setting);
  return setting;
}

/// The slope of the sum of outputs times their diffs, along a unit vector in one input or
/// parameter.
struct Slope {
  size_t tensor;
  vector<pair<size_t, double>> direction;
  double value = 0;
};

/// One random direction, and then every element, or as many random ones as time allows.
vector<Slope> ChooseDirections(size_t tensor, size_t count, size_t budget, std::mt19937& random) {
  vector<Slope> slopes = {{tensor}};
  const double component = 1 / std::sqrt(count);
  for (size_t i = 0; i < count; ++i) {
    slopes.front().direction.emplace_back(i, random() % 2 == 0 ? component : -component);
  }
  for (size_t i = 0; i < std::min(count, budget); ++i) {
    slopes.push_back({tensor, {{count <= budget ? i : random() % count, 1}}});
  }
  return slopes;
}

/// Leaves out the directions in which a tie or a kink makes the two one-sided slopes differ.
vector<Slope> CentralDifferences(RowNet& net, const RowSetting& setting, const RowResults& at) {
  constexpr double kStep = 1e-6;
  constexpr size_t kElementsPerTensor = 40'000;  // That all its forward passes may touch.
  const auto slope_to = [&](const Slope& slope, double step) {
    Tensors inputs = setting.inputs;
    Tensors params = setting.params;
    Tensor& moved =
        slope.tensor < inputs.size() ? inputs[slope.tensor] : params[slope.tensor - inputs.size()];
    for (const auto& [i, component] : slope.direction) moved.values[i] += step * component;
    const Tensors outputs = net.Forward(inputs, params);
    double change = 0;
    for (size_t k = 0; k < outputs.size(); ++k) {
      const Values& diff = setting.output_diffs[k].values;
      for (size_t i = 0; i < diff.size(); ++i)
        change += (outputs[k].values[i] - at.outputs[k].values[i]) * diff[i];
    }
    return change / step;
  };

  size_t elements = 1;
  for (const Values& gradient : at.gradients) elements += gradient.size();
  for (const Tensor& output : at.outputs) elements += output.values.size();
  const size_t budget = std::max<size_t>(kElementsPerTensor / elements, 3);
  std::mt19937 random(1);
  vector<Slope> smooth;
  for (size_t tensor = 0; tensor < at.gradients.size(); ++tensor) {
    if (at.gradients[tensor].empty()) continue;
    const size_t before = smooth.size();
    vector<Slope> slopes = ChooseDirections(tensor, at.gradients[tensor].size(), budget, random);
    for (Slope& slope : slopes) {
      const double right = slope_to(slope, kStep);
      const double left = slope_to(slope, -kStep);
      slope.value = (left + right) / 2;
      const double scale = std::abs(slope.value) + RootMeanSquare(at.gradients[tensor]);
      if (std::abs(right - left) <= 1e-4 * scale + 1e-6) smooth.push_back(slope);
    }
    if (2 * (smooth.size() - before) < slopes.size()) {
      throw Error("most values of input or parameter ", tensor, " sit on kinks");
    }
  }
  return smooth;
}

/// All that is known about a row before it runs on a target.
struct RowTruth {
  explicit RowTruth(const LayerCase& row) : setting(DrawSetting(row)) {
    RowNet net(row, setting, Yardstick());
    results = net.Run();
    if (row.formula) by_formula = row.formula(setting.inputs, setting.params);
    slopes = CentralDifferences(net, setting, results);
    size_t tensor = setting.inputs.size();
    for (const LayerParameter& layer : setting.layers.layer()) {
      for (size_t i = 0; i < net.net().params(layer.name()).size(); ++i, ++tensor) {
        if (IsStatistic(layer, i))
          std::erase_if(slopes, [&](const Slope& slope) { return slope.tensor == tensor; });
      }
    }
  }

  /// What the error of a gradient is measured against. Where rounding alone makes up the true one,
  /// as for a bias before a BatchNorm, that is the largest of the other gradients.
  double GradientScale(size_t tensor) const {
    double largest = 0;
    for (const Values& other : results.gradients)
      largest = std::max(largest, RootMeanSquare(other));
    const double own = RootMeanSquare(results.gradients[tensor]);
    if (own > 0 && own < 1e-9 * largest) return largest;
    // A few sums can all happen to be much smaller than their terms.
    return results.gradients[tensor].size() < 8 ? 4 * own : own;
  }

  RowSetting setting;
  RowResults results;
  Tensors by_formula;
  vector<Slope> slopes;
};

/// The trials of a row follow one another, so remembering one row is enough.
const RowTruth& TruthOf(const std::shared_ptr<const LayerCase>& row) {
  static std::shared_ptr<const LayerCase> known;
  static std::unique_ptr<RowTruth> truth;
  if (known != row) truth = std::make_unique<RowTruth>(*row);
  known = row;
  return *truth;
}

void ExpectOutputs(const Tensors& actual, const Tensors& expected, double tolerance,
                   const char* source) {
  ASSERT_GE(actual.size(), expected.size());
  for (size_t i = 0; i < expected.size(); ++i) {
    EXPECT_EQ(actual[i].shape, expected[i].shape) << "output " << i << " against " << source;
    EXPECT_TRUE(AllClose(actual[i].values, expected[i].values, tolerance))
        << "output " << i << " against " << source;
  }
}

/// After `passes` backward passes, whose gradients add up in the parameters.
void ExpectGradients(vector<Values> gradients, const RowTruth& truth, double tolerance,
                     int passes) {
  for (size_t i = 0; i < gradients.size(); ++i) {
    const size_t inputs = truth.setting.inputs.size();
    for (double& value : gradients[i]) value /= i < inputs ? 1 : passes;
    EXPECT_TRUE(
        AllClose(gradients[i], truth.results.gradients[i], tolerance, truth.GradientScale(i)))
        << "gradient of " << (i < inputs ? Text("input ", i) : Text("parameter ", i - inputs));
  }
  for (const Slope& slope : truth.slopes) {
    double along = 0;
    for (const auto& [i, component] : slope.direction)
      along += gradients[slope.tensor][i] * component;
    const double scale = std::max(truth.GradientScale(slope.tensor), std::abs(slope.value));
    ASSERT_NEAR(along, slope.value, std::max(5 * tolerance, 1e-4) * scale + 1e-6)
        << "central difference in input or parameter " << slope.tensor << ", from element "
        << slope.direction.front().first;
  }
}

void ExpectSteps(const RowNet& net, const StepCounts& counts) {
  for (const auto& [name, count] : counts) {
    if (net.has_identities() &&
        (name.starts_with("Convolution") || name.starts_with("InnerProduct")))
      continue;
    EXPECT_EQ(std::ranges::count(net.steps(), name), count)
        << name << " in " << testing::PrintToString(net.steps());
  }
}

void CheckRow(const LayerTrial& trial, bool between_identities, bool lean) {
  // A formula's constants are doubles, where a prototxt's are floats.
  constexpr double kFloatSettings = 1e-6;
  const LayerCase& row = *trial.row;
  const RowTruth& truth = TruthOf(trial.row);
  RowNet net(row, truth.setting, trial.target, between_identities);
  if (between_identities && !net.has_identities()) return;
  net.net().With([&](auto& each) { each.set_lean(lean); });
  const double tolerance = trial.target.tolerance * row.slack;

  for (int pass = 1; pass <= 2 && !testing::Test::HasFailure(); ++pass) {
    SCOPED_TRACE(Text("pass ", pass, lean ? ", lean" : "",
                      between_identities ? ", between identity layers" : ""));
    const RowResults results = net.Run();
    ExpectOutputs(results.outputs, truth.results.outputs, tolerance, "the yardstick");
    ExpectOutputs(results.outputs, truth.by_formula, std::max(tolerance, kFloatSettings),
                  "the formula");
    for (size_t i = 0; i < results.params.size(); ++i) {
      EXPECT_TRUE(AllClose(results.params[i], truth.results.params[i], tolerance))
          << "parameter " << i;
    }
    ExpectGradients(results.gradients, truth, tolerance, pass);
    if (!trial.target.reference) ExpectSteps(net, lean ? row.lean_steps : row.steps);
  }
}

}  // namespace

TEST_P(LayerTest, Agrees) {
  const LayerTrial& trial = GetParam();
  if (!trial.target.available()) GTEST_SKIP() << "needs a GPU that can run " << trial.target;
  for (const bool lean : {false, true}) {
    if (lean ? trial.row->lean_steps.empty() : trial.row->only_lean) continue;
    CheckRow(trial, /*between_identities=*/false, lean);
    if (trial.target.tuned()) CheckRow(trial, /*between_identities=*/true, lean);
  }
}

string SetUpError(const string& layers, const vector<vector<int>>& input_shapes) {
  NetParameter net;
  for (size_t i = 0; i < input_shapes.size(); ++i)
    AddInputLayer(net, InputName(i), input_shapes[i]);
  net.MergeFrom(RowLayers(layers, input_shapes.size(), TRAIN));
  return ErrorOf([&] { const Net<float> refused(net); });
}

}  // namespace caffe
