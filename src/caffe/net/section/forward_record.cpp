#include "caffe/net/section/forward_record.hpp"

#include <algorithm>
#include <cstring>
#include <utility>

#include "caffe/backend/reference/arrays.hpp"

namespace caffe::core {

void ForwardRecord::Release() {
  for (auto& [place, entry] : entries_) {
    if (entry.value.use_count() > 1) std::swap(entry.value, entry.spare);
    if (entry.value.use_count() > 1) entry.value = nullptr;
    if (entry.value) entry.value->Release();
  }
  results_.clear();
  pass = {};
}

const std::shared_ptr<SavedValue>& ForwardRecord::Save(ExecutionContext& context,
                                                       const Port& port) {
  Entry& entry = entries_[port.key()];
  entry.port = port;
  entry.count = context.BlobOf(port).count();
  if (entry.value ? entry.value.use_count() > 1 : entry.spare.use_count() == 1)
    std::swap(entry.value, entry.spare);
  if (entry.value.use_count() != 1) entry.value = std::make_shared<SavedValue>();
  if (entry.spare.use_count() == 1) entry.spare->Release();
  const shared_ptr<SyncedMemory>& memory = context.MemoryOf(port);
  // Were this left to the launch, it would count as a change, and cost a copy.
  if (!port.written) memory->storage().BeforePass(context.target.device);
  entry.value->Save(memory, context.target.device);
  if (port.overwriter) {
    entry.value->Copy();
    context.overwritten.Add(*port.overwriter, memory->storage(), entry.value, pass.time);
  }
  return entry.value;
}

void ForwardRecord::Set(const ExecutionContext& context, const Port& port,
                        std::shared_ptr<SavedValue> value) {
  entries_[port.key()] = {port, context.BlobOf(port).count(), std::move(value)};
}

Storage& ForwardRecord::ValueOf(const ExecutionContext& context, const Port& port) const {
  const auto found = entries_.find(port.key());
  if (found != entries_.end() && found->second.saved()) return found->second.value->contents();
  return context.BlobOf(port).data_storage();
}

void ForwardRecord::DropOutputs() {
  std::erase_if(entries_, [](const auto& each) { return each.second.port.written; });
}

ReplayValues ForwardRecord::Inputs(const ExecutionContext& context) const {
  ReplayValues values;
  for (const auto& [place, entry] : entries_) {
    if (entry.port.written || !entry.port.is_data() || !entry.saved()) continue;
    const BlobBase& blob = context.BlobOf(entry.port);
    if (blob.count() == entry.count) values[&blob.data_storage()] = entry.value;
  }
  return values;
}

static bool SameBytes(Device device, const void* a, const void* b, size_t bytes, Buffer& flag) {
  if (device == Device::kCpu) return std::memcmp(a, b, bytes) == 0;
  int differs = 0;
  flag.Reserve(device, sizeof differs);
  ZeroBytes(device, flag.data(), sizeof differs);
  reference::FlagDifferenceOnGpu(static_cast<const uint32_t*>(a), static_cast<const uint32_t*>(b),
                                 static_cast<int64_t>(bytes / sizeof(uint32_t)), flag.data<int>());
  Download(&differs, flag.data(), sizeof differs);
  return differs == 0;
}

bool ForwardRecord::EditedSince(const ExecutionContext& context, int from, int to,
                                Buffer& flag) const {
  if (original) return original->EditedSince(context, from, to, flag);
  if (results_.empty()) {
    for (const auto& [place, entry] : entries_) {
      if (entry.saved()) results_[entry.value->source()] = entry.value.get();
    }
  }
  // Handing out a writable pointer counts as a change, so only the bytes can tell.
  std::set<const SavedValue*> compared;
  const auto edited = [&](const BlobBase* blob) {
    const auto result = results_.find(&blob->data_storage());
    if (result == results_.end() || !result->second->copied()) return false;
    Storage& now = context.overwritten.AsLeftBy(last, pass.time, blob->data_storage());
    if (now.discarded() || !compared.insert(result->second).second) return false;
    Storage& before = result->second->contents();
    const Device device = before.tiny_on_host() ? Device::kCpu : context.target.device;
    return !SameBytes(device, before.Read(device), now.Read(device),
                      blob->count() * SizeOf(now.dtype()), flag);
  };
  for (int layer = from; layer <= to; ++layer) {
    const LayerSlot& slot = *context.layers[layer];
    if (std::ranges::any_of(slot.bottoms, edited) || std::ranges::any_of(slot.tops, edited))
      return true;
    for (int i = 0; i < slot.param_count(); ++i) {
      if (edited(&slot.param_blob(i))) return true;
    }
  }
  return false;
}

}  // namespace caffe::core
