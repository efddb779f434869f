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
  static std::unique_ptr<TcpLinks> Open(const RankPlace& place);
  virtual ~TcpLinks() = default;

  /// Every rank's note, end to end. All must have the same size. It waits without a time-out, and
  /// throws RankError if a connection breaks.
  virtual std::string AllGather(const std::string& note) = 0;

  /// The network interface that this rank's connection uses. Rank 0 and the others of its host get
  /// the one at which the other hosts have reached it. All ranks must call it.
  virtual Route AgreeOnRoute() = 0;
};

}  // namespace caffe::core
