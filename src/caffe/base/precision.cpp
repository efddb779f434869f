#include "caffe/precision.hpp"

#include <array>

#include "caffe/error.hpp"

namespace caffe {

static constexpr std::array<std::string_view, 4> kPrecisionNames = {"fp32", "tf32", "bf16", "fp16"};

std::string_view PrecisionName(Precision precision) {
  return kPrecisionNames.at(static_cast<size_t>(precision));
}

Precision ParsePrecision(std::string_view name) {
  for (size_t i = 0; i < kPrecisionNames.size(); ++i) {
    if (kPrecisionNames[i] == name) return static_cast<Precision>(i);
  }
  throw Error("unknown precision \"", name, "\"; use fp32, tf32, bf16 or fp16");
}

}  // namespace caffe
