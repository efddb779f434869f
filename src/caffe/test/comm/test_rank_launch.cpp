// How ranks learn their places, are started, and watch each other.
#include <gmock/gmock.h>

#include <csignal>

#include "caffe/comm/rank_processes.hpp"
#include "caffe/comm/rendezvous.hpp"
#include "caffe/test/support/net_fixture.hpp"

namespace caffe::core {
namespace {

using testing::HasSubstr;

/// Sets variables such as "A=1 B=2" while it lives.
class Environment {
 public:
  explicit Environment(const string& settings) {
    std::istringstream words(settings);
    for (string word; words >> word;) {
      const size_t sign = word.find('=');
      setenv(names_.emplace_back(word.substr(0, sign)).c_str(), &word[sign + 1], /*replace=*/1);
    }
  }
  ~Environment() {
    for (const string& name : names_) unsetenv(name.c_str());
  }

 private:
  vector<string> names_;
};

string PlaceUnder(const string& settings) {
  const Environment environment(settings);
  const std::optional<RankPlace> place = PlaceFromLauncher();
  if (!place) return "alone";
  return Text(place->rank, '/', place->size, " local ", place->local_rank,
              place->one_host() ? " one host" : "", place->owns_host() ? " owner" : "",
              place->job.empty() ? " MPI" : "", place->address.empty() ? "" : " at ",
              place->address);
}

TEST(RankPlaceTest, EachLauncherIsRecognised) {
  const string mpirun =
      "OMPI_COMM_WORLD_RANK=5 OMPI_COMM_WORLD_SIZE=8 OMPI_COMM_WORLD_LOCAL_RANK=1 "
      "OMPI_COMM_WORLD_LOCAL_SIZE=4 ";
  const string srun = "SLURM_PROCID=3 SLURM_STEP_NUM_TASKS=4 SLURM_LOCALID=1 ";
  const string torchrun =
      "TORCHELASTIC_RUN_ID=none RANK=2 WORLD_SIZE=4 LOCAL_RANK=0 MASTER_ADDR=a MASTER_PORT=70 ";
  const string pty = "SLURM_PTY_PORT=9 SLURM_STEP_NUM_TASKS=4 ";
  const pair<string, string> cases[] = {
      {"", "alone"},
      {"SLURM_PROCID=0 SLURM_NTASKS=8", "alone"},  // The script of sbatch, not a step.
      {"RANK=1 WORLD_SIZE=2", "alone"},
      {mpirun + "CAFFE_RANKS=1", "alone"},
      {mpirun, "5/8 local 1 MPI"},
      {"PMI_RANK=1 PMI_SIZE=2 MPI_LOCALRANKID=1 MPI_LOCALNRANKS=2", "1/2 local 1 one host MPI"},
      {srun + "SLURM_STEP_NUM_NODES=1", "3/4 local 1 one host"},
      {srun + "SLURM_STEP_NUM_NODES=2 PMIX_RANK=3", "3/4 local 1 MPI"},
      {srun + "SLURM_STEP_NUM_NODES=2 NCCL_COMM_ID=b:9", "3/4 local 1 at b:9"},
      {srun + "SLURM_STEP_NUM_NODES=4 MASTER_ADDR=b", "3/4 local 1 owner at b:29501"},
      {srun + torchrun + "LOCAL_WORLD_SIZE=2", "2/4 local 0 at a:71"},
      {torchrun + "LOCAL_WORLD_SIZE=4", "2/4 local 0 one host at a:71"},
      {"RANK=1 WORLD_SIZE=2 MASTER_ADDR=a MASTER_PORT=70", "1/2 local 0 owner at a:71"},
      {"RANK=1 WORLD_SIZE=2 LOCAL_RANK=0 NCCL_COMM_ID=a:7", "1/2 local 0 at a:7"},
      {"WORLD_SIZE=1 NCCL_COMM_ID=a:7", "0/1 local 0 one host owner at a:7"},
      {"PMI_RANK=1 PMI_SIZE=2", "1/2 local 1 MPI"},
      {"SLURM_PROCID=0 SLURM_STEP_NUM_TASKS=1 PMIX_RANK=0", "alone"},
      {pty + "SLURM_PROCID=0", "alone"},
      {pty + "SLURM_PROCID=0 PMI_RANK=0 PMI_SIZE=4", "alone"},
      // srun --pty runs this very program in all its tasks.
      {pty + "SLURM_PROCID=1", "1/4 local 1"},
      {pty + Text("SLURM_PROCID=0 SLURM_TASK_PID=", getpid()), "0/4 local 0"},
      {"RANK=1 WORLD_SIZE=2 NCCL_COMM_ID=127.0.0.1:9", "1/2 local 1 one host at 127.0.0.1:9"},
  };
  for (const auto& [settings, place] : cases) EXPECT_EQ(PlaceUnder(settings), place) << settings;
}

TEST(RankPlaceTest, WrongSettingsAreNamed) {
  EXPECT_THAT(ErrorOf([] { PlaceUnder("RANK=2 WORLD_SIZE=2 NCCL_COMM_ID=a:1"); }),
              HasSubstr("RANK is 2 but WORLD_SIZE is 2"));
  EXPECT_THAT(ErrorOf([] { PlaceUnder("RANK=x WORLD_SIZE=2 NCCL_COMM_ID=a:1"); }),
              HasSubstr("RANK is \"x\""));
  EXPECT_THAT(ErrorOf([] { PlaceUnder("PMIX_RANK=0"); }), HasSubstr("not with how many"));
  const Environment environment("CAFFE_RANK_TIMEOUT=soon");
  EXPECT_THAT(ErrorOf(DefaultRankTimeout), HasSubstr("\"soon\""));
}

TEST(RankPlaceTest, ARankTakesTheGpuAtItsLocalRank) {
  const RankPlace place{.rank = 6, .size = 8, .local_rank = 2};
  EXPECT_EQ(ChooseGpu(place, vector{4, 5, 7}), 7);
  EXPECT_EQ(ChooseGpu(place, vector{3}), 3);
  EXPECT_THAT(ErrorOf([&] { ChooseGpu(place, vector{0, 1}); }), HasSubstr("only 2 GPUs"));
}

RankProcesses::Command Shell(const string& script) { return {"/bin/sh", {"sh", "-c", script}}; }

TEST(RankProcessesTest, EachGetsItsRankAndAFailureIsNamed) {
  RankProcesses(Shell("test $CAFFE_RANK -lt $CAFFE_RANKS"), 0, 3).Wait();
  EXPECT_THAT(ErrorOf([] { RankProcesses(Shell("exit $((CAFFE_RANK / 2 * 7))"), 0, 3).Wait(); }),
              HasSubstr("rank 2 exited with status 7"));
}

TEST(RankTableTest, RefusesTwoOfOneRankAndOtherCounts) {
  const RankProcesses sleeper(Shell("exec sleep 100"), 1, 2);
  EXPECT_THAT(ErrorOf([&] { RankTable(sleeper.job(), 2).Register(1, getpid()); }),
              HasSubstr("are both rank 1"));
  const string job = NewJobName();
  RankTable table(job, 1);
  table.Register(0, getpid());
  EXPECT_EQ(table.AllGather(0, "note"), "note");
  EXPECT_THAT(ErrorOf([&] { RankTable(job, 3).AllGather(1, "note"); }),
              HasSubstr("rank 0 counts 1 ranks"));
}

/// Waits as rank 0 for a rank 1 that runs `script`, or that is never started.
void MeetWith(const char* script) {
  FLAGS_logtostderr = true;
  const Environment environment("CAFFE_RANK_TIMEOUT=1");
  std::optional<RankProcesses> other;
  if (script != nullptr) other.emplace(Shell(script), 1, 2);
  Rendezvous rendezvous(PlaceOnThisHost(other ? other->job() : NewJobName(), 0, 2),
                        /*need_mpi=*/false);
  rendezvous.watchdog().During([&] { rendezvous.AllGather(0); });
}

TEST(WatchdogDeathTest, NamesTheRankThatItWaitsFor) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const testing::ExitedWithCode fails(1);
  EXPECT_EXIT(MeetWith("exit 0"), fails, "rank 1 .process [0-9]+. has died");
  EXPECT_EXIT(MeetWith("kill -STOP $$"), fails, "rank 1 .* has been stopped");
  EXPECT_EXIT(MeetWith("exec sleep 100"), fails, "rank 1 .* hangs");
  EXPECT_EXIT(MeetWith(nullptr), fails, "rank 1 does not answer");
}

}  // namespace
}  // namespace caffe::core
