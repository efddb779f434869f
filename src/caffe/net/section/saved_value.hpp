#pragma once

#include <map>
#include <memory>
#include <tuple>

#include "caffe/blob.hpp"
#include "caffe/compiler/runtime/storage.hpp"

namespace caffe::core {

/// What a blob's data or diff held at some moment. It is copied only once the blob is about to
/// change.
class SavedValue final : Storage::Observer {
 public:
  SavedValue() = default;
  /// A value of its own, for a caller to write, of the size and type of `model`.
  explicit SavedValue(const Storage& model) : copy_(model.bytes(), model.dtype()), copied_(true) {}
  ~SavedValue() { Release(); }

  void Save(const shared_ptr<SyncedMemory>& memory, Device device);
  /// Makes the copy, unless there is one. `copies` is as for Storage::CopyFrom.
  void Copy(std::vector<ByteCopy>* copies = nullptr);
  /// Forgets the value, and keeps the copy's memory for the next one.
  void Release();

  bool saved() const { return copied_ || source_ != nullptr; }
  /// False as long as the blob is certain to hold the value still.
  bool copied() const { return copied_; }
  /// The blob's memory at the time of Save. Null for a value of its own.
  const Storage* source() const { return source_ ? &source_->storage() : nullptr; }
  Storage& contents() { return copied_ ? copy_ : source_->storage(); }

 private:
  void BeforeChange(std::vector<ByteCopy>& copies) override { Copy(&copies); }

  shared_ptr<SyncedMemory> source_;
  Device device_ = Device::kCpu;
  Storage copy_{0, DType::kNone};
  bool copied_ = false;
};

/// What blobs held before layers overwrote them in place. The layers below need that to run
/// backward. Times are those of ForwardRecord.
class OverwrittenValues {
 public:
  /// Notes that the layer and top `overwriter` replaced `value`, which the caller owns.
  void Add(std::pair<int, int> overwriter, const Storage& storage,
           const std::shared_ptr<SavedValue>& value, uint64_t time);
  /// What `storage` held before the first layer after `layer` overwrote it at or after `time`. If
  /// none has, that is `storage` itself.
  Storage& AsLeftBy(int layer, uint64_t time, Storage& storage) const;

 private:
  struct Entry {
    std::weak_ptr<SavedValue> value;
    uint64_t time;
  };

  std::map<std::tuple<const Storage*, int, int>, Entry> entries_;  // By storage, layer and top.
  std::map<std::pair<int, int>, const Storage*> storages_;         // By layer and top.
};

}  // namespace caffe::core
