#include "caffe/comm/communicator.hpp"

#include <algorithm>
#include <numeric>

#include "caffe/device/memory.hpp"

namespace caffe::core {
namespace {

/// The only rank of a job on the CPU, which needs no MPI.
class LoneCommunicator final : public Communicator {
 public:
  LoneCommunicator() : Communicator(0, 1, Device::kCpu) {}
  void StartSum(void*, size_t, DType) override {}
  void StartBroadcast(void*, size_t) override {}
  void Finish(Stream) override {}
};

}  // namespace

std::unique_ptr<Communicator> Communicator::Join(const RankPlace& place, Device device) {
  if (device == Device::kCpu && place.size == 1) return std::make_unique<LoneCommunicator>();
  return device == Device::kGpu ? JoinOverNccl(place) : JoinOverMpi(place);
}

void Communicator::Sum(void* values, size_t count, DType dtype, Stream stream) {
  Follow(stream);
  StartSum(values, count, dtype);
  Finish(stream);
}

void Communicator::ExchangeOnHost(void* bytes, size_t count,
                                  const std::function<void(void*)>& start) {
  if (count == 0) return;
  const bool on_gpu = device_ == Device::kGpu;
  const Buffer staged = on_gpu ? Buffer(device_, count) : Buffer::Borrow(bytes, count);
  if (on_gpu) Upload(staged.data(), bytes, count);
  Watch([&] {
    Follow(kMainStream);
    start(staged.data());
    Finish(kMainStream);
  });
  if (on_gpu) Download(bytes, staged.data(), count);
}

void Communicator::SumOnHost(std::span<double> values) {
  ExchangeOnHost(values.data(), values.size_bytes(),
                 [&](void* staged) { StartSum(staged, values.size(), DType::kF64); });
}

std::string Communicator::BroadcastText(const std::string& text) {
  double length = rank_ == 0 ? static_cast<double>(text.size()) : 0;
  SumOnHost({&length, 1});
  std::string result = text;
  result.resize(static_cast<size_t>(length));
  ExchangeOnHost(result.data(), result.size(),
                 [&](void* staged) { StartBroadcast(staged, result.size()); });
  return result;
}

// Each rank adds its own part to zeros.
std::vector<std::string> Communicator::GatherTexts(const std::string& text) {
  std::vector<double> starts(size_ + 1);
  starts[rank_ + 1] = static_cast<double>(text.size());
  SumOnHost(starts);
  std::partial_sum(starts.begin(), starts.end(), starts.begin());
  const auto start = [&](int rank) { return static_cast<size_t>(starts[rank]); };
  std::string all(start(size_), '\0');
  all.replace(start(rank_), text.size(), text);
  ExchangeOnHost(all.data(), all.size(),
                 [&](void* staged) { StartSum(staged, all.size(), DType::kU8); });
  std::vector<std::string> texts;
  texts.reserve(size_);
  for (int rank = 0; rank < size_; ++rank) {
    texts.push_back(all.substr(start(rank), start(rank + 1) - start(rank)));
  }
  return texts;
}

}  // namespace caffe::core
