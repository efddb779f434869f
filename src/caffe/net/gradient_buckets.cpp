#include "caffe/net/gradient_buckets.hpp"

#include <algorithm>

#include "caffe/compiler/runtime/packed.hpp"
#include "caffe/compiler/runtime/trace.hpp"

namespace caffe::core {

constexpr const char* kExchangeTrack = "ranks";

static PackTensor PackRow(const PackedTensor& from, const PackedTensor& to, uint32_t count) {
  const auto both = reinterpret_cast<uintptr_t>(from.data) | reinterpret_cast<uintptr_t>(to.data);
  return {from, to, count, both % 16 == 0};
}

GradientBuckets::GradientBuckets(Communicator& ranks, std::vector<Parameter> parameters, DType real,
                                 DType wire, size_t bucket_bytes)
    : ranks_(ranks),
      device_(ranks.device()),
      real_(real),
      wire_(wire),
      parameters_(std::move(parameters)),
      means_(parameters_.size()) {
  for (size_t id = parameters_.size(); id-- > 0;) {
    const auto count = static_cast<uint32_t>(parameters_[id].blob->count());
    if (parameters_[id].layer >= 0 && count > 0) members_.push_back({id, count});
  }
  std::ranges::stable_sort(members_, std::greater(), [&](const Member& member) {
    return parameters_[member.parameter].layer;
  });
  Arrange(bucket_bytes);
  for (const Member& member : members_) means_[member.parameter] = Slice(member);
  for (Table* table : {&inward_, &outward_}) {
    *table = {Buffer(device_, members_.size() * sizeof(PackTensor)),
              std::vector<PackTensor>(members_.size())};
  }
}

void GradientBuckets::Arrange(size_t bucket_bytes) {
  // Nothing hides the exchange of the first layers, so the buckets grow from there: a sixteenth
  // of the size, a quarter, and then all of it. A parameter beyond that has a bucket to itself.
  std::vector<size_t> ends;
  size_t room = 0;
  size_t limit = bucket_bytes / 16;
  for (size_t i = members_.size(); i-- > 0;) {
    const size_t bytes = members_[i].count * SizeOf(wire_);
    if (ends.empty() || bytes > room) {
      ends.push_back(i + 1);
      room = std::exchange(limit, std::min(limit * 4, bucket_bytes));
    }
    room -= std::min(room, bytes);
  }

  constexpr int64_t kAlignment = 128;
  std::vector<UpdateChunk> chunks;
  size_t offset = 0;
  for (size_t i = 0; !ends.empty(); ends.pop_back()) {
    Bucket bucket{.first_member = i, .first_chunk = chunks.size(), .offset = offset};
    for (; i < ends.back(); ++i) {
      members_[i].offset = offset;
      offset += RoundUp(members_[i].count, kAlignment);
      for (uint32_t begin = 0; begin < members_[i].count; begin += UpdateChunk::kSize) {
        chunks.push_back({static_cast<uint32_t>(i), begin});
      }
    }
    bucket.end_member = i;
    bucket.end_chunk = chunks.size();
    bucket.count = offset - bucket.offset;
    bucket.layer = parameters_[members_[i - 1].parameter].layer;
    buckets_.push_back(bucket);
  }
  memory_ = Buffer(device_, offset * SizeOf(wire_));
  ZeroBytes(device_, memory_.data(), memory_.size());
  chunks_ = Buffer(device_, chunks.size() * sizeof(UpdateChunk));
  CopyBytes(device_, chunks_.data(), chunks.data(), chunks_.size());
}

BlobBase& GradientBuckets::BlobOf(const Member& member) const {
  BlobBase& blob = *parameters_[member.parameter].blob;
  if (static_cast<uint32_t>(blob.count()) != member.count) {
    throw Error("a parameter has become ", blob.shape_string(), " since the ranks were connected");
  }
  return blob;
}

PackedTensor GradientBuckets::Slice(const Member& member) const {
  return {memory_.data<std::byte>() + member.offset * SizeOf(wire_), wire_};
}

void GradientBuckets::Publish(Table& table, size_t first,
                              const std::vector<PackTensor>& rows) const {
  PackTensor* known = table.known.data() + first;
  if (std::equal(rows.begin(), rows.end(), known)) return;
  std::ranges::copy(rows, known);
  CopyBytes(device_, table.memory.data<PackTensor>() + first, known,
            rows.size() * sizeof(PackTensor));
}

void GradientBuckets::FindGradients(const Bucket& bucket) {
  std::vector<PackTensor> rows;
  rows.reserve(bucket.end_member - bucket.first_member);
  for (size_t i = bucket.first_member; i < bucket.end_member; ++i) {
    const BlobBase& blob = BlobOf(members_[i]);
    rows.push_back(PackRow(ReadPacked(blob.diff_storage(), device_, Shape(blob.shape())),
                           Slice(members_[i]), members_[i].count));
  }
  Publish(inward_, bucket.first_member, rows);
}

GradientBuckets::Range GradientBuckets::Claim(int layer, Fingerprint& fingerprint) {
  const int begin = claimed_;
  for (; claimed_ < count() && buckets_[claimed_].layer >= layer; ++claimed_) {
    if (device_ == Device::kGpu) FindGradients(buckets_[claimed_]);
  }
  fingerprint.Add(serial_);
  fingerprint.Add(static_cast<uint64_t>(begin) << 32 | claimed_);
  return {begin, claimed_};
}

std::unordered_map<const Storage*, int> GradientBuckets::DiffsOf(Range range) const {
  std::unordered_map<const Storage*, int> diffs;
  for (int bucket = range.begin; bucket < range.end; ++bucket) {
    for (size_t i = buckets_[bucket].first_member; i < buckets_[bucket].end_member; ++i) {
      diffs[&BlobOf(members_[i]).diff_storage()] = bucket;
    }
  }
  return diffs;
}

void GradientBuckets::Pack(const Table& table, size_t first_chunk, size_t end_chunk, double factor,
                           [[maybe_unused]] Stream stream) const {
  const PackJob job{real_, factor, table.memory.data<PackTensor>(),
                    chunks_.data<UpdateChunk>() + first_chunk,
                    static_cast<uint32_t>(end_chunk - first_chunk)};
#ifndef CPU_ONLY
  if (device_ == Device::kGpu) return PackOnGpu(job, stream);
#endif
  PackOnCpu(job);
}

void GradientBuckets::Send(int bucket, Stream stream, Trace* trace) {
  const Bucket& sent = buckets_[bucket];
  const auto label = [&](const char* verb) {
    return [&, verb] {
      return Trace::Label{kExchangeTrack, Text(verb, " bucket ", bucket),
                          Text(sent.count * SizeOf(wire_), " bytes of ", wire_)};
    };
  };
  Traced(trace, stream, label("pack"), [&] {
    // oneDNN's own layouts are converted by this, so it cannot precede the kernels.
    if (device_ == Device::kCpu) FindGradients(sent);
    // Dividing first keeps the sum within fp16's range.
    Pack(inward_, sent.first_chunk, sent.end_chunk, 1.0 / ranks_.size(), stream);
  });
  Traced(trace, stream, label("all-reduce"),
         [&] { ranks_.StartSum(Slice(members_[sent.first_member]).data, sent.count, wire_); });
}

void GradientBuckets::Enqueue(Stream stream, Trace* trace) {
  if (rest_.begin < rest_.end) {
    Stream exchanges = ranks_.Follow(stream);
    for (int bucket = rest_.begin; bucket < rest_.end; ++bucket) Send(bucket, exchanges, trace);
    if (device_ == Device::kGpu) ranks_.Finish(stream);
  }
  if (device_ == Device::kGpu) return;
  Traced(
      trace, stream,
      [] {
        return Trace::Label{kExchangeTrack, "wait"};
      },
      [&] { ranks_.Finish(stream); });
  if (!updates_from_buckets()) Unpack();
}

std::optional<PackedTensor> GradientBuckets::Mean(size_t parameter) const {
  return updates_from_buckets() ? std::optional(means_.at(parameter)) : std::nullopt;
}

void GradientBuckets::Unpack() {
  // What a layer leaves here unasked would differ among ranks, and so would the clipping.
  for (const Parameter& parameter : parameters_) {
    if (parameter.layer < 0) parameter.blob->diff_storage().Zero();
  }
  if (buckets_.empty()) return;
  std::vector<PackTensor> rows;
  rows.reserve(members_.size());
  for (const Member& member : members_) {
    const BlobBase& blob = BlobOf(member);
    const TensorDesc canonical{Shape(blob.shape()), real_};
    rows.push_back(PackRow(Slice(member), {blob.diff_storage().Write(device_, canonical), real_},
                           member.count));
  }
  Publish(outward_, 0, rows);
  Pack(outward_, 0, buckets_.back().end_chunk, 1, kMainStream);
}

}  // namespace caffe::core
