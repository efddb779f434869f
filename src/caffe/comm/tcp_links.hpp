#pragma once

#include <memory>
#include <string>

#include "caffe/comm/place.hpp"

namespace caffe::core {

/// TCP connections from every rank to rank 0, for the few bytes that hosts exchange where there is
/// no MPI. No training data goes through them.
class TcpLinks {
 public:
  /// How a rank reaches those of other hosts.
  struct Route {
    std::string interface;
    bool ipv6 = false;
  };

  /// Rank 0 listens on all its addresses, at the port of `place.address`, until every rank has
  /// connected; the others keep trying. Throws RankError after `place.timeout`.
  explicit TcpLinks(const RankPlace& place);
  ~TcpLinks();

  /// Every rank's note, end to end. All must have the same size. It waits without a time-out, and
  /// throws RankError if a connection breaks.
  std::string AllGather(const std::string& note);

  /// The network interface that this rank's connection uses. Rank 0 and the others of its host get
  /// the one at which the other hosts have reached it. All ranks must call it.
  Route AgreeOnRoute();

 private:
  class Connections;
  std::unique_ptr<Connections> connections_;
};

}  // namespace caffe::core
