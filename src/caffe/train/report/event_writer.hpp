#pragma once

#include <optional>

#include "caffe/base/open_file.hpp"
#include "caffe/train/report/watcher.hpp"

namespace caffe::core {

/// Writes what a solver displays, and its tests' results, as scalars for TensorBoard.
class EventWriter : public Watcher {
 public:
  /// Makes the folder, and a new file in it. Throws FileError. A write that fails later ends the
  /// file with a warning, since the run is worth more than its charts.
  explicit EventWriter(const std::string& folder);

  void OnStart(int iteration, int end) override;
  void OnStep(int finished, double /*loss*/) override { reached_ = finished; }
  void OnDisplay(int iteration, const std::vector<Score>& own,
                 const std::vector<Score>& outputs) override;
  void OnTested(int iteration, int net, const std::vector<Score>& outputs) override;

 private:
  void Append(int iteration, const std::string& content);

  std::string path_;
  std::optional<OpenFile> file_;
  /// Where the next Step goes on, unless a state is restored.
  int reached_ = -1;
};

}  // namespace caffe::core
