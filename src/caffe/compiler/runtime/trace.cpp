#include "caffe/compiler/runtime/trace.hpp"

#include <algorithm>
#include <chrono>
#include <iomanip>
#include <map>
#include <utility>

#include "caffe/compiler/runtime/launcher.hpp"
#include "caffe/device/stamp.hpp"
#include "caffe/error.hpp"

namespace caffe::core {

/// Bytes beyond ASCII are taken for Latin-1, so that any name gives valid JSON.
static std::string JsonString(const std::string& text) {
  std::ostringstream json;
  json << '"' << std::hex << std::setfill('0');
  for (const unsigned char letter : text) {
    if (letter < ' ' || letter > '~' || letter == '"' || letter == '\\') {
      json << "\\u" << std::setw(4) << int{letter};
    } else {
      json << letter;
    }
  }
  return json.str() + '"';
}

Trace::Trace(Device device)
    : device_(device), serial_(Fingerprint::NewSerial()), log_(device, sizeof(StampLog)) {
  Clear();
}

void Trace::Stamp(uint32_t mark, Stream stream) {
  auto* log = log_.data<StampLog>();
  if (device_ == Device::kGpu) return gpu::Stamp(log, mark, stream);
  const std::chrono::nanoseconds now = std::chrono::steady_clock::now().time_since_epoch();
  const uint32_t at = log->count++;
  if (at < StampLog::kCapacity) log->entries[at] = {static_cast<uint64_t>(now.count()), mark};
}

void Trace::Span(Label label, Stream stream, const std::function<void()>& run) {
  const auto mark = static_cast<uint32_t>(2 * labels_.size());
  labels_.push_back(std::move(label));
  Stamp(mark, stream);
  run();
  Stamp(mark + 1, stream);
}

void Trace::Clear() { ZeroBytes(device_, log_.data(), sizeof(StampLog::count)); }

std::string Trace::ToJson() const {
  const Buffer copy = device_ == Device::kGpu ? Buffer(Device::kCpu, log_.size()) : log_;
  if (device_ == Device::kGpu) Download(copy.data(), log_.data(), log_.size());
  const StampLog& log = *copy.data<StampLog>();
  if (log.count > StampLog::kCapacity) {
    throw Error("the step has ", log.count / 2, " parts, but a trace holds ",
                StampLog::kCapacity / 2);
  }
  const std::span entries(log.entries, log.count);

  std::map<std::string, size_t> tracks;
  uint64_t origin = UINT64_MAX;
  for (const StampLog::Entry& entry : entries) {
    tracks[labels_[entry.mark / 2].track];
    origin = std::min(origin, entry.nanoseconds);
  }
  std::ostringstream json;
  json << std::fixed << std::setprecision(3) << R"({"displayTimeUnit": "ms", "traceEvents": [)"
       << '\n'
       << R"({"ph": "M", "pid": 0, "name": "process_name", "args": {"name": ")"
       << (device_ == Device::kGpu ? "GPU" : "CPU") << "\"}}";
  for (size_t next = 0; auto& [name, id] : tracks) {
    id = next++;
    json << ",\n"
         << R"({"ph": "M", "pid": 0, "tid": )" << id
         << R"(, "name": "thread_name", "args": {"name": )" << JsonString(name) << "}}";
  }
  std::map<uint32_t, double> starts;
  for (const StampLog::Entry& entry : entries) {
    const double microseconds = static_cast<double>(entry.nanoseconds - origin) / 1000;
    if (entry.mark % 2 == 0) starts[entry.mark] = microseconds;
    const auto start = starts.find(entry.mark - 1);
    if (start == starts.end()) continue;
    const Label& label = labels_[entry.mark / 2];
    json << ",\n"
         << R"({"ph": "X", "pid": 0, "tid": )" << tracks.at(label.track)
         << ", \"ts\": " << start->second << ", \"dur\": " << microseconds - start->second
         << ", \"name\": " << JsonString(label.name) << R"(, "args": {"detail": )"
         << JsonString(label.detail) << "}}";
  }
  return json.str() + "\n]}\n";
}

}  // namespace caffe::core
