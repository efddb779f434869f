#include <csignal>
#include <filesystem>
#include <numeric>

#include "caffe/comm/place.hpp"
#include "caffe/comm/rank_processes.hpp"
#include "caffe/device/device.hpp"
#include "caffe/program/program.hpp"
#include "caffe/util/signal_handler.h"
#include "commands.hpp"
#include "own_program.hpp"
#include "progress_bar.hpp"
#include "trace.hpp"

DEFINE_string(solver, "", "The solver's prototxt.");
DEFINE_string(snapshot, "", "A solver state to resume from.");
DEFINE_bool(resume, false,
            "Continues the run that was started last under snapshot_prefix, if there is one.");
DEFINE_bool(reinit_mismatched, false,
            "A layer that the weights hold in another shape starts from its fillers.");
DEFINE_string(tensorboard_dir, "", "A folder for TensorBoard's events. Overrides the solver's.");
DEFINE_string(sigint_effect, "stop", "What SIGINT does: stop, snapshot or none.");
DEFINE_string(sighup_effect, "snapshot", "What SIGHUP does: stop, snapshot or none.");
DEFINE_string(rank_timeout, "",
              "The seconds that a rank waits for another. Overrides CAFFE_RANK_TIMEOUT, "
              "whose default is 300.");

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
  if (FlagIsGiven("reinit_mismatched")) solver.set_reinit_mismatched(FLAGS_reinit_mismatched);
  if (FlagIsGiven("tensorboard_dir")) solver.set_tensorboard_dir(FLAGS_tensorboard_dir);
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

/// Those of this host; none for the CPU.
static vector<int> TrainingGpus(const SolverParameter& solver, bool several_ranks) {
  vector<int> gpus = GpusFromFlag();
  const bool asks_for_gpu =
      solver.has_solver_mode() && solver.solver_mode() == SolverParameter::GPU;
  if (!gpus.empty() || FLAGS_cpu || !asks_for_gpu) return gpus;
  if (!several_ranks) return {solver.device_id()};
  gpus.resize(std::max(core::GpuCount(), 1));
  std::iota(gpus.begin(), gpus.end(), 0);
  return gpus;
}

static void UseTrainingDevice(const vector<int>& gpus, int own, SolverParameter& solver) {
  try {
    Caffe::SetDevice(own);
  } catch (const DeviceError& error) {
    if (!FLAGS_gpu.empty()) throw;
    throw DeviceError(FLAGS_solver, " says solver_mode: GPU, but ", error.what(),
                      "; --cpu trains on the CPU");
  }
  Caffe::set_mode(Caffe::GPU);
  solver.set_device_id(own);
  string list;
  for (const int gpu : gpus) list += Text(list.empty() ? "" : ", ", gpu);
  LOG(INFO) << "Using GPUs " << list;
  LOG(INFO) << "GPU " << own << ": " << core::CurrentGpuInfo().name;
}

/// Runs this very command once for each GPU.
static void LaunchRanks(const vector<int>& gpus) {
  // One clear error, in the place of one from every rank.
  if (const int last = std::ranges::max(gpus); last >= core::GpuCount()) Caffe::SetDevice(last);
  const core::RankProcesses::Command command{OwnProgram(), gflags::GetArgvs()};
  core::RankProcesses(command, 0, static_cast<int>(gpus.size())).Supervise();
}

static void TrainHere(SolverParameter& settings, const vector<int>& gpus,
                      const std::optional<core::RankPlace>& place, const SignalHandler& signals,
                      const std::shared_ptr<ProgressBar>& bar) {
  if (gpus.empty()) {
    UseCpu();
  } else {
    UseTrainingDevice(gpus, place ? core::ChooseGpu(*place, gpus) : gpus[0], settings);
  }
  UsePrecision();
  const shared_ptr<Solver<float>> solver(
      SolverRegistry<float>::CreateSolver(settings, FLAGS_solver));
  solver->net()->set_lean(true);
  for (const auto& net : solver->test_nets()) net->set_lean(true);
  solver->SetActionFunction(signals.GetActionFunction());
  const IterationTracer tracer(*solver, place.has_value());
  if (bar) {
    bar->Measure(*solver);
    solver->add_watcher(bar);
  }
  solver->set_snapshot_on_stop(true);
  if (Caffe::root_solver() && !(FLAGS_resume && solver->Resume()) && !FLAGS_snapshot.empty()) {
    LOG(INFO) << "Resuming from " << FLAGS_snapshot;
    solver->Restore(FLAGS_snapshot);
  }

  if (place) {
    NCCL<float>(solver).Run({});
  } else {
    LOG(INFO) << "Starting Optimization";
    solver->Solve();
  }
  if (Caffe::mode() == Caffe::GPU) {
    LOG(INFO) << "GPU memory in use: " << (core::GpuBytesInUse() >> 20) << " MiB";
  }
  LOG(INFO) << "Optimization Done.";
  if (bar) bar->Finish();
}

void TrainCommand() {
  const SolverAction::Enum on_sigint = ParseEffect("sigint_effect", FLAGS_sigint_effect);
  const SolverAction::Enum on_sighup = ParseEffect("sighup_effect", FLAGS_sighup_effect);
  if (!FLAGS_rank_timeout.empty()) {
    setenv("CAFFE_RANK_TIMEOUT", FLAGS_rank_timeout.c_str(), /*replace=*/1);
    core::RankTimeout();
  }
  std::signal(SIGPIPE, SIG_IGN);  // For the lines that are logged after the handler has gone.
  const std::optional<core::RankPlace> place = core::PlaceFromLauncher();
  const bool several_ranks = place && place->size > 1;
  UseLauncherRank();
  // Every process of a job has one, so that none writes into the bar that rank 0 draws.
  const std::unique_ptr<Console> console = OpenTrainingConsole();
  if (!Caffe::root_solver())
    FLAGS_minloglevel = std::max<int>(FLAGS_minloglevel, google::GLOG_WARNING);

  SolverParameter settings = SolverFromFlags();
  const vector<int> gpus = TrainingGpus(settings, several_ranks);
  if (gpus.size() > 1 && !several_ranks) return LaunchRanks(gpus);
  const SignalHandler signals(on_sigint, on_sighup);
  const auto bar =
      console && Caffe::root_solver() ? std::make_shared<ProgressBar>(*console) : nullptr;
  try {
    TrainHere(settings, gpus, place, signals, bar);
  } catch (const std::runtime_error& error) {
    if (!several_ranks) throw;
    throw Error("Rank ", place->rank, ": ", error.what());
  }
}

}  // namespace caffe::cli
