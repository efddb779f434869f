#pragma once

#include <functional>
#include <set>
#include <unordered_map>

#include "caffe/backend/kernel.hpp"
#include "caffe/net/layer_slot.hpp"
#include "caffe/net/section/port.hpp"
#include "caffe/net/section/saved_value.hpp"

namespace caffe::core {

class Communicator;
class GradientBuckets;
class Profile;
class Trace;
struct Lanes;
struct Rewrites;
struct SharedWeights;

/// What an Executor shares with its sections. The executor's setters describe the settings.
struct ExecutionContext {
  int last_layer() const { return static_cast<int>(layers.size()) - 1; }
  /// The blob or parameter behind a port that has one.
  const BlobBase& BlobOf(const Port& port) const {
    return port.blob != nullptr ? *port.blob : layers[port.layer]->param_blob(port.param);
  }
  /// Its data or its diff, whichever the port stands for.
  const shared_ptr<SyncedMemory>& MemoryOf(const Port& port) const {
    return port.is_data() ? BlobOf(port).data() : BlobOf(port).diff();
  }
  bool NeedsBackward(int first, int last) const;
  /// The number of elements in the tops of layers [first, last], and at least 1.
  double TopElements(int first, int last) const;
  /// Calls `launch`, under the ranks' watchdog if there are ranks.
  void Watch(const std::function<void()>& launch) const;

  std::vector<std::unique_ptr<LayerSlot>> layers;
  /// The last layer that reads each blob; beyond the net for those that lean passes keep.
  std::unordered_map<const BlobBase*, int> last_use;
  std::set<const BlobBase*> kept_diffs;
  /// Whether this is the executor inside a layer that is called by itself.
  bool lone = false;

  Target target;
  /// One for each layer, which the host can read at any time.
  LabelFault* faults = nullptr;
  Profile* profile = nullptr;
  std::shared_ptr<Trace> trace;
  Lanes* lanes = nullptr;
  const Rewrites* rewrites = nullptr;
  Communicator* ranks = nullptr;
  SharedWeights* shared = nullptr;
  /// Whether forward passes leave parameters, such as BatchNorm's sums, unchanged.
  bool frozen_statistics = false;
  bool checkpoints = false;
  /// During a Pass that sends gradients while its backward pass still runs.
  GradientBuckets* overlapped = nullptr;

  OverwrittenValues overwritten;
  /// The GPU memory that the last program to be compiled needs for each element of its tops.
  double bytes_per_element = 0;
};

}  // namespace caffe::core
