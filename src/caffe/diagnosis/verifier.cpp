#include "caffe/diagnosis/verifier.hpp"

#include "caffe/base/random.hpp"
#include "caffe/filler.hpp"
#include "caffe/net/executor.hpp"

namespace caffe::core {
namespace {

using ErrorMeasure = double (*)(const HostTensor&, const HostTensor&);

/// Operands are perturbed by a bound over this, and the effect is multiplied by it.
constexpr double kMargin = 4;
constexpr int kPerturbedRuns = 3;

std::vector<Deviation> Compare(const HostTensors& actual, const HostTensors& expected,
                               ErrorMeasure measure, double bound) {
  std::vector<Deviation> deviations;
  deviations.reserve(expected.size());
  for (size_t i = 0; i < expected.size(); ++i)
    deviations.push_back({expected[i].name, measure(actual.at(i), expected[i]), bound});
  return deviations;
}

/// Raises each bound to what perturbed operands have done to that tensor, with the margin.
void Widen(std::vector<Deviation>& deviations, const HostTensors& perturbed,
           const HostTensors& expected, ErrorMeasure measure) {
  for (size_t i = 0; i < deviations.size(); ++i) {
    deviations[i].bound =
        std::max(deviations[i].bound, kMargin * measure(perturbed.at(i), expected[i]));
  }
}

bool AllWithin(const std::vector<Deviation>& deviations) {
  return std::ranges::all_of(deviations, &Deviation::within);
}

std::optional<Deviation> Closest(const std::vector<Deviation>& deviations) {
  if (deviations.empty()) return std::nullopt;
  return std::ranges::max(deviations, {}, [](const Deviation& each) {
    return std::isinf(each.bound) ? 1.0 : each.error / each.bound;
  });
}

bool IsAllZeros(const Blob<float>& blob) { return blob.asum_data() == 0; }

/// Zeros would hide every fault, and are all that a deploy net has without its weights.
void MakeUpParams(Layer<float>& layer) {
  for (int i = 0; i < std::ssize(layer.blobs()); ++i) {
    Blob<float>& blob = *layer.blobs()[i];
    if (!IsAllZeros(blob)) continue;
    const std::string_view type = layer.type();
    const bool divides = (i > 0 && type == "BatchNorm") || type == "BN";
    FillerParameter filler;
    filler.set_min(divides ? 0.5F : -0.1F);
    filler.set_max(divides ? 1.5F : 0.1F);
    FillBlob(blob.num_axes() > 1 && !divides ? FillerKind::kXavier : FillerKind::kUniform, filler,
             &blob);
  }
}

}  // namespace

double LayerBound(Precision precision) {
  if (precision == Precision::kFp32) return 1e-4;  // Long sums, and Winograd's transforms.
  return precision == Precision::kBf16 ? 0x1p-6 : 0x1p-8;
}

Verifier::Verifier(const NetParameter& param, const SourceLines& lines,
                   const VerifyOptions& options)
    : backward_(options.backward), plans_run_backward_(options.backward) {
  for (const Configuration& each : {options.tested, options.against})
    RequireSupported({each.device, DType::kF32, each.precision});
  options.tested.MakeCurrent();
  Caffe::set_random_seed(Trial().seed);
  source_ = FixBatch(param, lines, options.batch);
  expected_.emplace(source_, options.against);
  if (backward_ && !expected_->has_loss() && !param.force_backward()) {
    forced_ = true;
    source_.param.set_force_backward(true);
    expected_.emplace(source_, options.against);
  }
  ChooseParams(options.weights);
  tested_.emplace(source_, options.tested);
}

void Verifier::ChooseParams(const std::vector<std::string>& weights) {
  Net<float>& net = expected_->net();
  for (const std::string& file : weights) net.CopyTrainedLayersFrom(file);
  int made_up = 0;
  for (const auto& layer : net.layers()) {
    if (layer->blobs().empty() || !IsAllZeros(*layer->blobs()[0])) continue;
    MakeUpParams(*layer);
    ++made_up;
  }
  if (made_up > 0) {
    verdict_.notes.push_back(
        Text("Random parameters took the place of zeros in ", made_up, " of the layers."));
  }
  for (const auto& layer : net.layers()) {
    HostTensors& params = params_.emplace_back();
    for (const auto& blob : layer->blobs())
      params.push_back(CopyOfData(Text("parameter ", params.size()), *blob));
  }
}

double Verifier::BoundOfPrecisions() const {
  return std::max(LayerBound(expected_->configuration().precision),
                  LayerBound(tested_->configuration().precision));
}

Verdict Verifier::Run() {
  Net<float>& net = expected_->net();
  std::map<int, HostTensor> unread;  // By blob. Splits ensure that each is read once.
  for (size_t i = 0; i < source_.inputs.size(); ++i)
    unread[net.input_blob_indices().at(i)] = source_.inputs[i];
  for (int layer = 0; layer < std::ssize(net.layers()); ++layer) {
    const std::string& type = net.layers()[layer]->layer_param().type();
    if (type == "Input") continue;
    HostTensors bottoms;
    for (const int id : net.bottom_ids(layer)) bottoms.push_back(std::move(unread.at(id)));
    rows_[layer] = verdict_.layers.size();
    LayerVerdict& row = verdict_.layers.emplace_back(LayerVerdict{net.layer_names()[layer], type});
    HostTensors tops = CheckLayer(layer, std::move(bottoms), row);
    for (size_t i = 0; i < net.top_ids(layer).size(); ++i)
      unread[net.top_ids(layer)[i]] = std::move(tops[i]);
  }
  if (plans_repeat_) {
    CheckPlans();
  } else {
    verdict_.notes.emplace_back("The plans were not compared, as a layer draws its own numbers.");
  }
  return std::move(verdict_);
}

TrialResults Verifier::RunExpected(const HostTensors& bottoms, const HostTensors& params,
                                   Trial& trial, LayerVerdict& verdict) {
  try {
    return expected_->RunLayer(bottoms, params, trial);
  } catch (const DeviceError&) {
    throw;
  } catch (const std::exception&) {
    if (!forced_ || !trial.backward) throw;
  }
  // The net never asked this layer for a gradient. If it was the forward pass, that fails again.
  trial.backward = false;
  TrialResults results = expected_->RunLayer(bottoms, params, trial);
  verdict.note = "has no backward pass";
  if (std::exchange(plans_run_backward_, false))
    verdict_.notes.emplace_back("The plan was compared only forward, as a layer has no gradient.");
  return results;
}

/// Built-in layers draw the same numbers on every device, but cuRAND or NumPy do not.
bool Verifier::DrawsItsOwnNumbers(int layer, const HostTensors& bottoms, const HostTensors& tops,
                                  double bound) {
  if (!expected_->net().executor().RunsItself(layer)) return false;
  Trial again;
  if (expected_->configuration().device != tested_->configuration().device) ++again.seed;
  const TrialResults repeated = expected_->RunLayer(bottoms, params_[layer], again);
  return !AllWithin(Compare(repeated.forward, tops, WorstError, bound));
}

HostTensors Verifier::CheckLayer(int layer, HostTensors bottoms, LayerVerdict& verdict) {
  const HostTensors& params = params_[layer];
  bool half = tested_->MoveTo(layer, bottoms);
  half = expected_->MoveTo(layer, bottoms) || half;
  // Only layers with weights round fp32 bottoms to a lower precision. A layer that is not compiled
  // into the plan always gets fp32.
  const bool narrow = !params.empty() || (half && !expected_->net().executor().RunsItself(layer));
  const double bound = narrow ? BoundOfPrecisions() : LayerBound(Precision::kFp32);

  Trial trial{.backward = backward_ && expected_->net().layer_need_backward()[layer]};
  TrialResults expected = RunExpected(bottoms, params, trial, verdict);
  const TrialResults actual = tested_->RunLayer(bottoms, params, trial);
  std::vector<Deviation> forward = Compare(actual.forward, expected.forward, WorstError, bound);
  std::vector<Deviation> backward = Compare(actual.backward, expected.backward, WorstError, bound);
  if (!AllWithin(forward) && DrawsItsOwnNumbers(layer, bottoms, expected.forward, bound)) {
    verdict.note = "draws its own random numbers, so it was not compared";
    plans_repeat_ = false;
    return std::move(expected.forward);
  }

  // Where sums cancel, rounding counts for more. Backward, the bottoms stay as they are: otherwise
  // a maximum could move, which would excuse any fault.
  const double noise = bound / kMargin;
  for (uint64_t run = 1; run <= kPerturbedRuns; ++run) {
    if (!AllWithin(forward)) {
      const TrialResults perturbed = expected_->RunLayer(
          Perturbed(bottoms, noise, DeriveKey(run, 0)), Perturbed(params, noise, run), {});
      Widen(forward, perturbed.forward, expected.forward, WorstError);
    }
    if (!AllWithin(backward)) {
      const TrialResults perturbed =
          expected_->RunLayer(bottoms, Perturbed(params, noise, run),
                              {.backward = true, .noise = noise, .noise_key = DeriveKey(run, 0)});
      Widen(backward, perturbed.backward, expected.backward, WorstError);
    }
  }
  verdict.forward = Closest(forward);
  verdict.backward = Closest(backward);
  if (!AllFinite(expected.forward) || !AllFinite(expected.backward))
    verdict.note = "gives values that are not finite";
  return std::move(expected.forward);
}

void Verifier::CheckPlans() {
  const Trial unfused{.backward = plans_run_backward_};
  const TrialResults expected = expected_->RunNet(source_.inputs, params_, unfused);
  const double bound = BoundOfPrecisions();
  std::vector<Deviation> outputs = Compare(expected.forward, expected.forward, NormError, bound);
  verdict_.gradients = Compare(expected.backward, expected.backward, NormError, bound);
  for (uint64_t run = 1; run <= kPerturbedRuns; ++run) {
    const auto perturb = [&](const HostTensors& tensors, uint64_t index) {
      return Perturbed(tensors, bound / kMargin, DeriveKey(run, index));
    };
    std::vector<HostTensors> params(params_.size());
    for (size_t i = 0; i < params.size(); ++i) params[i] = perturb(params_[i], i + 1);
    const TrialResults perturbed = tested_->RunNet(perturb(source_.inputs, 0), params, unfused);
    Widen(outputs, perturbed.forward, expected.forward, NormError);
    Widen(verdict_.gradients, perturbed.backward, expected.backward, NormError);
  }

  const auto measure = [](std::vector<Deviation> bounds, const HostTensors& actual,
                          const HostTensors& wanted) {
    for (size_t i = 0; i < bounds.size(); ++i) bounds[i].error = NormError(actual.at(i), wanted[i]);
    return bounds;
  };
  // Without a backward pass the plan is another one, with BatchNorms folded into weights.
  const TrialResults inference = tested_->RunNet(source_.inputs, params_, {.fused = true});
  verdict_.inference = measure(outputs, inference.forward, expected.forward);
  if (!unfused.backward) return;
  const TrialResults training =
      tested_->RunNet(source_.inputs, params_, {.backward = true, .fused = true});
  verdict_.training = measure(outputs, training.forward, expected.forward);
  verdict_.gradients = measure(verdict_.gradients, training.backward, expected.backward);
  for (size_t i = 0; i < expected.owners.size(); ++i) {
    if (expected.owners[i] >= 0)
      verdict_.layers[rows_.at(expected.owners[i])].in_plan = verdict_.gradients[i];
  }
}

}  // namespace caffe::core
