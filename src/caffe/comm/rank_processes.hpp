#pragma once

#include <string>
#include <vector>

#include "caffe/comm/place.hpp"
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

  /// Starts the local ranks from `first` to `count - 1`, whose PlaceFromLauncher then says which
  /// they are. `first` is 0, or 1 if this process is rank 0. If `host` is one of several, each of
  /// the others must start `count` ranks too.
  RankProcesses(const Command& command, int first, int count, const RankPlace& host = {});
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

  void Start(Command command, int rank);
  void KillAll();

  std::string job_;
  RankTable table_;
  std::vector<Child> children_;
};

}  // namespace caffe::core
