#include "caffe/io/weights_file.hpp"

#include <algorithm>
#include <climits>
#include <filesystem>
#include <map>

#include "caffe/base/limits.hpp"
#include "caffe/io/hdf5_file.hpp"
#include "caffe/proto/wire_format.hpp"

namespace caffe::core {
namespace {

/// Beyond Protocol Buffers' own limit, since the file is parsed a blob at a time.
constexpr size_t kMostWeightBytes = size_t{1} << 40;
/// The inserted Split layers are stored too.
constexpr int kMostStoredLayers = 2 * kMostLayers;
constexpr int kDeepestGroup = 64;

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

bool IsBlobIndex(std::string_view name) {
  constexpr size_t kMostDigits = 4;
  return !name.empty() && name.size() <= kMostDigits &&
         name.find_first_not_of("0123456789") == std::string_view::npos;
}

/// Whether HDF5 keeps `name` as it is, and none of its groups can be taken for a blob.
bool IsPlainPath(std::string_view name) {
  if (name.find('\0') != name.npos || std::ranges::count(name, '/') > kDeepestGroup) return false;
  for (size_t start = 0; start <= name.size();) {
    const std::string_view part = name.substr(start, name.find('/', start) - start);
    if (part.empty() || part == "." || (start > 0 && IsBlobIndex(part))) return false;
    start += part.size() + 1;
  }
  return true;
}

std::string EscapedGroupName(const std::string& name) {
  if (name.empty()) return "%00";
  if (name == ".") return "%2E";
  std::string escaped;
  for (const char c : name) escaped += c == '/' ? "%2F" : c == '\0' ? "%00" : std::string(1, c);
  return escaped;
}

/// The datasets of each group under `path`, by the group's path from /data.
using DatasetsByGroup = std::map<std::string, std::vector<std::string>>;

/// Links can give one group any number of paths, so there is a limit on them: `most`.
void ListBlobDatasets(hid_t data, const std::string& path, int depth, size_t most,
                      DatasetsByGroup& found) {
  if (depth > kDeepestGroup || found.size() > most) {
    FailInHdf5(data, path, "is nested too deeply; do its groups form a cycle?");
  }
  const Hdf5Id group = OpenHdf5Group(data, path);
  std::vector<std::string>& datasets = found[path];
  for (const std::string& member : Hdf5Members(group)) {
    if (H5Iget_type(OpenHdf5Member(group, member)) == H5I_GROUP) {
      ListBlobDatasets(data, Text(path, '/', member), depth + 1, most, found);
    } else if (IsBlobIndex(member)) {
      datasets.push_back(member);
    }
  }
}

/// Reads the values only if they fit into `room`, which they then take from.
void ReadHdf5Blob(hid_t group, const std::string& name, int64_t& room, BlobProto* blob) {
  const std::vector<int64_t> shape = Hdf5Shape(group, name);
  blob->mutable_shape()->mutable_dim()->Add(shape.begin(), shape.end());
  double count = 1;
  for (const int64_t size : shape) count *= static_cast<double>(static_cast<uint64_t>(size));
  if (!(count <= static_cast<double>(std::min<int64_t>(room, INT_MAX)))) return;
  room -= static_cast<int>(count);
  const auto read = [&](auto* values) {
    values->Resize(static_cast<int>(count), 0);
    ReadHdf5Values(group, name, values->mutable_data(), values->size());
  };
  const size_t width = H5Tget_size(Hdf5Id(H5Dget_type(OpenHdf5Dataset(group, name))));
  width > sizeof(float) ? read(blob->mutable_double_data()) : read(blob->mutable_data());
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

std::vector<std::string> Hdf5GroupNames(const std::vector<std::string>& layers) {
  std::vector<std::string> groups;
  std::map<std::string, int> uses;
  for (const std::string& layer : layers) {
    std::string group = IsPlainPath(layer) ? layer : EscapedGroupName(layer);
    for (int& count = uses[group]; count++ > 0;) {
      const std::string numbered = Text(group, '#', count);
      if (uses[numbered]++ > 0) continue;
      group = numbered;
      break;
    }
    groups.push_back(std::move(group));
  }
  return groups;
}

NetParameter ReadHdf5Weights(const std::string& file, const std::vector<std::string>& layers,
                             int64_t values) {
  const Hdf5Scope scope;
  const Hdf5Id root = OpenHdf5File(file);
  const Hdf5Id data = OpenHdf5Group(root, "data");
  DatasetsByGroup groups;
  constexpr size_t kLeastGroupBytes = 32;
  const size_t most_groups = std::filesystem::file_size(file) / kLeastGroupBytes;
  for (const std::string& member : Hdf5Members(data))
    ListBlobDatasets(data, member, 0, most_groups, groups);

  NetParameter weights;
  const auto add_layer = [&](const std::string& name, const auto& stored, int64_t& room) {
    LayerParameter& layer = *weights.add_layer();
    layer.set_name(name);
    const Hdf5Id group = OpenHdf5Group(data, stored.first);
    for (const std::string& dataset : stored.second) {
      const int index = std::stoi(dataset);
      while (layer.blobs_size() <= index) layer.add_blobs();
      ReadHdf5Blob(group, dataset, room, layer.mutable_blobs(index));
    }
  };
  const std::vector<std::string> wanted = Hdf5GroupNames(layers);
  for (size_t i = 0; i < layers.size(); ++i) {
    auto stored = groups.find(wanted[i]);
    if (stored == groups.end()) stored = groups.find(layers[i]);
    if (stored == groups.end()) continue;
    // An empty group may be there only to hold those of other layers.
    if (!stored->second.empty()) add_layer(layers[i], *stored, values);
    groups.erase(stored);
  }
  int64_t no_room = 0;
  for (const auto& stored : groups) {
    if (!stored.second.empty()) add_layer(stored.first, stored, no_room);
  }
  return weights;
}

}  // namespace caffe::core
