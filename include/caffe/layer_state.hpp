#pragma once

#include <optional>
#include <string>

namespace caffe {

/// A layer that carries something other than its blobs from one pass to the next, and has solvers
/// keep that in their states. For a mere position in the data, see SeekableData.
class StatefulLayer {
 public:
  virtual ~StatefulLayer() = default;

  /// Any bytes, or nothing if there is nothing to keep. It is called between passes.
  virtual std::optional<std::string> SaveState() = 0;
  /// Gets those bytes, after set-up.
  virtual void RestoreState(const std::string& state) = 0;
};

}  // namespace caffe
