#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace caffe {

/// All that decides which samples a data layer gives next, and how they are augmented.
struct DataPosition {
  uint64_t seed = 0;
  /// How many records have gone by since the start of the first epoch, counting those that other
  /// ranks took. It means the same at any batch size and with any number of ranks.
  int64_t records = 0;

  bool operator==(const DataPosition&) const = default;
};

/// What two data layers must have in common, besides their position, to give matching samples.
struct SampleOrder {
  enum Shuffling { kNone, kAllRecords, kFileByFile };

  /// The database, list or folder that the layer reads.
  std::string source;
  Shuffling shuffling = kNone;
  /// Their number. A layer that does not shuffle need only tell one from more.
  int64_t records = 0;
  bool skips_corrupt = false;
};

/// One pass over a data layer's records, by all ranks together.
struct Epoch {
  int64_t records = 0;
  /// Of one rank.
  int batch_size = 0;

  bool operator==(const Epoch&) const = default;
};

/// A data layer that can go on where an earlier one stopped. Find it with a dynamic_cast.
class SeekableData {
 public:
  virtual ~SeekableData() = default;

  /// That of the next Forward, whatever has been prefetched.
  virtual DataPosition position() const = 0;
  virtual void Seek(const DataPosition& position) = 0;

  /// Starts again, with this seed. A solver with a `random_seed` calls it once, after set-up.
  virtual void Reseed(uint64_t seed) {}
  /// A layer that returns one is kept in step with the layers that feed its samples' other parts.
  virtual std::optional<SampleOrder> order() const { return std::nullopt; }

  /// For lengths in epochs, and tests of the whole set. It may have to walk through a database.
  virtual std::optional<Epoch> CountEpoch() { return std::nullopt; }
  /// From now on, a batch that reaches the end of an epoch stops there. A layer that counts its
  /// epochs must do this too.
  virtual void CutBatchesAtEpochs() {}

  /// The names that its labels stand for, if it knows any.
  virtual std::vector<std::string> classes() const { return {}; }
  /// Gives each of its classes the label that its name has in `names`, a training net's classes.
  virtual void UseClasses(const std::vector<std::string>& names) {}
};

}  // namespace caffe
