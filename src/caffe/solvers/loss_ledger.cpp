#include "caffe/solvers/loss_ledger.hpp"

#include <numeric>

#include "caffe/backend/tally.hpp"
#include "caffe/runtime/storage.hpp"

namespace caffe::core {

void LogClipping(const GradientVerdict& verdict, float limit) {
  if (limit < 0 || verdict.overflowed_at != 0 || !(verdict.norm > limit)) return;
  LOG_IF(INFO, Caffe::root_solver())
      << "Gradient clipping: scaling down gradients (L2 norm " << verdict.norm << " > " << limit
      << ") by scale factor " << limit / verdict.norm;
}

void RequireScalable(const GradientVerdict& verdict, int iteration) {
  if (verdict.overflowed_at == 0 || verdict.overflowed_at > LossScale::kLeast) return;
  throw Error("training has diverged: the gradients of iteration ", iteration,
              " are not finite even at the least loss scale, ", LossScale::kLeast,
              "; try a lower base_lr, or bf16");
}

void LossLedger::Restart(Device device, int window, Communicator* ranks) {
  for (; read_ < closed_; ++read_) {
    if (!written_.empty()) written_[read_ % kRingLength].Wait();
  }
  if (device != device_ || ring_.data() == nullptr) {
    constexpr size_t kBytes = kRingLength * sizeof(Slot);
    ring_ = device == Device::kGpu ? Buffer::Pinned(kBytes) : Buffer(device, kBytes);
    written_ = std::vector<Event>(device == Device::kGpu ? kRingLength : 0);
    mail_ = Buffer(device, sizeof(Mail));
    device_ = device;
  }
  ranks_ = ranks;
  wishes_.clear();
  window_ = window;
  recent_.clear();
  verdicts_.clear();
}

void LossLedger::Open(int iteration) {
  if (closed_ - read_ == kRingLength) ReadOldest();
  entries_[closed_ % kRingLength] = {iteration};
}

void LossLedger::AddPass(std::span<BlobBase* const> losses) {
  Entry& entry = entries_[closed_ % kRingLength];
  ++entry.passes;
  Mail* mail = ranks_ != nullptr ? mail_.data<Mail>() : &SlotOf(closed_).mail;
  for (const BlobBase* loss : losses) {
    Storage& data = loss->data_storage();
    TallyDot(device_, data.dtype(), data.Read(device_), loss->diff_storage().Read(device_),
             loss->count(), &mail->loss, /*accumulate=*/entry.has_loss);
    entry.has_loss = true;
  }
}

void LossLedger::Exchange(const Wishes& wishes) {
  Mail* mail = mail_.data<Mail>();
  const double votes[] = {wishes.stop ? 1.0 : 0.0, wishes.snapshot ? 1.0 : 0.0};
  Poke(device_, &mail->stops, votes, sizeof(votes));
  ranks_->Watch(
      [&] { ranks_->Sum(mail, sizeof(Mail) / sizeof(double), DType::kF64, kMainStream); });
  CopyBytes(device_, &SlotOf(closed_).mail, mail, sizeof(Mail));
  entries_[closed_ % kRingLength].passes *= ranks_->size();
}

void LossLedger::Close(const GradientVerdict* verdict, const Wishes& wishes) {
  if (ranks_ != nullptr) Exchange(wishes);
  if (verdict != nullptr) {
    CopyBytes(device_, &SlotOf(closed_).verdict, verdict, sizeof(*verdict));
    entries_[closed_ % kRingLength].has_verdict = true;
  }
  if (!written_.empty()) written_[closed_ % kRingLength].Record();
  ++closed_;
}

bool LossLedger::Finished(int64_t serial) const {
  return written_.empty() || written_[serial % kRingLength].Done();
}

void LossLedger::ReadOldest() {
  if (!written_.empty()) written_[read_ % kRingLength].Wait();
  const Entry entry = entries_[read_ % kRingLength];
  const Slot& slot = SlotOf(read_++);
  const double loss = entry.has_loss ? slot.mail.loss / entry.passes : 0;
  try {
    if (!std::isfinite(loss)) {
      throw Error("training has diverged: the loss of iteration ", entry.iteration, " is ",
                  std::isnan(loss) ? "NaN" : "infinite",
                  "; check the data, or try a lower base_lr or clip_gradients");
    }
    if (entry.has_verdict) RequireScalable(slot.verdict, entry.iteration);
  } catch (const Error&) {
    Restart(device_, static_cast<int>(window_), ranks_);
    throw;
  }
  if (ranks_ != nullptr && (slot.mail.stops > 0 || slot.mail.snapshots > 0)) {
    wishes_.emplace_back(read_ - 1, Wishes{slot.mail.stops > 0, slot.mail.snapshots > 0});
  }
  if (entry.has_verdict) verdicts_.push_back(slot.verdict);
  if (recent_.size() == window_) recent_.pop_front();
  recent_.push_back(loss);
}

void LossLedger::Collect(bool wait) {
  while (read_ < closed_ && (wait || (ranks_ != nullptr ? read_ < due() : Finished(read_)))) {
    ReadOldest();
  }
}

Wishes LossLedger::TakeWishes(bool all) {
  Collect(all);
  Wishes wishes;
  for (; !wishes_.empty() && (all || wishes_.front().first < due()); wishes_.pop_front()) {
    wishes = wishes | wishes_.front().second;
  }
  return wishes;
}

double LossLedger::MeanLoss() const {
  if (recent_.empty()) return 0;
  return std::accumulate(recent_.begin(), recent_.end(), 0.0) / static_cast<double>(recent_.size());
}

}  // namespace caffe::core
