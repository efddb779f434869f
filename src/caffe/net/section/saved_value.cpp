#include "caffe/net/section/saved_value.hpp"

namespace caffe::core {

void SavedValue::Save(const shared_ptr<SyncedMemory>& memory, Device device) {
  Release();
  Storage& storage = memory->storage();
  if (storage.discarded()) return;
  storage.AddObserver(*this, device);
  source_ = memory;
  device_ = device;
  if (storage.writable_by_user(device)) Copy();
}

void SavedValue::Copy(std::vector<ByteCopy>* copies) {
  if (copied_ || !source_) return;
  Storage& source = source_->storage();
  copy_.CopyFrom(source, source.tiny_on_host() ? Device::kCpu : device_, copies);
  source.RemoveObserver(*this);
  copied_ = true;
}

void SavedValue::Release() {
  if (source_ && !copied_) source_->storage().RemoveObserver(*this);
  source_.reset();
  copied_ = false;
}

void OverwrittenValues::Add(std::pair<int, int> overwriter, const Storage& storage,
                            const std::shared_ptr<SavedValue>& value, uint64_t time) {
  const auto [layer, top] = overwriter;
  const Storage* before = std::exchange(storages_[overwriter], &storage);
  if (before != &storage) entries_.erase({before, layer, top});
  entries_[{&storage, layer, top}] = {value, time};
}

Storage& OverwrittenValues::AsLeftBy(int layer, uint64_t time, Storage& storage) const {
  for (auto entry = entries_.lower_bound({&storage, layer + 1, 0});
       entry != entries_.end() && std::get<0>(entry->first) == &storage; ++entry) {
    const std::shared_ptr<SavedValue> value = entry->second.value.lock();
    if (entry->second.time >= time && value && value->copied()) return value->contents();
  }
  return storage;
}

}  // namespace caffe::core
