#pragma once

#include <string>
#include <vector>

#include "caffe/comm/rank_table.hpp"

namespace caffe::core {

/// Ranks that this process starts on its own host. None outlives this object, and all get SIGTERM
/// if the thread that started them ends.
class RankProcesses {
 public:
  struct Command {
    std::string program;
    /// With the program's name.
    std::vector<std::string> arguments;
    /// "NAME=value", on top of this process's environment.
    std::vector<std::string> environment;
    /// Files that stay open in the ranks.
    std::vector<int> files;
  };

  /// Starts ranks `first` to `size - 1`, whose PlaceFromLauncher then says which they are.
  /// `first` is 0, or 1 if this process is rank 0.
  RankProcesses(const Command& command, int first, int size);
  RankProcesses(const RankProcesses&) = delete;
  RankProcesses& operator=(const RankProcesses&) = delete;
  ~RankProcesses();

  const std::string& job() const { return job_; }

  /// Waits until all have exited. Once one has failed, the rest get a few seconds and are then
  /// killed; that is thrown as a RankError that names the first.
  void Wait();
  /// Wait, which also passes SIGINT, SIGTERM and SIGHUP on to the first rank.
  void Supervise();

 private:
  struct Child {
    int rank;
    /// 0 once it has been reaped.
    int pid;
  };

  void Start(const Command& command, int rank, int size);
  void KillAll();

  std::string job_;
  Board board_;
  std::vector<Child> children_;
};

}  // namespace caffe::core
