// Runs the `caffe` program of the same build.
#include <sys/wait.h>

#include <regex>

#include "caffe/device/device.hpp"
#include "caffe/test/support/solver_fixture.hpp"
#include "caffe/util/db.hpp"

namespace caffe {
namespace {

using testing::Contains;
using testing::HasSubstr;
using testing::StartsWith;

const char* const kLeNetOnImages = R"(
  name: "LeNet"
  layer { name: "data" type: "Data" top: "data" top: "label" transform_param { scale: 0.004 }
          data_param { source: "images" backend: LMDB batch_size: 2 } }
  layer { name: "conv1" type: "Convolution" bottom: "data" top: "conv1"
          convolution_param { num_output: 4 kernel_size: 5 weight_filler { type: "xavier" } } }
  layer { name: "pool1" type: "Pooling" bottom: "conv1" top: "pool1"
          pooling_param { kernel_size: 2 stride: 2 } }
  layer { name: "conv2" type: "Convolution" bottom: "pool1" top: "conv2"
          convolution_param { num_output: 8 kernel_size: 5 weight_filler { type: "xavier" } } }
  layer { name: "pool2" type: "Pooling" bottom: "conv2" top: "pool2"
          pooling_param { kernel_size: 2 stride: 2 } }
  layer { name: "ip1" type: "InnerProduct" bottom: "pool2" top: "ip1"
          inner_product_param { num_output: 16 weight_filler { type: "xavier" } } }
  layer { name: "relu1" type: "ReLU" bottom: "ip1" top: "ip1" }
  layer { name: "ip2" type: "InnerProduct" bottom: "ip1" top: "ip2"
          inner_product_param { num_output: 4 weight_filler { type: "xavier" } } }
  layer { name: "accuracy" type: "Accuracy" bottom: "ip2" bottom: "label" top: "accuracy"
          include { phase: TEST } }
  layer { name: "loss" type: "SoftmaxWithLoss" bottom: "ip2" bottom: "label" top: "loss" })";

const char* const kLeNetSolver = R"(
  net: "lenet.prototxt" random_seed: 1 base_lr: 0.01 momentum: 0.9 max_iter: 200 display: 50
  lr_policy: "multistep" gamma: 0.5 stepvalue: 150 test_iter: 2 test_interval: 100
  snapshot: 100 snapshot_prefix: "lenet")";

struct CommandResult {
  int status = 0;
  /// The log's records, without their prefixes.
  vector<string> messages, errors;
  /// The lines that have no prefix.
  vector<string> others;
};

class CommandLineTest : public SolverFixture {
 protected:
  void SetUp() override {
    SolverFixture::SetUp();
    Write("lenet.prototxt", kLeNetOnImages);
    Write("solver.prototxt", kLeNetSolver);
    // Four images; the class of each is its one bright quarter.
    const std::unique_ptr<db::DB> images(db::GetDB("lmdb"));
    images->Open("images", db::NEW);
    const std::unique_ptr<db::Transaction> transaction(images->NewTransaction());
    for (int label = 0; label < 4; ++label) {
      Datum datum;
      datum.set_channels(1);
      datum.set_height(28);
      datum.set_width(28);
      datum.set_label(label);
      datum.mutable_data()->assign(784, '\0').replace(size_t{196} * label, 196, 196, '\xff');
      transaction->Put(Text(label), datum.SerializeAsString());
    }
    transaction->Commit();
  }

  static CommandResult RunCaffe(const string& arguments) {
    const auto build = std::filesystem::canonical("/proc/self/exe").parent_path().parent_path();
    const string command = Text("env -u GLOG_minloglevel -u CAFFE_PRECISION GLOG_logtostderr=1 ",
                                build / "tools/caffe", " ", arguments, " >out 2>log");
    const int ending = std::system(command.c_str());
    CommandResult result{WIFEXITED(ending) ? WEXITSTATUS(ending) : -1};
    const std::regex record(R"(([IWEF])\d{4} \d\d:\d\d:\d\d\.\d{6} +\d+ [\w.]+:\d+\] (.*))");
    std::ifstream log("log");
    for (string line; std::getline(log, line);) {
      if (std::smatch parts; !std::regex_match(line, parts, record)) {
        result.others.push_back(line);
      } else {
        (parts[1] == "I" || parts[1] == "W" ? result.messages : result.errors).push_back(parts[2]);
      }
    }
    return result;
  }

  /// Matches a message against a pattern in which ~ stands for a number.
  static testing::Matcher<string> Like(const string& pattern) {
    const string literal = std::regex_replace(pattern, std::regex(R"([()*.])"), R"(\$&)");
    return testing::MatchesRegex(std::regex_replace(literal, std::regex("~"), "[-+.e0-9]+"));
  }
};

