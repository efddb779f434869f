#include "caffe/train/solver/loss_ledger.hpp"

#include <numeric>

#include "caffe/backend/tally.hpp"
#include "caffe/compiler/runtime/storage.hpp"

namespace caffe::core {

void LogClipping(const GradientVerdict& verdict, float limit) {
  if (limit < 0 || verdict.overflowed_at != 0 || !(verdict.norm > limit)) return;
  LOG_IF(INFO, Caffe::root_solver())
      << "Gradient clipping: scaling down gradients (L2 norm " << verdict.norm << " > " << limit
      << ") by scale factor " << limit / verdict.norm;
}

void RequireScalable(const GradientVerdict& verdict, int iteration) {
  if (verdict.overflowed_at == 0 || verdict.overflowed_at > LossScale::kLeast) return;
  throw Divergence(Text("the gradients of iteration ", iteration,
                        " are not finite even at the least loss scale, ", LossScale::kLeast),
                   iteration, /*of_loss=*/false);
}

void LossLedger::DropUnread() {
  for (; read_ < closed_; ++read_) {
    if (!written_.empty()) written_[read_ % kRingLength].Wait();
  }
  wishes_.clear();
  verdicts_.clear();
}

void LossLedger::Forget() {
  DropUnread();
  if (std::exchange(in_doubt_, 0) != 0) ZeroBytes(device_, alarm_.data(), alarm_.size());
}

void LossLedger::Restart(Device device, int window, Communicator* ranks) {
  Forget();
  if (device != device_ || ring_.data() == nullptr) {
    constexpr size_t kBytes = kRingLength * sizeof(Slot);
    ring_ = device == Device::kGpu ? Buffer::Pinned(kBytes) : Buffer(device, kBytes);
    written_ = std::vector<Event>(device == Device::kGpu ? kRingLength : 0);
    mail_ = Buffer(device, sizeof(Mail));
    alarm_ = Buffer(device, sizeof(LossAlarm));
    ZeroBytes(device, alarm_.data(), alarm_.size());
    device_ = device;
  }
  ranks_ = ranks;
  window_ = window;
  if (!std::exchange(inherited_, false)) recent_.clear();
  while (recent_.size() > window_) recent_.pop_front();
}

void LossLedger::Inherit(std::span<const double> losses) {
  Forget();
  recent_.assign(losses.begin(), losses.end());
  inherited_ = true;
}

void LossLedger::Open(int iteration) {
  if (closed_ - read_ == kRingLength) ReadOldest();
  entries_[closed_ % kRingLength] = {iteration};
  ++in_doubt_;
}

void LossLedger::AddPass(std::span<BlobBase* const> losses) {
  Entry& entry = entries_[closed_ % kRingLength];
  LossAlarm report{.raised = true, .iteration = entry.iteration, .pass = entry.passes++};
  Mail* mail = ranks_ != nullptr ? mail_.data<Mail>() : &SlotOf(closed_).mail;
  for (const BlobBase* loss : losses) {
    Storage& data = loss->data_storage();
    TallyDot(device_, data.dtype(), data.Read(device_), loss->diff_storage().Read(device_),
             loss->count(), &mail->loss, /*accumulate=*/entry.has_loss, alarm_.data<LossAlarm>(),
             report);
    ++report.loss;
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
      throw Divergence(Text("the loss of iteration ", entry.iteration, " is ",
                            std::isnan(loss) ? "NaN" : "infinite"),
                       entry.iteration, /*of_loss=*/true);
    }
    if (entry.has_verdict) RequireScalable(slot.verdict, entry.iteration);
  } catch (const Error&) {
    DropUnread();
    throw;
  }
  --in_doubt_;
  if (ranks_ != nullptr && (slot.mail.stops > 0 || slot.mail.snapshots > 0)) {
    wishes_.emplace_back(read_ - 1, Wishes{slot.mail.stops > 0, slot.mail.snapshots > 0});
  }
  if (entry.has_verdict) verdicts_.push_back(slot.verdict);
  while (recent_.size() >= window_) recent_.pop_front();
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

LossAlarm LossLedger::ReadAlarm() const {
  if (device_ == Device::kCpu) return *alarm();
  LossAlarm copy;
  Download(&copy, alarm(), sizeof(copy));
  return copy;
}

double LossLedger::MeanLoss() const {
  if (recent_.empty()) return 0;
  return std::accumulate(recent_.begin(), recent_.end(), 0.0) / static_cast<double>(recent_.size());
}

}  // namespace caffe::core
