#include <charconv>
#include <numeric>

#include "caffe/base/log.hpp"
#include "caffe/device/device.hpp"
#include "caffe/diagnosis/doctor.hpp"
#include "caffe/format/file/model_folder.hpp"
#include "caffe/program/plugin_flag.hpp"
#include "caffe/program/program.hpp"
#include "commands.hpp"

DEFINE_string(gpu, "",
              "The GPU to use, by number; train and device_query also take a list, or \"all\".");
DEFINE_bool(cpu, false, "Uses the CPU, whatever a solver's solver_mode says.");
DEFINE_string(model, "", "The net's prototxt, a model's folder, or a name in the zoo.");
DEFINE_string(weights, "", "Weights to load. A comma separates several files.");
DEFINE_string(precision, "", "fp32, tf32, bf16 or fp16. Overrides the solver and CAFFE_PRECISION.");
DEFINE_string(engine, "", "Who computes convolutions on a GPU: auto, cudnn or caffe.");
DEFINE_bool(deterministic, false, "Gives the same bits in every run on the same hardware.");
DEFINE_int32(workspace_mb, caffe::KernelPolicy().workspace_mb,
             "The most scratch memory for one convolution on a GPU, in MiB.");
DEFINE_int32(iterations, 50, "How many batches to run.");
DEFINE_string(phase, "TRAIN",
              "The phase of the net's state, TRAIN or TEST. summary, explain and verify take TEST "
              "for a net without a loss.");
DEFINE_bool(inference, false, "Only forward passes, of the TEST net.");
DEFINE_int32(level, 0, "The level of the net's state.");
DEFINE_string(stage, "", "The stages of the net's state, separated by commas.");

namespace caffe::cli {

bool FlagIsGiven(const char* name) { return !gflags::GetCommandLineFlagInfoOrDie(name).is_default; }

vector<int> AllGpus() {
  // Without any, asking for the first gives the reason.
  vector<int> ids(std::max(core::GpuCount(), 1));
  std::iota(ids.begin(), ids.end(), 0);
  return ids;
}

vector<int> GpusFromFlag() {
  if (FLAGS_cpu && !FLAGS_gpu.empty()) throw UsageError("give --cpu or --gpu, but not both");
  if (FLAGS_gpu == "all") return AllGpus();
  vector<int> ids;
  for (const string& item : SplitAtCommas(FLAGS_gpu)) {
    const char* end = item.data() + item.size();
    const auto parsed = std::from_chars(item.data(), end, ids.emplace_back());
    if (parsed.ec != std::errc() || parsed.ptr != end || ids.back() < 0) {
      throw Error("--gpu is \"", FLAGS_gpu, "\"; give a number from 0, a list such as 0,1, or all");
    }
  }
  return ids;
}

void UseCpu() {
  LOG(INFO) << "Use CPU.";
  Caffe::set_mode(Caffe::CPU);
}

void UseFirstListedDevice() {
  const vector<int> gpus = GpusFromFlag();
  if (gpus.empty()) return UseCpu();
  Caffe::SetDevice(gpus[0]);
  Caffe::set_mode(Caffe::GPU);
  LOG(INFO) << "Use GPU with device ID " << gpus[0];
  LOG(INFO) << "GPU device name: " << core::CurrentGpuInfo().name;
}

void UseKernelFlags() {
  KernelPolicy policy = Caffe::kernel_policy();
  if (!FLAGS_engine.empty()) policy.engine = ParseEngine(FLAGS_engine);
  if (FlagIsGiven("deterministic")) policy.deterministic = FLAGS_deterministic;
  if (FlagIsGiven("workspace_mb")) policy.workspace_mb = FLAGS_workspace_mb;
  Caffe::set_kernel_policy(policy);
}

void UsePrecision() {
  if (!FLAGS_precision.empty()) Caffe::set_precision(ParsePrecision(FLAGS_precision));
  if (Caffe::precision() != Precision::kFp32) {
    LOG(INFO) << "Precision: " << PrecisionName(Caffe::precision());
    return;
  }
  constexpr int kVolta = 70;
  constexpr int kAmpere = 80;
  const int capability = Caffe::mode() == Caffe::GPU ? core::CurrentGpuInfo().capability : 0;
  if (capability < kVolta) return;
  LOG(INFO) << "Precision: fp32, which leaves tensor cores idle. "
            << (capability >= kAmpere ? "--precision=bf16 or --precision=tf32" : "--precision=fp16")
            << " would be faster.";
}

void QuietenLog() {
  if (!FlagIsGiven("minloglevel") && std::getenv("GLOG_minloglevel") == nullptr)
    FLAGS_minloglevel = google::GLOG_WARNING;
}

void PrintLines(const vector<string>& lines) {
  for (const string& line : lines) std::cout << core::Printable(line) << '\n';
  std::cout << std::flush;
}

std::optional<Phase> PhaseFromFlags() {
  if (!FlagIsGiven("phase")) return FLAGS_inference ? std::optional(TEST) : std::nullopt;
  Phase phase = TRAIN;
  if (!FLAGS_phase.empty() && !Phase_Parse(FLAGS_phase, &phase)) {
    throw Error("--phase is \"", FLAGS_phase, "\"; use TRAIN or TEST");
  }
  if (FLAGS_inference && phase != TEST) {
    throw Error("--inference runs the TEST phase, but --phase is \"", FLAGS_phase, "\"");
  }
  return phase;
}

bool IsLoss(const LayerParameter& layer) {
  return layer.type().find("Loss") != string::npos || layer.loss_weight_size() > 0;
}

static bool IsForTraining(const LayerParameter& layer) {
  return IsLoss(layer) || layer.include_size() > 0 || layer.exclude_size() > 0;
}

void UseModelFolder(bool needs_data, bool needs_weights) {
  const std::optional<std::filesystem::path> folder = core::FindModelFolder(FLAGS_model);
  if (!folder) return;
  needs_data |= FlagIsGiven("phase") && PhaseFromFlags() == TRAIN;
  FLAGS_model = *folder / (needs_data ? core::kTrainValFile : core::kDeployFile);
  if (needs_weights && FLAGS_weights.empty())
    FLAGS_weights = core::WeightsBeside(*folder / core::kDeployFile);
}

Model ReadModel(std::optional<Phase> phase) {
  if (FLAGS_model.empty()) throw UsageError("--model is missing: name the net's prototxt");
  Model model;
  ReadNetParamsFromTextFileOrDie(FLAGS_model, &model.param, &model.lines);
  NetState& state = *model.param.mutable_state();
  state.set_phase(
      phase.value_or(std::ranges::any_of(model.param.layer(), IsForTraining) ? TRAIN : TEST));
  state.set_level(FLAGS_level);
  for (const string& stage : SplitAtCommas(FLAGS_stage)) state.add_stage(stage);
  return model;
}

void ReadLazily(LayerParameter& layer) {
  if (layer.data_param().cache()) layer.mutable_data_param()->clear_cache();
  if (layer.image_data_param().cache()) layer.mutable_image_data_param()->clear_cache();
}

std::unique_ptr<Net<float>> LoadModel(std::optional<Phase> phase) {
  const Model model = ReadModel(phase);
  if (FLAGS_iterations < 1) throw Error("--iterations is ", FLAGS_iterations, "; give 1 or more");
  UseFirstListedDevice();
  UsePrecision();
  core::LogHeadLines(Caffe::precision());
  auto net = std::make_unique<Net<float>>(model.param, model.lines);
  for (const string& file : SplitAtCommas(FLAGS_weights)) net->CopyTrainedLayersFrom(file);
  net->set_lean(true);
  return net;
}

}  // namespace caffe::cli
