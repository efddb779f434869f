// What the tests of solvers and of the `caffe` program share.
#pragma once

#include <gmock/gmock.h>

#include <filesystem>
#include <mutex>

#include "caffe/device/device.hpp"
#include "caffe/sgd_solvers.hpp"
#include "caffe/test/support/net_fixture.hpp"

namespace caffe {

/// Runs each test in an empty working directory, and leaves the thread in CPU mode.
class SolverFixture : public testing::Test, private google::LogSink {
 protected:
  void SetUp() override;
  void TearDown() override;

  static void Write(const string& path, const string& text) { std::ofstream(path) << text; }
  /// The files in the working directory whose names hold `part`, sorted.
  static vector<string> FilesWith(const string& part);
  /// The messages logged so far that hold `part`.
  vector<string> Logged(const string& part) const;

 private:
  void send(google::LogSeverity, const char*, const char*, int, const struct ::tm*,
            const char* message, size_t length) override;

  std::filesystem::path home_, scratch_;
  mutable std::mutex mutex_;
  vector<string> log_;
};

/// Two convolutions, a BatchNorm and an inner product on constant inputs, which MakeSolver fills.
/// The parameters have odd sizes and several multipliers, and those of "frozen" do not learn.
extern const char* const kSolverTestNet;
/// One weight, which starts at 1 and is the loss, so its gradient is 1.
extern const char* const kOneWeightNet;

SolverParameter ParseSolver(const string& settings, const string& net = kSolverTestNet);

/// Gives the inputs "x" and "label" of kSolverTestNet the same values every time.
void FillInputs(BlobBase& x, BlobBase& label);

template <typename Dtype>
void FillInputs(Net<Dtype>& net) {
  if (net.has_blob("x")) FillInputs(*net.blob_by_name("x"), *net.blob_by_name("label"));
}

template <typename Dtype = float>
std::unique_ptr<Solver<Dtype>> MakeSolver(const string& settings,
                                          const string& net = kSolverTestNet) {
  std::unique_ptr<Solver<Dtype>> solver(
      SolverRegistry<Dtype>::CreateSolver(ParseSolver(settings, net)));
  FillInputs(*solver->net());
  for (const auto& test_net : solver->test_nets()) FillInputs(*test_net);
  return solver;
}

/// All learnable parameters, end to end.
template <typename Dtype>
Values WeightsOf(const Solver<Dtype>& solver) {
  Values all;
  for (const BlobBase* blob : solver.net()->learnable_params()) {
    std::ranges::copy(DataOf(*blob), std::back_inserter(all));
  }
  return all;
}

}  // namespace caffe
