#pragma once

#include <unordered_map>

#include "caffe/net/section/execution_context.hpp"

namespace caffe::core {

/// Which blobs a pass leaves readable.
enum class Keeps {
  kAll,       ///< It writes them all.
  kOnDemand,  ///< It runs as for kPinned, and the others are computed when they are asked for.
  kPinned,    ///< Only inputs, outputs and pinned blobs: a lean pass.
};

/// The values that stand in for blobs and parameters during a replay, by their real memory.
using ReplayValues = std::unordered_map<Storage*, std::shared_ptr<SavedValue>>;

/// What one forward pass over layers [first, last] read and wrote.
///
/// In BVLC Caffe, a layer's backward pass reads blobs and weights as they are at that moment, but
/// masks, maxima and statistics as its last forward pass left them. Where a section has not kept
/// those, it *replays* the forward pass from this record, writing to no blob.
class ForwardRecord {
 public:
  struct Settings {
    /// Orders the passes of one executor. It is 0 if there has been none.
    uint64_t time = 0;
    /// Keys the random numbers that ops draw.
    uint64_t key = 0;
    Keeps keeps = Keeps::kAll;
    /// False for the passes that must not spend time or memory on saving their inputs and weights.
    bool replayable = true;
    /// See Pass::stream.
    Stream stream = kMainStream;
  };

  ForwardRecord(int first, int last) : first(first), last(last) {}

  /// Forgets the pass, and keeps the memory of its copies for the next one.
  void Release();

  /// Saves the present value of a port. That of an input which will be overwritten in place is
  /// copied at once, and added to the context's overwritten values. The result stays as it is for
  /// as long as the caller keeps it.
  const std::shared_ptr<SavedValue>& Save(ExecutionContext& context, const Port& port);
  /// Takes `value` as that of a data port.
  void Set(const ExecutionContext& context, const Port& port, std::shared_ptr<SavedValue> value);
  /// The saved value of a data port, or else the data of its blob.
  Storage& ValueOf(const ExecutionContext& context, const Port& port) const;
  void DropOutputs();

  /// The values that the pass started from, for the blobs that still have their sizes.
  ReplayValues Inputs(const ExecutionContext& context) const;
  /// Whether a blob or parameter of layers [from, to] no longer holds what the pass left there.
  /// `flag` is for its own use, and may be empty.
  bool EditedSince(const ExecutionContext& context, int from, int to, Buffer& flag) const;

  const int first, last;
  Settings pass;
  /// For a replay, the record of the pass that it repeated.
  std::shared_ptr<const ForwardRecord> original;

 private:
  struct Entry {
    Port port;
    int count = 0;
    std::shared_ptr<SavedValue> value;
    /// Takes turns with `value` while that is still kept elsewhere, so that no pass allocates.
    std::shared_ptr<SavedValue> spare;

    bool saved() const { return value && value->saved(); }
  };

  std::map<Port::Key, Entry> entries_;
  /// What the pass left in each storage. It is made on first use.
  mutable std::unordered_map<const Storage*, SavedValue*> results_;
};

}  // namespace caffe::core
