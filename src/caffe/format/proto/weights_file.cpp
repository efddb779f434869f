#include "caffe/format/proto/weights_file.hpp"

#include <climits>

#include "caffe/base/limits.hpp"
#include "caffe/format/proto/wire_format.hpp"

namespace caffe::core {
namespace {

/// Beyond Protocol Buffers' own limit, since the file is parsed a blob at a time.
constexpr size_t kMostWeightBytes = size_t{1} << 40;
/// The inserted Split layers are stored too.
constexpr int kMostStoredLayers = 2 * kMostLayers;

/// The numbers of the fields that matter in one version of a layer.
struct LayerFields {
  uint64_t name;
  uint64_t blobs;
};

constexpr LayerFields kCurrentFields{LayerParameter::kNameFieldNumber,
                                     LayerParameter::kBlobsFieldNumber};
constexpr LayerFields kV1Fields{V1LayerParameter::kNameFieldNumber,
                                V1LayerParameter::kBlobsFieldNumber};
constexpr LayerFields kV0Fields{V0LayerParameter::kNameFieldNumber,
                                V0LayerParameter::kBlobsFieldNumber};

void ReadNameAndBlobs(std::string_view bytes, const LayerFields& fields, LayerParameter* layer) {
  WireReader reader(bytes);
  while (const auto field = reader.Next()) {
    if (!field->bytes) continue;
    const std::string_view body = *field->bytes;
    if (field->number == fields.name) {
      layer->set_name(std::string(body));
    } else if (field->number == fields.blobs) {
      if (body.size() > INT_MAX ||
          !layer->add_blobs()->ParseFromArray(body.data(), static_cast<int>(body.size()))) {
        throw Error("has a damaged blob");
      }
    } else if (&fields == &kV1Fields && field->number == V1LayerParameter::kLayerFieldNumber) {
      ReadNameAndBlobs(body, kV0Fields, layer);
    }
  }
}

}  // namespace

NetParameter ReadBinaryWeights(const std::string& file) {
  return ParseBinaryWeights(ReadBinaryMessage(file, ".caffemodel", kMostWeightBytes), file);
}

NetParameter ParseBinaryWeights(std::string_view bytes, const std::string& file) {
  RejectImpostor(bytes, file);
  // Where a net has its name, these start with a number.
  constexpr char kNumberInFieldOne = 1 << 3;
  if (bytes.front() == kNumberInFieldOne) {
    throw FileError(file, " is not a .caffemodel; is it a solver state or a mean file?");
  }
  NetParameter weights;
  try {
    WireReader reader(bytes);
    while (const auto field = reader.Next()) {
      if (weights.layer_size() > kMostStoredLayers) break;
      if (field->bytes && field->number == NetParameter::kLayerFieldNumber) {
        ReadNameAndBlobs(*field->bytes, kCurrentFields, weights.add_layer());
      } else if (field->bytes && field->number == NetParameter::kLayersFieldNumber) {
        ReadNameAndBlobs(*field->bytes, kV1Fields, weights.add_layer());
      }
    }
  } catch (const Error&) {
    FailToParse(bytes, file, ".caffemodel");
  }
  if (weights.layer_size() > kMostStoredLayers) {
    throw FileError(file, " exceeds the limit of ", kMostStoredLayers, " stored layers");
  }
  if (weights.layer_size() == 0)
    throw FileError(file, " holds no layers: it is truncated, or not a .caffemodel");
  return weights;
}

}  // namespace caffe::core
