#pragma once

#include "caffe/diagnosis/host_tensor.hpp"
#include "caffe/source_lines.hpp"

namespace caffe::core {

/// A net that reads no data, and one batch to feed it.
struct FixedBatchNet {
  /// Data layers have become Input layers.
  NetParameter param;
  SourceLines lines;
  /// For each top of an Input layer, in their order.
  HostTensors inputs;
};

/// Runs each data layer once, in the thread's mode. Input and MemoryData layers give noise from 0
/// to 1 instead. Unless `batch` is 0, the first axis of each top is cut down to it.
FixedBatchNet FixBatch(const NetParameter& param, const SourceLines& lines, int batch);

/// Noise below 1, so that an input of labels or indices is valid.
void FillWithNoise(Blob<float>& input);

}  // namespace caffe::core
