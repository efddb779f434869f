#pragma once

#include <utility>

namespace caffe::core {

/// How the calling thread builds and loads nets.
struct NetManner {
  /// Logs only warnings.
  bool quiet = false;
  /// Leaves the parameters of lowered layers unfilled, for a caller that will replace them.
  bool unfilled = false;

  static NetManner& Current() {
    thread_local NetManner manner;
    return manner;
  }
};

/// Sets the NetManner while it lives.
class InManner {
 public:
  explicit InManner(NetManner manner) : outer_(std::exchange(NetManner::Current(), manner)) {}
  InManner(const InManner&) = delete;
  InManner& operator=(const InManner&) = delete;
  ~InManner() { NetManner::Current() = outer_; }

 private:
  NetManner outer_;
};

}  // namespace caffe::core

/// For the lines that tell how a net is built.
#define CAFFE_NET_LOG \
  LOG_IF(INFO, ::caffe::Caffe::root_solver() && !::caffe::core::NetManner::Current().quiet)
