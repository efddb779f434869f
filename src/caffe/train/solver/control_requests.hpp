#pragma once

namespace caffe::core {

/// What a solver has been asked to do between two iterations.
struct Wishes {
  bool stop = false;
  bool snapshot = false;

  Wishes operator|(const Wishes& other) const {
    return {stop || other.stop, snapshot || other.snapshot};
  }
};

}  // namespace caffe::core
