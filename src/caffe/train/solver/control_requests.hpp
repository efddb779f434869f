#pragma once

namespace caffe::core {

/// What a solver has been asked to do between two iterations.
struct ControlRequests {
  bool stop = false;
  bool snapshot = false;

  ControlRequests operator|(const ControlRequests& other) const {
    return {stop || other.stop, snapshot || other.snapshot};
  }
};

}  // namespace caffe::core
