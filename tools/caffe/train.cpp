#include <csignal>

#include "caffe/device/device.hpp"
#include "caffe/program/program.hpp"
#include "caffe/train/ranks/job.hpp"
#include "caffe/util/signal_handler.h"
#include "commands.hpp"
#include "progress_bar.hpp"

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
  return several_ranks ? AllGpus() : vector{solver.device_id()};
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
  LOG(INFO) << "Using GPUs " << core::Joined(gpus, ", ");
  LOG(INFO) << "GPU " << own << ": " << core::CurrentGpuInfo().name;
}

static core::TrainingJob JobFromFlags(bool several_ranks) {
  const SolverParameter solver = SolverFromFlags();
  core::TrainingJob job;
  job.set_solver(solver.SerializeAsString());
  job.set_solver_file(FLAGS_solver);
  for (const int gpu : TrainingGpus(solver, several_ranks)) job.add_gpus(gpu);
  job.set_resume(FLAGS_resume);
  job.set_snapshot(FLAGS_snapshot);
  if (!FLAGS_rank_timeout.empty()) job.set_rank_timeout(core::ParseRankTimeout(FLAGS_rank_timeout));
  return job;
}

/// Runs this very command once for each GPU.
static void LaunchRanks(const core::TrainingJob& job) {
  // One clear error, in the place of one from every rank.
  if (const int last = std::ranges::max(job.gpus()); last >= core::GpuCount())
    Caffe::SetDevice(last);
  core::JobRanks(job, {OwnProgram(), gflags::GetArgvs()}, /*first=*/0).Supervise();
}

static void TrainHere(const core::TrainingJob& job, const core::RankPlace& place,
                      const SignalHandler& signals, const std::shared_ptr<ProgressBar>& bar) {
  SolverParameter settings = core::SolverOf(job);
  const vector<int> gpus(job.gpus().begin(), job.gpus().end());
  if (gpus.empty()) {
    UseCpu();
  } else {
    UseTrainingDevice(gpus, core::ChooseGpu(place, gpus), settings);
  }
  if (settings.has_precision()) Caffe::set_precision(ParsePrecision(settings.precision()));
  UsePrecision();
  const shared_ptr<Solver<float>> solver(
      SolverRegistry<float>::CreateSolver(settings, job.solver_file()));
  solver->SetActionFunction(signals.GetActionFunction());
  TraceIteration(*solver, core::TrainsAsRank());
  if (bar) {
    bar->Measure(*solver);
    solver->add_watcher(bar);
  }
  solver->set_snapshot_on_stop(true);
  core::SolveJob(job, solver);
  if (Caffe::mode() == Caffe::GPU) {
    LOG(INFO) << "GPU memory in use: " << (core::GpuBytesInUse() >> 20) << " MiB";
  }
  LOG(INFO) << "Optimization Done.";
  if (bar) bar->Finish();
}

void TrainCommand() {
  const SolverAction::Enum on_sigint = ParseEffect("sigint_effect", FLAGS_sigint_effect);
  const SolverAction::Enum on_sighup = ParseEffect("sighup_effect", FLAGS_sighup_effect);
  std::signal(SIGPIPE, SIG_IGN);  // For the lines that are logged after the handler has gone.
  const core::RankPlace place = core::PlaceFromLauncher().value_or(core::RankPlace());
  const bool several_ranks = place.size > 1;
  UseLauncherRank();
  // Every process of a job has one, so that none writes into the bar that rank 0 draws.
  const std::unique_ptr<Console> console = OpenTrainingConsole();
  if (!Caffe::root_solver())
    FLAGS_minloglevel = std::max<int>(FLAGS_minloglevel, google::GLOG_WARNING);

  const std::optional<core::TrainingJob> inherited = core::InheritedJob();
  const core::TrainingJob job = inherited ? *inherited : JobFromFlags(several_ranks);
  if (core::JobRanks::AreNeeded(job)) return LaunchRanks(job);
  const SignalHandler signals(on_sigint, on_sighup);
  const auto bar =
      console && Caffe::root_solver() ? std::make_shared<ProgressBar>(*console) : nullptr;
  try {
    TrainHere(job, place, signals, bar);
  } catch (const std::runtime_error& error) {
    if (!several_ranks) throw;
    throw Error("Rank ", place.rank, ": ", error.what());
  }
}

}  // namespace caffe::cli
