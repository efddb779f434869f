#include "caffe/compiler/runtime/launcher.hpp"

#include <algorithm>
#include <atomic>

#include "caffe/compiler/runtime/trace.hpp"

namespace caffe::core {

uint64_t Fingerprint::NewSerial() {
  static std::atomic<uint64_t> next{1};
  return next++;
}

void Launcher::Run(Device device, std::span<Work* const> sequence, bool may_capture) {
  constexpr size_t kRemembered = 8;
  Fingerprint fingerprint;
  if (device == Device::kCpu || !may_capture) {
    for (Work* work : sequence) {
      work->Bind(fingerprint);
      work->Enqueue(kMainStream);
      work->Finish();
    }
    return;
  }

  if (const Trace* trace = Trace::Current()) fingerprint.Add(trace->serial());
  for (Work* work : sequence) work->Bind(fingerprint);
  const auto enqueue = [&](Stream stream) {
    for (Work* work : sequence) work->Enqueue(stream);
  };
  const auto known = std::ranges::find(seen_, fingerprint, &Seen::fingerprint);
  if (known == seen_.end()) {
    enqueue(kMainStream);
    seen_.push_front({std::move(fingerprint)});
    if (seen_.size() > kRemembered) seen_.pop_back();
  } else {
    seen_.splice(seen_.begin(), seen_, known);
    if (!known->graph) known->graph.emplace(enqueue);
    known->graph->Launch();
    ++graph_launches_;
  }
  for (Work* work : sequence) work->Finish();
}

}  // namespace caffe::core
