#include "caffe/train/solver/loss_tracker.hpp"

#include <numeric>

#include "caffe/backend/tally.hpp"
#include "caffe/compiler/runtime/storage.hpp"

namespace caffe::core {

void LogClipping(const GradientScaling& scaling, float limit) {
  if (limit < 0 || scaling.overflowed_at != 0 || !(scaling.norm > limit)) return;
  LOG_IF(INFO, Caffe::root_solver())
      << "Gradient clipping: scaling down gradients (L2 norm " << scaling.norm << " > " << limit
      << ") by scale factor " << limit / scaling.norm;
}

void RequireScalable(const GradientScaling& scaling, int iteration) {
  if (scaling.overflowed_at == 0 || scaling.overflowed_at > LossScale::kLeast) return;
  throw Divergence(Text("the gradients of iteration ", iteration,
                        " are not finite even at the least loss scale, ", LossScale::kLeast),
                   iteration, /*of_loss=*/false);
}

void LossTracker::DropUnread() {
  for (; read_ < closed_; ++read_) {
    if (!written_.empty()) written_[read_ % kRingLength].Wait();
  }
  requests_.clear();
  scalings_.clear();
}

void LossTracker::Reset() {
  DropUnread();
  if (std::exchange(unverified_, 0) != 0) ZeroBytes(device_, alarm_.data(), alarm_.size());
}

void LossTracker::Restart(Device device, int average_over, Communicator* ranks) {
  Reset();
  if (device != device_ || ring_.data() == nullptr) {
    constexpr size_t kBytes = kRingLength * sizeof(Slot);
    ring_ = device == Device::kGpu ? Buffer::Pinned(kBytes) : Buffer(device, kBytes);
    written_ = std::vector<Event>(device == Device::kGpu ? kRingLength : 0);
    totals_ = Buffer(device, sizeof(Totals));
    alarm_ = Buffer(device, sizeof(LossAlarm));
    ZeroBytes(device, alarm_.data(), alarm_.size());
    device_ = device;
  }
  ranks_ = ranks;
  average_over_ = average_over;
  if (!std::exchange(inherited_, false)) recent_.clear();
  while (recent_.size() > average_over_) recent_.pop_front();
}

void LossTracker::Inherit(std::span<const double> losses) {
  Reset();
  recent_.assign(losses.begin(), losses.end());
  inherited_ = true;
}

void LossTracker::Open(int iteration) {
  if (closed_ - read_ == kRingLength) ReadOldest();
  entries_[closed_ % kRingLength] = {iteration};
  ++unverified_;
}

void LossTracker::AddPass(std::span<BlobBase* const> losses) {
  Entry& entry = entries_[closed_ % kRingLength];
  LossAlarm report{.raised = true, .iteration = entry.iteration, .pass = entry.passes++};
  Totals* totals = ranks_ != nullptr ? totals_.data<Totals>() : &SlotOf(closed_).totals;
  for (const BlobBase* loss : losses) {
    Storage& data = loss->data_storage();
    TallyDot(device_, data.dtype(), data.Read(device_), loss->diff_storage().Read(device_),
             loss->count(), &totals->loss, /*accumulate=*/entry.has_loss, alarm_.data<LossAlarm>(),
             report);
    ++report.loss;
    entry.has_loss = true;
  }
}

void LossTracker::Exchange(const ControlRequests& requests) {
  Totals* totals = totals_.data<Totals>();
  const double votes[] = {requests.stop ? 1.0 : 0.0, requests.snapshot ? 1.0 : 0.0};
  Poke(device_, &totals->stops, votes, sizeof(votes));
  ranks_->Watch(
      [&] { ranks_->Sum(totals, sizeof(Totals) / sizeof(double), DType::kF64, kMainStream); });
  CopyBytes(device_, &SlotOf(closed_).totals, totals, sizeof(Totals));
  entries_[closed_ % kRingLength].passes *= ranks_->size();
}

void LossTracker::Close(const GradientScaling* scaling, const ControlRequests& requests) {
  if (ranks_ != nullptr) Exchange(requests);
  if (scaling != nullptr) {
    CopyBytes(device_, &SlotOf(closed_).scaling, scaling, sizeof(*scaling));
    entries_[closed_ % kRingLength].has_scaling = true;
  }
  if (!written_.empty()) written_[closed_ % kRingLength].Record();
  ++closed_;
}

bool LossTracker::Finished(int64_t serial) const {
  return written_.empty() || written_[serial % kRingLength].Done();
}

void LossTracker::ReadOldest() {
  if (!written_.empty()) written_[read_ % kRingLength].Wait();
  const Entry entry = entries_[read_ % kRingLength];
  const Slot& slot = SlotOf(read_++);
  const double loss = entry.has_loss ? slot.totals.loss / entry.passes : 0;
  try {
    if (!std::isfinite(loss)) {
      throw Divergence(Text("the loss of iteration ", entry.iteration, " is ",
                            std::isnan(loss) ? "NaN" : "infinite"),
                       entry.iteration, /*of_loss=*/true);
    }
    if (entry.has_scaling) RequireScalable(slot.scaling, entry.iteration);
  } catch (const Error&) {
    DropUnread();
    throw;
  }
  --unverified_;
  if (ranks_ != nullptr && (slot.totals.stops > 0 || slot.totals.snapshots > 0)) {
    requests_.emplace_back(read_ - 1,
                           ControlRequests{slot.totals.stops > 0, slot.totals.snapshots > 0});
  }
  if (entry.has_scaling) scalings_.push_back(slot.scaling);
  while (recent_.size() >= average_over_) recent_.pop_front();
  recent_.push_back(loss);
}

void LossTracker::Collect(bool wait) {
  while (read_ < closed_ && (wait || (ranks_ != nullptr ? read_ < due() : Finished(read_)))) {
    ReadOldest();
  }
}

ControlRequests LossTracker::TakeRequests(bool all) {
  Collect(all);
  ControlRequests requests;
  for (; !requests_.empty() && (all || requests_.front().first < due()); requests_.pop_front()) {
    requests = requests | requests_.front().second;
  }
  return requests;
}

LossAlarm LossTracker::ReadAlarm() const {
  if (device_ == Device::kCpu) return *alarm();
  LossAlarm copy;
  Download(&copy, alarm(), sizeof(copy));
  return copy;
}

double LossTracker::MeanLoss() const {
  if (recent_.empty()) return 0;
  return std::accumulate(recent_.begin(), recent_.end(), 0.0) / static_cast<double>(recent_.size());
}

}  // namespace caffe::core
