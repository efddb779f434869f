#include <csignal>

#include "caffe/device/device.hpp"
#include "caffe/util/program.hpp"
#include "caffe/util/signal_handler.h"
#include "commands.hpp"

DEFINE_string(solver, "", "train: the solver's prototxt.");
DEFINE_string(snapshot, "", "train: a solver state to resume from.");
DEFINE_string(sigint_effect, "stop", "train: what SIGINT does: stop, snapshot or none.");
DEFINE_string(sighup_effect, "snapshot", "train: what SIGHUP does: stop, snapshot or none.");

namespace caffe::cli {

static SolverAction::Enum ParseEffect(const char* flag, const string& effect) {
  if (effect == "stop") return SolverAction::STOP;
  if (effect == "snapshot") return SolverAction::SNAPSHOT;
  if (effect == "none") return SolverAction::NONE;
  throw Error("--", flag, " is \"", effect, "\"; use stop, snapshot or none");
}

/// The solver's file, overridden by the flags.
static SolverParameter SolverFromFlags() {
  if (FLAGS_solver.empty()) throw UsageError("--solver is missing: name the solver's prototxt");
  if (!FLAGS_snapshot.empty() && !FLAGS_weights.empty()) {
    throw UsageError("give --snapshot to resume or --weights to fine-tune, but not both");
  }
  SolverParameter solver = ReadSolverFile(FLAGS_solver);
  NetState& state = *solver.mutable_train_state();
  // As in BVLC Caffe, whose log shows it, the state always gets a level and at least one stage.
  if (FlagIsGiven("level") || !state.has_level()) state.set_level(FLAGS_level);
  if (FLAGS_stage.empty()) state.add_stage("");
  for (const string& stage : SplitAtCommas(FLAGS_stage)) state.add_stage(stage);
  if (!FLAGS_snapshot.empty() || !FLAGS_weights.empty()) solver.clear_weights();
  if (!FLAGS_weights.empty()) solver.add_weights(FLAGS_weights);
  if (!FLAGS_precision.empty()) {
    solver.set_precision(string(PrecisionName(ParsePrecision(FLAGS_precision))));
  } else if (solver.has_precision()) {
    try {
      Caffe::set_precision(ParsePrecision(solver.precision()));
    } catch (const Error& error) {
      throw SolverError(FLAGS_solver, ": ", error.what());
    }
  }
  return solver;
}

static void UseTrainingDevice(SolverParameter& solver) {
  vector<int> gpus = GpusFromFlag();
  const bool asked_by_solver =
      gpus.empty() && solver.has_solver_mode() && solver.solver_mode() == SolverParameter::GPU;
  if (asked_by_solver) gpus = {solver.device_id()};
  if (gpus.empty()) return UseCpu();
  if (gpus.size() > 1) {
    throw Error("--gpu ", FLAGS_gpu, " names ", gpus.size(),
                " GPUs, but training runs on one; choose it, as in --gpu ", gpus[0]);
  }
  try {
    Caffe::SetDevice(gpus[0]);
  } catch (const DeviceError& error) {
    if (!asked_by_solver) throw;
    throw DeviceError(FLAGS_solver, " says solver_mode: GPU, but ", error.what());
  }
  Caffe::set_mode(Caffe::GPU);
  solver.set_device_id(gpus[0]);
  LOG(INFO) << "Using GPUs " << gpus[0];
  LOG(INFO) << "GPU " << gpus[0] << ": " << core::CurrentGpuInfo().name;
}

void TrainCommand() {
  const SolverAction::Enum on_sigint = ParseEffect("sigint_effect", FLAGS_sigint_effect);
  const SolverAction::Enum on_sighup = ParseEffect("sighup_effect", FLAGS_sighup_effect);
  SolverParameter settings = SolverFromFlags();
  UseTrainingDevice(settings);
  UsePrecision();

  std::signal(SIGPIPE, SIG_IGN);  // For the lines that are logged after the handler has gone.
  const SignalHandler signals(on_sigint, on_sighup);
  const std::unique_ptr<Solver<float>> solver(
      SolverRegistry<float>::CreateSolver(settings, FLAGS_solver));
  solver->net()->set_lean(true);
  for (const auto& net : solver->test_nets()) net->set_lean(true);
  solver->SetActionFunction(signals.GetActionFunction());
  if (!FLAGS_snapshot.empty()) {
    LOG(INFO) << "Resuming from " << FLAGS_snapshot;
    solver->Restore(FLAGS_snapshot);
  }

  LOG(INFO) << "Starting Optimization";
  solver->Solve();
  if (Caffe::mode() == Caffe::GPU) {
    LOG(INFO) << "GPU memory in use: " << (core::GpuBytesInUse() >> 20) << " MiB";
  }
  LOG(INFO) << "Optimization Done.";
}

}  // namespace caffe::cli
