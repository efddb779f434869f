#include "caffe/data/pipeline/stall_meter.hpp"

#include <sys/resource.h>

#include <algorithm>
#include <utility>

namespace caffe::core {

static int64_t BytesReadFromDisk() {
  constexpr int64_t kBlockBytes = 512;
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  return usage.ru_inblock * kBlockBytes;
}

static double InSeconds(StallMeter::Clock::duration time) {
  return std::chrono::duration<double>(time).count();
}

StallMeter::StallMeter(Device device, Clock::time_point now)
    : device_(device),
      period_start_(now),
      period_end_(now + std::chrono::seconds(3)),
      disk_bytes_at_start_(BytesReadFromDisk()) {}

void StallMeter::BeginWait(Clock::time_point now) {
  wait_start_ = now;
  if (device_ == Device::kGpu) pending_.emplace_back().begin.Record();
}

void StallMeter::EndWait(Clock::time_point now, int weight) {
  if (device_ == Device::kCpu) {
    waited_seconds_ += weight * InSeconds(now - wait_start_);
    return;
  }
  pending_.back().end.Record();
  pending_.back().weight = weight;
}

std::optional<StallMeter::Report> StallMeter::Review(Clock::time_point now) {
  constexpr double kNotableShare = 0.05;
  for (; !pending_.empty() && pending_.front().end.Done(); pending_.pop_front()) {
    const GpuWait& wait = pending_.front();
    if (wait.weight > 0)
      waited_seconds_ += wait.weight * wait.end.MillisecondsSince(wait.begin) / 1000;
  }
  if (now < period_end_) return std::nullopt;
  const double seconds = InSeconds(now - std::exchange(period_start_, now));
  period_end_ = now + std::chrono::seconds(30);
  const int64_t before = std::exchange(disk_bytes_at_start_, BytesReadFromDisk());
  const Report report{std::min(std::exchange(waited_seconds_, 0) / seconds, 1.0),
                      static_cast<double>(disk_bytes_at_start_ - before) / seconds};
  return report.share >= kNotableShare ? std::optional(report) : std::nullopt;
}

}  // namespace caffe::core
