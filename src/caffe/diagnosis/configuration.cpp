#include "caffe/diagnosis/configuration.hpp"

#include <algorithm>
#include <optional>

#include "caffe/net/layer_slot.hpp"

namespace caffe::core {

Configuration Configuration::Current() {
  return {ModeDevice(), Caffe::precision(), Caffe::engine()};
}

void Configuration::MakeCurrent() const {
  Caffe::set_mode(device == Device::kGpu ? Caffe::GPU : Caffe::CPU);
  Caffe::set_precision(precision);
  Caffe::set_engine(engine);
}

Configuration Configuration::With(const std::vector<std::string>& words) const {
  const std::vector<std::string> precisions = {"fp32", "tf32", "bf16", "fp16"};
  const std::vector<std::string> engines = {"auto", "cudnn", "caffe"};
  Configuration changed = *this;
  std::optional<Precision> named;
  for (const std::string& word : words) {
    if (word == "gpu") {
      changed.device = Device::kGpu;
    } else if (word == "cpu") {
      changed.device = Device::kCpu;
      changed.precision = Precision::kFp32;
    } else if (word == "reference") {
      changed.reference = true;
      changed.precision = Precision::kFp32;
    } else if (std::ranges::count(precisions, word) > 0) {
      named = ParsePrecision(word);
    } else if (std::ranges::count(engines, word) > 0) {
      changed.engine = ParseEngine(word);
    } else {
      throw Error("\"", word,
                  "\" is not cpu, gpu, reference, a precision (fp32, tf32, bf16, fp16) "
                  "or an engine (auto, cudnn, caffe)");
    }
  }
  changed.precision = named.value_or(changed.precision);
  if (changed.reference && changed.precision != Precision::kFp32)
    throw Error("the reference kernels have no ", PrecisionName(changed.precision));
  return changed;
}

Configuration Configuration::Baseline() const {
  return {.reference = device == Device::kCpu && precision == Precision::kFp32};
}

std::string Configuration::Name() const {
  const bool gpu = device == Device::kGpu;
  return Text(
      gpu ? "GPU, " : "CPU, ", PrecisionName(precision),
      reference ? ", reference kernels" : (gpu ? Text(", engine ", EngineName(engine)) : ""));
}

}  // namespace caffe::core
