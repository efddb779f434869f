// The commands that print a report: `caffe doctor`, `device_query`, `explain` and `verify`.
#include "caffe/diagnosis/doctor.hpp"
#include "caffe/diagnosis/explain.hpp"
#include "caffe/diagnosis/verifier.hpp"
#include "commands.hpp"

DEFINE_string(against, "",
              "How the other configuration differs, in words separated by commas: cpu, gpu, "
              "reference, a precision or an engine. By default cpu, or on the CPU reference.");
DEFINE_int32(batch, 0, "Use only so many samples of the batch; 0 is all.");

namespace caffe::cli {

static string TitleOf(const string& net_name, Phase phase, bool backward) {
  return Text(net_name.empty() ? FLAGS_model : net_name, " in ", Phase_Name(phase),
              backward ? ", forward and backward" : ", forward");
}

void DoctorCommand() {
  if (!FLAGS_precision.empty()) Caffe::set_precision(ParsePrecision(FLAGS_precision));
  std::cout << core::DoctorsReport();
}

void DeviceQueryCommand() {
  if (FLAGS_gpu.empty()) FLAGS_gpu = "all";
  LOG(INFO) << "Querying GPUs " << FLAGS_gpu;
  for (const int id : GpusFromFlag()) {
    Caffe::SetDevice(id);
    Caffe::DeviceQuery();
  }
}

void ExplainCommand() {
  QuietenLog();
  const auto net = LoadModel(PhaseFromFlags());
  const bool backward = net->phase() == TRAIN;
  // Layers that run themselves may reshape their tops, so only a pass shows the plan.
  const vector<core::StepProfile> steps = core::ProfileSteps(*net, backward, /*passes=*/1);
  PrintLines({Text(TitleOf(net->name(), net->phase(), backward), ", on ",
                   core::Configuration::Current().Name(), ": ", steps.size(), " steps"),
              ""});
  PrintLines(core::Explanation(*net, steps));
}

static core::Configuration OtherConfiguration(const core::Configuration& tested) {
  try {
    return FLAGS_against.empty() ? tested.Baseline() : tested.With(SplitAtCommas(FLAGS_against));
  } catch (const Error& error) {
    throw Error("--against: ", error.what());
  }
}

void VerifyCommand() {
  QuietenLog();
  if (FLAGS_batch < 0) throw Error("--batch is ", FLAGS_batch, "; give 1 or more, or 0 for all");
  const Model model = ReadModel(PhaseFromFlags());
  UseFirstListedDevice();
  UsePrecision();
  core::LogHeadLines(Caffe::precision());
  const core::Configuration tested = core::Configuration::Current();
  const core::VerifyOptions options{.tested = tested,
                                    .against = OtherConfiguration(tested),
                                    .weights = SplitAtCommas(FLAGS_weights),
                                    .backward = !FLAGS_inference,
                                    .batch = FLAGS_batch};
  core::Verifier verifier(model.param, model.lines, options);
  PrintLines({TitleOf(model.param.name(), model.param.state().phase(), options.backward),
              "Tested:  " + tested.Name(), "Against: " + options.against.Name(), ""});
  const core::Verdict verdict = verifier.Run();
  PrintLines(verdict.Lines());
  if (const string failure = verdict.FirstFailure(); !failure.empty()) {
    PrintLines({"", "FAILED first in " + failure});
    throw Error("the two configurations disagree, first in ", failure);
  }
  PrintLines({"", "PASSED: every error is within its bound."});
}

}  // namespace caffe::cli
