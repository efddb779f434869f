#pragma once

#include <functional>
#include <string>
#include <vector>

#include "caffe/device/memory.hpp"

namespace caffe::core {

/// A timeline of what really runs, side by side and inside CUDA graphs, for Chrome's trace viewer
/// or Perfetto. On a GPU, a tiny kernel before and after each piece of work notes the time.
class Trace {
 public:
  explicit Trace(Device device);
  Trace(const Trace&) = delete;
  Trace& operator=(const Trace&) = delete;

  /// Tells the graphs that were captured for this trace from all others.
  uint64_t serial() const { return serial_; }

  struct Label {
    std::string track, name, detail;
  };
  /// Calls `run`, which works on `stream`.
  void Span(Label label, Stream stream, const std::function<void()>& run);

  /// Forgets what has run so far, in the order of the main stream.
  void Clear();
  /// Waits for the GPU. Returns JSON in the Trace Event Format.
  std::string ToJson() const;

 private:
  void Stamp(uint32_t mark, Stream stream);

  Device device_;
  uint64_t serial_;
  std::vector<Label> labels_;
  Buffer log_;
};

/// Calls `run`, as a span of `trace` unless that is null. `label` returns its Label.
template <typename MakeLabel, typename Run>
void Traced(Trace* trace, Stream stream, MakeLabel label, Run run) {
  if (trace != nullptr) return trace->Span(label(), stream, run);
  run();
}

}  // namespace caffe::core
