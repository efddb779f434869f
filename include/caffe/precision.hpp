#pragma once

#include <string_view>

namespace caffe {

/// The arithmetic of convolutions and inner products, and the type of their activations.
/// Weights, BatchNorm statistics, labels and losses are fp32 in every mode.
enum class Precision { kFp32, kTf32, kBf16, kFp16 };

/// "fp32", "tf32", "bf16" or "fp16".
std::string_view PrecisionName(Precision precision);

/// The inverse of PrecisionName. Throws Error on any other word.
Precision ParsePrecision(std::string_view name);

}  // namespace caffe