TEST_F(CommandLineTest, TrainingLogsTheLinesThatScriptsRead) {
  const CommandResult run = RunCaffe("train --solver solver.prototxt");
  ASSERT_EQ(run.status, 0);
  for (const char* line :
       {"Use CPU.", "Initializing solver from parameters: ", "Initializing net from parameters: ",
        "Creating training net from net file: lenet.prototxt", "Opened lmdb images",
        "Creating test net (#0) specified by net file: lenet.prototxt", "Creating Layer conv1",
        "output data size: 2,1,28,28", "relu1 -> ip1 (in-place)", "Top shape: 2 4 24 24 (4608)",
        "    with loss weight 1", "data does not need backward computation.",
        "This network produces output accuracy", "Network initialization done."}) {
    EXPECT_THAT(run.messages, Contains(line));
  }

  vector<testing::Matcher<string>> expected = {"Solver scaffolding done.", "Starting Optimization",
                                               "Solving LeNet", "Learning Rate Policy: multistep"};
  const auto expect = [&](const auto&... parts) { expected.push_back(Like(Text(parts...))); };
  for (int i = 0; i <= 200; i += 50) {
    if (i == 100 || i == 200) {
      expect("Snapshotting to binary proto file lenet_iter_", i, ".caffemodel");
      expect("Snapshotting solver state to binary proto file lenet_iter_", i, ".solverstate");
    }
    if (i == 200) expect("Iteration 200, loss = ~");
    if (i % 100 == 0) {
      expect("Iteration ", i, ", Testing net (#0)");
      expect("    Test net output #0: accuracy = ", i == 0 ? "~" : "1");
      expect("    Test net output #1: loss = ~ (* 1 = ~ loss)");
    }
    if (i == 200) break;
    expect("Iteration ", i, " (~ iter/s, ~s/50 iters), loss = ~");
    expect("    Train net output #0: loss = ~ (* 1 = ~ loss)");
    if (i == 150) expect("MultiStep Status: Iteration 150, step = 1");
    expect("Iteration ", i, ", lr = ", i < 150 ? 0.01 : 0.005);
  }
  expect("Optimization Done.");
  expect("Optimization Done.");

  vector<string> training(std::ranges::find(run.messages, "Solver scaffolding done."),
                          run.messages.end());
  // Whether these appear, and where, depends on the speed of the cores and of the disk.
  std::erase_if(training, [](const string& line) {
    return line == "Restarting data prefetching from start." ||
           line == "Waiting for the previous snapshot to be written" ||
           line.starts_with("Waiting for data");
  });
  EXPECT_THAT(training, testing::ElementsAreArray(expected));
  EXPECT_EQ(std::filesystem::file_size("out"), 0);

  std::ifstream log("log");
  for (string line; std::getline(log, line);) {
    const auto has = [&](const char* part) { return line.find(part) != string::npos; };
    EXPECT_EQ(has(" solver.cpp:218]"), has("iter/s")) << line;
    EXPECT_EQ(has(" solver.cpp:330]"), has("Testing net")) << line;
  }
}

TEST_F(CommandLineTest, TestsResumesAndFineTunesWhatItTrained) {
  ASSERT_EQ(RunCaffe("train -solver solver.prototxt").status, 0);
  const CommandResult test =
      RunCaffe("test -model lenet.prototxt -weights lenet_iter_200.caffemodel -iterations 2");
  EXPECT_THAT(test.messages,
              testing::IsSupersetOf({Like("Running for 2 iterations."),
                                     Like("Batch 1, accuracy = 1"), Like("Loss: ~"),
                                     Like("accuracy = 1"), Like("loss = ~ (* 1 = ~ loss)")}));

  const CommandResult resumed =
      RunCaffe("-snapshot=lenet_iter_100.solverstate train -solver solver.prototxt");
  EXPECT_THAT(resumed.messages, Contains("Iteration 100, lr = 0.01"));
  EXPECT_THAT(resumed.messages, testing::Not(Contains(StartsWith("Iteration 50"))));

  const CommandResult tuned =
      RunCaffe("train -solver solver.prototxt -weights lenet_iter_200.caffemodel");
  const auto first_test = std::ranges::find(tuned.messages, "Iteration 0, Testing net (#0)");
  EXPECT_THAT(vector<string>(first_test, tuned.messages.end()),
              Contains("    Test net output #0: accuracy = 1").Times(3));
}

TEST_F(CommandLineTest, TimesLayersAndSteps) {
  const CommandResult run = RunCaffe("time --model lenet.prototxt --iterations 2");
  EXPECT_EQ(run.status, 0);
  for (const char* line :
       {"Initial loss: ~", "*** Benchmark begins ***", "Testing for 2 iterations.",
        "Iteration: 2 forward-backward time: ~ ms.", "     conv1\tforward: ~ ms.",
        "       ip2\tbackward: ~ ms.", "Average Forward pass: ~ ms.",
        "Average Backward pass: ~ ms.", "Average Forward-Backward: ~ ms.", "Total Time: ~ ms.",
        "*** Benchmark ends ***"}) {
    EXPECT_THAT(run.messages, Contains(Like(line)));
  }
  EXPECT_THAT(run.messages, Contains(StartsWith("bwd  conv2 ")));
  EXPECT_THAT(run.messages, Contains(Like("Peak host memory: ~ MiB")));
}

