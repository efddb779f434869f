#pragma once

#include <optional>
#include <unordered_map>
#include <vector>

#include "caffe/backend/pack.hpp"
#include "caffe/blob.hpp"
#include "caffe/comm/communicator.hpp"
#include "caffe/compiler/runtime/launcher.hpp"
#include "caffe/compiler/runtime/storage.hpp"

namespace caffe::core {

/// Averages a net's gradients over ranks, in a few flat buckets, the last layers' first.
///
/// The buckets follow from the net alone, and are plain, whatever formats a rank's kernels write.
/// So ranks agree even if they run other programs, for other shapes or with other callbacks.
/// A backward pass claims buckets and sends each as soon as it is written. As Work, this sends the
/// rest and waits for all.
class GradientBuckets : public Work {
 public:
  struct Parameter {
    BlobBase* blob;
    /// The first layer that computes a gradient for it. If negative, it has none to average.
    int layer;
  };
  /// Buckets [begin, end).
  struct Range {
    int begin = 0, end = 0;
  };

  /// `wire` is the type that is added up. A bucket is closed once it has `bucket_bytes`.
  GradientBuckets(Communicator& ranks, std::vector<Parameter> parameters, DType real, DType wire,
                  size_t bucket_bytes);

  Communicator& ranks() const { return ranks_; }
  int count() const { return static_cast<int>(buckets_.size()); }
  size_t bytes() const { return memory_.size(); }

  /// Begins an iteration.
  void Restart() { claimed_ = 0; }
  /// For a Bind: takes the next buckets, of those that no layer before `layer` adds to.
  Range Claim(int layer, Fingerprint& fingerprint);
  /// The bucket of each diff in the range.
  std::unordered_map<const Storage*, int> DiffsOf(Range range) const;
  /// For an Enqueue. `stream` is that of the exchanges, and follows the bucket's writers.
  void Send(int bucket, Stream stream, Trace* trace);

  void Bind(Fingerprint& fingerprint) override { rest_ = Claim(0, fingerprint); }
  void Enqueue(Stream stream, Trace* trace) override;

  /// Where an update finds the mean gradient of a parameter; nothing if that is in its diff.
  std::optional<PackedTensor> Mean(size_t parameter) const;
  /// After the Work: copies the means into the diffs.
  void Unpack();

 private:
  /// A parameter that has a gradient.
  struct Member {
    size_t parameter;
    uint32_t count;
    size_t offset;
  };
  struct Bucket {
    size_t first_member, end_member;
    size_t first_chunk, end_chunk;
    /// In elements, with the padding that aligns each member.
    size_t offset, count;
    int layer;
  };
  /// A table in the device's memory, and what it is known to hold.
  struct Table {
    Buffer memory;
    std::vector<PackTensor> known;
  };

  void Arrange(size_t bucket_bytes);
  BlobBase& BlobOf(const Member& member) const;
  PackedTensor Slice(const Member& member) const;
  void Publish(Table& table, size_t first, const std::vector<PackTensor>& rows) const;
  void FindGradients(const Bucket& bucket);
  void Pack(const Table& table, size_t first_chunk, size_t end_chunk, double factor,
            Stream stream) const;
  /// The CPU's update reads only the net's own type.
  bool updates_from_buckets() const { return device_ == Device::kGpu || wire_ == real_; }

  Communicator& ranks_;
  Device device_;
  DType real_, wire_;
  std::vector<Parameter> parameters_;
  std::vector<Member> members_;
  std::vector<PackedTensor> means_;  // By parameter.
  std::vector<Bucket> buckets_;
  Buffer memory_, chunks_;
  Table inward_, outward_;
  uint64_t serial_ = Fingerprint::NewSerial();

  int claimed_ = 0;
  Range rest_;
};

}  // namespace caffe::core
