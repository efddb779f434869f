#include <gmock/gmock.h>

#include "caffe/diagnosis/doctor.hpp"

namespace caffe::core {
namespace {

using testing::AllOf;
using testing::Contains;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::Not;

SystemFacts HealthyHost() {
  return {.build = {.version = "1.0.0",
                    .type = "Release",
                    .compiler = "GNU 12",
                    .optimised = true,
                    .machine_code = {80, 90},
                    .ptx = {75, 80, 90},
                    .hopper_kernels = true},
          .libraries = {{"CUDA", Version{13, 0, 0}, Version{13, 0, 0}},
                        {"cuDNN", Version{9, 19, 0}, Version{9, 19, 1}, {"/a/libcudnn.so.9"}},
                        {"NCCL", Version{2, 28, 9}},
                        {"oneDNN", Version{3, 1, 0}, Version{3, 1, 0}}},
          .asked_for_gpus = true,
          .driver = Version{13, 1, 0},
          .gpus = {{0, "H100", 90, size_t{80} << 30}},
          .cores = 16,
          .threads = 16};
}

TEST(Doctor, StatesTheFactsOfAHealthyHostAndDoesNotWarn) {
  EXPECT_THAT(Warnings(HealthyHost()), IsEmpty());
  EXPECT_THAT(
      HeadLines(HealthyHost()),
      AllOf(Contains(HasSubstr("cuDNN 9.19 (loaded 9.19.1), NCCL 2.28.9 (not in use)")),
            Contains(HasSubstr("machine code 8.0 9.0; PTX 7.5 8.0 9.0")),
            Contains(HasSubstr("81920 MiB, compute capability 9.0; runs machine code for 9.0"))));
}

TEST(Doctor, WarnsOfSlowBuilds) {
  SystemFacts facts = HealthyHost();
  facts.build.optimised = false;
  facts.build.sanitised = facts.build.device_debug = true;
  EXPECT_THAT(Warnings(facts), ElementsAre(HasSubstr("debug build"), HasSubstr("sanitizers"),
                                           HasSubstr("CUDA_DEBUG")));
}

TEST(Doctor, KnowsWhichCodeACardRuns) {
  const auto warnings = [](std::vector<int> machine_code, std::vector<int> ptx, int capability) {
    SystemFacts facts = HealthyHost();
    facts.build.machine_code = std::move(machine_code);
    facts.build.ptx = std::move(ptx);
    facts.gpus = {{0, "card", capability}, {1, "card", capability}};
    return Warnings(facts);
  };
  EXPECT_THAT(warnings({80}, {}, 89), IsEmpty());
  EXPECT_THAT(warnings({86}, {}, 80), ElementsAre(HasSubstr("no code that the card can run")));
  EXPECT_THAT(warnings({80}, {100}, 90), ElementsAre(HasSubstr("no code that the card can run")));
  EXPECT_THAT(warnings({80, 90}, {75, 80, 90}, 120),
              ElementsAre(AllOf(HasSubstr("PTX for 9.0 at start-up"), HasSubstr("ARCH_BIN=120"))));
  EXPECT_THAT(warnings({}, {80}, 90), ElementsAre(HasSubstr("Hopper's own kernels are missing")));
  EXPECT_THAT(warnings({90}, {75}, 86), ElementsAre(HasSubstr("lacks our kernels for bf16")));
}

TEST(Doctor, WarnsOfMismatchedLibraries) {
  const auto warnings = [](Version loaded, std::vector<std::string> files) {
    SystemFacts facts = HealthyHost();
    facts.libraries[1].loaded = loaded;
    facts.libraries[1].files = std::move(files);
    return Warnings(facts);
  };
  EXPECT_THAT(warnings({9, 14, 0}, {"/b/libcudnn.so.9"}),
              ElementsAre(HasSubstr("cuDNN 9.14 is loaded from /b/libcudnn.so.9, but the build is "
                                    "for 9.19; it may lack what the build needs")));
  EXPECT_THAT(warnings({9, 20, 0}, {}), ElementsAre(HasSubstr("its speed may differ")));
  EXPECT_THAT(warnings({10, 20, 0}, {}), ElementsAre(HasSubstr("may lack")));
  EXPECT_THAT(warnings({9, 19, 0}, {"/a/libcudnn.so.9", "/b/libcudnn_graph.so.9"}),
              ElementsAre(HasSubstr("several folders, and may not match: /a, /b")));
}

TEST(Doctor, WarnsOfTheHost) {
  SystemFacts facts = HealthyHost();
  facts.driver = Version{12, 8, 0};
  facts.gpus.clear();
  facts.why_no_gpu = "the driver is too old";
  facts.libraries[2].failure = "NCCL is gone";
  facts.libraries[3] = {"oneDNN"};
  facts.threads = 64;
  facts.slowing_variables = {"CUDA_LAUNCH_BLOCKING=1"};
  EXPECT_THAT(HeadLines(facts), Contains("No GPU: the driver is too old"));
  EXPECT_THAT(
      Warnings(facts),
      ElementsAre(HasSubstr("supports CUDA up to 12.8"), "NCCL is gone", HasSubstr("no oneDNN"),
                  HasSubstr("64 threads share 16 cores"), HasSubstr("CUDA_LAUNCH_BLOCKING=1")));
}

TEST(Doctor, LeavesCudaAloneInCpuMode) {
  const SystemFacts facts = GatherSystemFacts(FactsWanted::kInUse);
  EXPECT_FALSE(facts.asked_for_gpus);
  EXPECT_FALSE(facts.driver);
  EXPECT_THAT(HeadLines(facts), Not(Contains(HasSubstr("No GPU"))));
}

}  // namespace
}  // namespace caffe::core