TEST_F(CommandLineTest, TimeCountsOperationsInTrainingAndInInference) {
  // 2 x (5x3x3x3 weights) x (4x6x6 positions) = 38880, and 2 x (7x180 weights) x 4 rows = 10080.
  Write("deploy.prototxt", R"(
    layer { type: 'Input' top: 'x' input_param { shape { dim: [4, 3, 8, 8] } } }
    layer { name: 'conv' type: 'Convolution' bottom: 'x' top: 'y'
            convolution_param { num_output: 5 kernel_size: 3 } }
    layer { name: 'ip' type: 'InnerProduct' bottom: 'y' top: 'z' loss_weight: 1
            inner_product_param { num_output: 7 } })");
  EXPECT_THAT(RunCaffe("time --model deploy.prototxt --iterations 1").messages,
              Contains(StartsWith(Text("A pass has ", (2 * 38880 + 3 * 10080) / 1e9, " GFLOP"))));
  const CommandResult run = RunCaffe("time --model deploy.prototxt --iterations 2 --inference");
  EXPECT_THAT(run.messages, Contains(StartsWith(Text("A pass has ", 48960 / 1e9, " GFLOP"))));
  EXPECT_THAT(run.messages, Contains(Like("Iteration: 2 forward time: ~ ms.")));
  EXPECT_THAT(run.messages, testing::Not(Contains(StartsWith("bwd "))));
}

TEST_F(CommandLineTest, AMistakeIsOneMessageAndStatusOne) {
  Write("typo.prototxt", "net: 'lenet.prototxt'\nmomentun: 0.9");
  Write("policy.prototxt", "net: 'lenet.prototxt' lr_policy: 'step'");
  Write("far.prototxt", Text(kLeNetSolver, " solver_mode: GPU device_id: 99"));
  const pair<const char*, const char*> cases[] = {
      {"", "a command is missing"},
      {"trian", "did you mean \"train\"?"},
      {"train test", "give one command"},
      {"train", "--solver is missing"},
      {"train --solver absent.prototxt", "absent.prototxt"},
      {"train --solver typo.prototxt", "typo.prototxt:2"},
      {"train --solver policy.prototxt", "policy.prototxt:1: stepsize is 0"},
      {"train --solver far.prototxt", "far.prototxt says solver_mode: GPU, but "},
      {"train --solver solver.prototxt --weights a --snapshot b", "not both"},
      {"train --solver solver.prototxt --snapshot absent.solverstate", "absent.solverstate"},
      {"train --solver solver.prototxt --gpu 0,999", "GPU"},
      {"train --solver solver.prototxt --rank_timeout 0", "time-out is \"0\""},
      {"train --solver solver.prototxt --gpu first", "--gpu is \"first\""},
      {"train --solver solver.prototxt --precision fp8", "fp8"},
      {"train --solver solver.prototxt --precision fp16", "fp16 needs a GPU"},
      {"train --solver solver.prototxt --sigint_effect halt", "\"halt\""},
      {"test --model lenet.prototxt", "--weights is missing"},
      {"test --weights a", "--model is missing"},
      {"time --model lenet.prototxt --phase DEPLOY", "\"DEPLOY\""},
      {"time --model lenet.prototxt --inference --phase TRAIN", "--inference runs the TEST phase"},
      {"time --model lenet.prototxt --iterations 0", "--iterations is 0"},
      {"device_query --gpu 99", "GPU"},
  };
  for (const auto& [arguments, message] : cases) {
    const CommandResult run = RunCaffe(arguments);
    EXPECT_EQ(run.status, 1) << arguments;
    EXPECT_THAT(run.errors, testing::ElementsAre(HasSubstr(message))) << arguments;
  }
}

TEST_F(CommandLineTest, EveryCommandRunsOnAGpu) {
  if (core::GpuCount() == 0) GTEST_SKIP();
  const CommandResult train = RunCaffe("train --solver solver.prototxt --gpu 0 --precision fp16");
  EXPECT_THAT(train.messages,
              testing::IsSupersetOf({Like("Using GPUs 0"), Like("GPU memory in use: ~ MiB")}));
  EXPECT_THAT(
      RunCaffe("test --model lenet.prototxt --weights lenet_iter_200.caffemodel --gpu 0").messages,
      Contains("accuracy = 1"));
  EXPECT_THAT(RunCaffe("time --model lenet.prototxt --gpu 0").messages,
              Contains("*** Benchmark ends ***"));
  EXPECT_THAT(RunCaffe("device_query --gpu 0").messages,
              Contains(StartsWith("Total global memory:")));
}

}  // namespace
}  // namespace caffe
