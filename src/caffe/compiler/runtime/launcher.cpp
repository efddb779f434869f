#include "caffe/compiler/runtime/launcher.hpp"

#include <algorithm>
#include <atomic>

#include "caffe/comm/communicator.hpp"
#include "caffe/compiler/runtime/trace.hpp"

namespace caffe::core {

uint64_t Fingerprint::NewSerial() {
  static std::atomic<uint64_t> next{1};
  return next++;
}

constexpr size_t kRememberedLaunches = 8;

static int LaunchDirectly(Communicator* ranks, bool proposed,
                          const std::function<void()>& enqueue) {
  if (ranks != nullptr) return ranks->LaunchDirectly(enqueue, proposed);
  enqueue();
  return 0;
}

std::optional<CapturedWork>* Launcher::GraphOf(Seen& seen, Communicator* ranks) {
  if (seen.exchanges == 0) return &seen.graphs[0];
  // A rank that forgets graphs takes a new serial, so that the others stop using theirs.
  if (seen.graphs.size() > kRememberedLaunches) seen = {seen.fingerprint, seen.exchanges};
  const std::optional<uint64_t> digest = ranks->ProposeGraph(seen.serial, seen.exchanges);
  if (!digest) return nullptr;
  const auto [entry, is_new] = seen.graphs.try_emplace(*digest);
  return is_new ? nullptr : &entry->second;
}

void Launcher::Run(Device device, std::span<Work* const> sequence, Trace* trace, bool may_capture,
                   Communicator* ranks, Stream stream) {
  Fingerprint fingerprint;
  if (device == Device::kCpu || !may_capture) {
    for (Work* work : sequence) {
      work->Bind(fingerprint);
      LaunchDirectly(ranks, /*proposed=*/false, [&] { work->Enqueue(kMainStream, trace); });
      work->Finish();
    }
    return;
  }

  if (trace != nullptr) fingerprint.Add(trace->serial());
  for (Work* work : sequence) work->Bind(fingerprint);
  order_.Follow(stream, kMainStream);
  const auto enqueue = [&](Stream on) {
    for (Work* work : sequence) work->Enqueue(on, trace);
  };
  const auto known = std::ranges::find(seen_, fingerprint, &Seen::fingerprint);
  if (known == seen_.end()) {
    const int exchanges = LaunchDirectly(ranks, /*proposed=*/false, [&] { enqueue(stream); });
    seen_.push_front({std::move(fingerprint), exchanges});
    if (seen_.size() > kRememberedLaunches) seen_.pop_back();
  } else {
    seen_.splice(seen_.begin(), seen_, known);
    if (std::optional<CapturedWork>* graph = GraphOf(*known, ranks)) {
      if (!*graph) graph->emplace(enqueue);
      (*graph)->Launch(stream);
      ++graph_launches_;
    } else {
      LaunchDirectly(ranks, /*proposed=*/true, [&] { enqueue(stream); });
    }
  }
  for (Work* work : sequence) work->Finish();
}

}  // namespace caffe::core
