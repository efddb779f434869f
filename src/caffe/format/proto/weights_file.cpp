#include "caffe/format/proto/weights_file.hpp"

#include <algorithm>
#include <cmath>

#include "caffe/base/limits.hpp"
#include "caffe/format/proto/wire_format.hpp"

namespace caffe::core {
namespace {

/// The inserted Split layers are stored too.
constexpr int kMostStoredLayers = 2 * kMostLayers;

/// The numbers of the fields that matter in one version of a layer.
struct LayerFields {
  int name, blobs;
};

constexpr LayerFields kCurrentFields{LayerParameter::kNameFieldNumber,
                                     LayerParameter::kBlobsFieldNumber};
constexpr LayerFields kV1Fields{V1LayerParameter::kNameFieldNumber,
                                V1LayerParameter::kBlobsFieldNumber};
constexpr LayerFields kV0Fields{V0LayerParameter::kNameFieldNumber,
                                V0LayerParameter::kBlobsFieldNumber};

/// Returns false if the layer is malformed.
bool ReadNameAndBlobs(std::string_view bytes, const LayerFields& fields, LayerParameter* layer) {
  bool sound = true;
  const auto read = [&](int number, std::string_view value) {
    if (number == fields.name) {
      layer->set_name(std::string(value));
    } else if (number == fields.blobs) {
      sound &= layer->add_blobs()->ParseFromArray(value.data(), static_cast<int>(value.size()));
    } else if (&fields == &kV1Fields && number == V1LayerParameter::kLayerFieldNumber) {
      sound &= ReadNameAndBlobs(value, kV0Fields, layer);
    }
  };
  return ForEachDelimitedField(bytes, read) == WireStatus::kWhole && sound;
}

}  // namespace

NetParameter ReadBinaryWeights(const std::string& file) {
  return ParseBinaryWeights(ReadBinaryMessage(file, ".caffemodel"), file);
}

NetParameter ParseBinaryWeights(std::string_view bytes, const std::string& file) {
  RejectWrongFileType(bytes, file);
  // Field 1 is a name in a net, but a number in a solver state or a blob.
  constexpr char kNumberInFieldOne = 1 << 3;
  if (bytes.front() == kNumberInFieldOne) {
    throw FileError(file, " is not a .caffemodel; is it a solver state or a mean file?");
  }
  NetParameter weights;
  const auto read_layer = [&](int number, std::string_view value) {
    const bool current = number == NetParameter::kLayerFieldNumber;
    if (!current && number != NetParameter::kLayersFieldNumber) return;
    if (weights.layer_size() == kMostStoredLayers) {
      throw FileError(file, " exceeds the limit of ", kMostStoredLayers, " stored layers");
    }
    if (!ReadNameAndBlobs(value, current ? kCurrentFields : kV1Fields, weights.add_layer())) {
      FailToParse(bytes, file, ".caffemodel");
    }
  };
  if (ForEachDelimitedField(bytes, read_layer) != WireStatus::kWhole) {
    FailToParse(bytes, file, ".caffemodel");
  }
  if (weights.layer_size() == 0)
    throw FileError(file, " holds no layers: it is truncated, or not a .caffemodel");
  return weights;
}

Shape StoredShape(const BlobProto& blob) {
  if (blob.has_num() || blob.has_channels() || blob.has_height() || blob.has_width()) {
    return {blob.num(), blob.channels(), blob.height(), blob.width()};
  }
  return Shape(std::vector<int64_t>(blob.shape().dim().begin(), blob.shape().dim().end()));
}

bool AllFinite(const LayerParameter& weights) {
  const auto finite = [](auto value) { return std::isfinite(value); };
  return std::ranges::all_of(weights.blobs(), [&](const BlobProto& blob) {
    return std::ranges::all_of(blob.data(), finite) &&
           std::ranges::all_of(blob.double_data(), finite);
  });
}

}  // namespace caffe::core
