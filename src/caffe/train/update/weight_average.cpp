#include "caffe/train/update/weight_average.hpp"

#include "caffe/compiler/runtime/storage.hpp"
#include "caffe/model/mode_device.hpp"

namespace caffe::core {

void WeightAverage::Update(double decay, int iteration) {
  constexpr double kWarmUp = 10;
  if (pairs_.empty()) return;
  const Device device = ModeDevice();
  const DType real = pairs_[0].weights->data_storage().dtype();
  std::vector<AveragedRun> runs;
  runs.reserve(runs_.size());
  for (const auto& [weights, average] : pairs_) {
    const int64_t count = std::min(weights->count(), average->count());
    if (count == 0) continue;
    const auto* from = static_cast<const std::byte*>(weights->data_storage().Read(device));
    auto* to = static_cast<std::byte*>(average->data_storage().Modify(device));
    for (int64_t at = 0; at < count; at += AveragedRun::kSize)
      runs.push_back({from + at * SizeOf(real), to + at * SizeOf(real), count - at});
  }
  if (runs != runs_) {
    runs_ = std::move(runs);
    table_ = Buffer(device, runs_.size() * sizeof(AveragedRun));
    CopyBytes(device, table_.data(), runs_.data(), table_.size());
  }
  TallyAverages(device, real, table_.data<AveragedRun>(), std::ssize(runs_),
                1 - std::min(decay, iteration / (iteration + kWarmUp)));
}

void WeightAverage::Exchange() const {
  const Device device = ModeDevice();
  for (const auto& [weights, average] : pairs_) {
    Storage &own = weights->data_storage(), &other = average->data_storage();
    const int64_t count = std::min(weights->count(), average->count());
    if (count > 0)
      SwapElements(device, own.dtype(), own.Modify(device), other.Modify(device), count);
  }
}

}  // namespace caffe::core
