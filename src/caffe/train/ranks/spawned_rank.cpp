#include "caffe/train/ranks/spawned_rank.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <iomanip>
#include <iterator>

#include "caffe/base/companion.hpp"
#include "caffe/format/file/file.hpp"
#include "caffe/parallel.hpp"
#include "caffe/plugin.hpp"
#include "caffe/util/signal_handler.h"

namespace caffe::core {
namespace {

/// An open file that the ranks inherit, and reach by a path without spaces or colons.
class InheritedFile {
 public:
  InheritedFile(int file, const std::string& what) : file_(file) {
    if (file < 0) throw RankError("cannot start ranks: ", what, ": ", SystemReason(errno));
  }
  InheritedFile(const InheritedFile&) = delete;
  InheritedFile& operator=(const InheritedFile&) = delete;
  ~InheritedFile() { close(file_); }

  int number() const { return file_; }
  std::string path() const { return Text("/proc/self/fd/", file_); }

 private:
  int file_;
};

template <typename Dtype>
void SolveAsSpawnedRank(const SolverParameter& param, const std::vector<int>& gpus) {
  // Ctrl-C reaches the whole process group.
  const SignalHandler signals(SolverAction::STOP, SolverAction::NONE);
  UseLauncherRank(gpus);
  const shared_ptr<Solver<Dtype>> solver(SolverRegistry<Dtype>::CreateSolver(param));
  solver->net()->set_lean(true);
  for (const auto& net : solver->test_nets()) net->set_lean(true);
  solver->SetActionFunction(signals.GetActionFunction());
  NCCL<Dtype>(solver).Run(gpus);
}

}  // namespace

// The task is the number of plugins and their quoted paths, then the rest of a line with the size
// of Dtype and the GPUs, and then the SolverParameter.
template <typename Dtype>
std::unique_ptr<RankProcesses> SpawnRanks(const Solver<Dtype>& solver, SolverParameter param,
                                          std::span<const int> gpus) {
  param.set_type(solver.type());
  param.set_precision(std::string(PrecisionName(solver.net()->precision())));
  param.clear_weights();
  const InheritedFile task(memfd_create("task", MFD_CLOEXEC), "a file in memory");
  std::ofstream text(task.path(), std::ios::binary);
  const std::vector<std::string> plugins = LoadedPlugins();
  text << plugins.size();
  for (const std::string& plugin : plugins) text << std::quoted(plugin);
  text << ' ' << sizeof(Dtype);
  for (const int gpu : gpus) text << ' ' << gpu;
  if (!(text << '\n' << param.SerializeAsString() << std::flush)) {
    throw RankError("cannot hand the solver to the ranks: ", SystemReason(errno));
  }

  const std::string entry_path = CompanionPath("libcaffe_rank.so");
  const InheritedFile entry(open(entry_path.c_str(), O_RDONLY | O_CLOEXEC), entry_path);
  const char* preloaded = std::getenv("LD_PRELOAD");
  RankProcesses::Command command{
      .program = "/proc/self/exe",
      .arguments = {program_invocation_name},
      .environment = {Text("LD_PRELOAD=", preloaded != nullptr ? preloaded : "", ' ', entry.path()),
                      "CAFFE_RANK_LIBRARY=" + LibraryPath(), "CAFFE_RANK_TASK=" + task.path()},
      .files = {task.number(), entry.number()}};
  std::ranges::move(Caffe::kernel_policy().ToEnvironment(),
                    std::back_inserter(command.environment));
  return std::make_unique<RankProcesses>(command, 1, static_cast<int>(gpus.size()));
}

template std::unique_ptr<RankProcesses> SpawnRanks(const Solver<float>&, SolverParameter,
                                                   std::span<const int>);
template std::unique_ptr<RankProcesses> SpawnRanks(const Solver<double>&, SolverParameter,
                                                   std::span<const int>);

}  // namespace caffe::core

extern "C" int CaffeRankMain(const char* program) {
  using namespace caffe;
  // Programs that a layer starts must run their own main.
  const string preloaded = std::getenv("LD_PRELOAD");
  setenv("LD_PRELOAD", preloaded.substr(0, preloaded.rfind(' ')).c_str(), /*replace=*/1);
  FLAGS_logtostderr = true;
  FLAGS_minloglevel = std::max<int>(FLAGS_minloglevel, google::GLOG_WARNING);
  InitLogging(program);
  try {
    const string task = core::ReadFile(std::getenv("CAFFE_RANK_TASK"));
    std::istringstream head(task);
    int plugins = 0;
    head >> plugins;
    for (string path; plugins-- > 0 && head >> std::quoted(path);) LoadPlugin(path);
    const size_t line_start = head.tellg(), line_end = task.find('\n', line_start);
    std::istringstream line(task.substr(line_start, line_end - line_start));
    size_t real_bytes = 0;
    line >> real_bytes;
    const vector<int> gpus(std::istream_iterator<int>(line), {});
    SolverParameter param;
    if (!param.ParseFromString(task.substr(line_end + 1))) throw Error("its solver is damaged");
    if (real_bytes == sizeof(double)) {
      core::SolveAsSpawnedRank<double>(param, gpus);
    } else {
      core::SolveAsSpawnedRank<float>(param, gpus);
    }
    return 0;
  } catch (const std::exception& error) {
    LOG(ERROR) << "Rank " << Caffe::solver_rank() << ": " << error.what();
    return 1;
  }
}
