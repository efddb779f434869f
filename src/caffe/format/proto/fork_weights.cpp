#include "caffe/format/proto/fork_weights.hpp"

#include <bit>
#include <cmath>
#include <cstring>

#include "caffe/error.hpp"
#include "caffe/format/proto/weights_file.hpp"

namespace caffe::core {
namespace {

static_assert(std::endian::native == std::endian::little, "raw values are copied as they are");

float WidenHalf(uint16_t half) {
  const int exponent = half >> 10 & 0x1F, fraction = half & 0x3FF;
  float size =
      std::ldexp(static_cast<float>(exponent > 0 ? 0x400 + fraction : 2 * fraction), exponent - 25);
  if (exponent == 0x1F) size = fraction == 0 ? INFINITY : NAN;
  return half >> 15 != 0 ? -size : size;
}

template <typename Stored, typename Values, typename Widen = std::identity>
void DecodeRaw(const char* field, const std::string& bytes, Values* values, Widen widen = {}) {
  if (bytes.size() % sizeof(Stored) != 0) {
    throw Error("a blob's ", field, " has ", bytes.size(), " bytes, for values of ",
                sizeof(Stored));
  }
  values->Clear();
  values->Reserve(static_cast<int>(bytes.size() / sizeof(Stored)));
  for (size_t at = 0; at < bytes.size(); at += sizeof(Stored)) {
    Stored value;
    std::memcpy(&value, &bytes[at], sizeof(Stored));
    values->Add(widen(value));
  }
}

void DecodeRawByType(const char* field, const std::string& bytes, bool has_type,
                     NetParameter::Type type, google::protobuf::RepeatedField<float>* floats,
                     google::protobuf::RepeatedField<double>* doubles) {
  if (bytes.empty()) return;
  if (!has_type) throw Error("a blob's ", field, "_type is not FLOAT16, FLOAT or DOUBLE");
  if (type == NetParameter::DOUBLE) return DecodeRaw<double>(field, bytes, doubles);
  if (type == NetParameter::FLOAT) return DecodeRaw<float>(field, bytes, floats);
  DecodeRaw<uint16_t>(field, bytes, floats, WidenHalf);
}

void DecodeInt8(BlobProto& blob) {
  const size_t count = blob.int8_data().size(), scales = blob.int8_scale_size();
  if (scales == 0 || count % scales != 0)
    throw Error("a blob's int8_data has ", count, " values, for ", scales, " scales");
  DecodeRaw<int8_t>("int8_data", blob.int8_data(), blob.mutable_data());
  float* value = blob.mutable_data()->mutable_data();
  for (const float scale : blob.int8_scale()) {
    for (size_t i = 0; i < count / scales; ++i) *value++ *= scale;
  }
  blob.clear_int8_data();
  blob.clear_int8_scale();
}

/// The sizes of a blob's axes, without those of size 1.
std::vector<int64_t> LongAxesOf(const BlobProto& blob) {
  std::vector<int64_t> dims = StoredShape(blob).dims();
  std::erase(dims, 1);
  return dims;
}

/// Gives `blob` that shape, if they differ only in axes of one element.
void FitUnitAxes(BlobProto& blob, const Shape& shape) {
  std::vector<int64_t> dims = shape.dims();
  std::erase(dims, 1);
  const bool is_gap = !blob.has_shape() && !blob.has_num() && blob.data().empty();
  if (is_gap || dims != LongAxesOf(blob)) return;
  blob.clear_num();
  blob.clear_channels();
  blob.clear_height();
  blob.clear_width();
  blob.mutable_shape()->mutable_dim()->Assign(shape.dims().begin(), shape.dims().end());
}

bool IsAllZero(const BlobProto& blob) {
  const auto zero = [](auto value) { return value == 0; };
  return std::ranges::all_of(blob.data(), zero) && std::ranges::all_of(blob.double_data(), zero);
}

/// NVCaffe 0.16 stored a BatchNorm's plain mean and variance, and left their divisor at 0. BVLC
/// Caffe has a divisor of 0 only while the sums are 0 too.
void RestoreBatchNormDivisor(const BlobProto& variance, BlobProto& divisor) {
  if (!IsAllZero(divisor) || IsAllZero(variance)) return;
  std::ranges::fill(*divisor.mutable_data(), 1);
  std::ranges::fill(*divisor.mutable_double_data(), 1);
}

}  // namespace

bool HasRawValues(const BlobProto& blob) {
  return blob.has_raw_data() || blob.has_raw_diff() || blob.has_int8_data();
}

BlobProto WithRawValuesDecoded(BlobProto blob) {
  DecodeRawByType("raw_data", blob.raw_data(), blob.has_raw_data_type(), blob.raw_data_type(),
                  blob.mutable_data(), blob.mutable_double_data());
  DecodeRawByType("raw_diff", blob.raw_diff(), blob.has_raw_diff_type(), blob.raw_diff_type(),
                  blob.mutable_diff(), blob.mutable_double_diff());
  if (blob.has_int8_data()) DecodeInt8(blob);
  blob.clear_raw_data();
  blob.clear_raw_diff();
  return blob;
}

std::optional<LayerParameter> AdaptForkWeights(const LayerParameter& stored,
                                               const std::string& type,
                                               const std::vector<Shape>& shapes) {
  constexpr int kScaledBatchNormBlobs = 5;
  const bool scaled_batch_norm =
      type == "BatchNorm" && stored.blobs_size() == kScaledBatchNormBlobs;
  // Versions of these store a vector of channels as C, or as 1 x C x 1 x 1 and so on.
  const bool any_unit_axes = scaled_batch_norm || type == "BN" || type == "Normalize" ||
                             type == "NdConvolution" || type == "Convolution3D";
  const bool plain_batch_norm = type == "BatchNorm" && stored.blobs_size() == 3;
  if (!any_unit_axes && !plain_batch_norm && std::ranges::none_of(stored.blobs(), HasRawValues)) {
    return std::nullopt;
  }

  LayerParameter layer;
  layer.set_name(stored.name());
  auto& blobs = *layer.mutable_blobs();
  for (const BlobProto& blob : stored.blobs()) *blobs.Add() = WithRawValuesDecoded(blob);
  if (plain_batch_norm) RestoreBatchNormDivisor(blobs[1], blobs[2]);
  // Before its version 0.16, NVCaffe had the scale and the bias first, and the scalar divisor last.
  if (scaled_batch_norm && LongAxesOf(blobs[4]).empty() && !LongAxesOf(blobs[2]).empty()) {
    std::rotate(blobs.pointer_begin(), blobs.pointer_begin() + 2, blobs.pointer_end());
  }
  for (int i = 0; any_unit_axes && i < std::min<int>(blobs.size(), shapes.size()); ++i)
    FitUnitAxes(blobs[i], shapes[i]);
  return layer;
}

}  // namespace caffe::core
