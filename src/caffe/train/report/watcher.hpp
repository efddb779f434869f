#pragma once

#include <memory>
#include <string>
#include <vector>

namespace caffe::core {

/// One output of a net, with a value for each of its elements.
struct Score {
  std::string name;
  std::vector<double> values;
};

/// Is told what a solver's host knows anyway, on the solver's thread. Unlike a Solver::Callback, it
/// changes nothing about how a step runs, and causes no wait for the GPU.
class Watcher {
 public:
  virtual ~Watcher() = default;

  /// Step or Solve is about to run from `iteration` up to `end`.
  virtual void OnStart(int /*iteration*/, int /*end*/) {}
  /// The device has finished so many iterations, the last with this loss. On a GPU, the count can
  /// stay the same from call to call, or rise by several.
  virtual void OnStep(int /*finished*/, double /*loss*/) {}
  /// With the log's lines for `display`. `own` has the solver's numbers, such as its smoothed loss.
  virtual void OnDisplay(int /*iteration*/, const std::vector<Score>& /*own*/,
                         const std::vector<Score>& /*outputs*/) {}
  /// Before each of this rank's batches of a test.
  virtual void OnTestBatch(int /*batch*/, int /*batches*/) {}
  /// After a test that ran to its end, on rank 0.
  virtual void OnTested(int /*iteration*/, int /*net*/, const std::vector<Score>& /*outputs*/) {}
};

/// Writes what a solver displays, and its tests' results, as scalars for TensorBoard.
/// Makes the folder, and a new file in it. Throws FileError. A write that fails later ends the
/// file with a warning, since the run is worth more than its charts.
std::unique_ptr<Watcher> OpenEventWriter(const std::string& folder);

}  // namespace caffe::core
