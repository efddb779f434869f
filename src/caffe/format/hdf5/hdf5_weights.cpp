// Weights in HDF5 files: the parts of weights_file.hpp that need the library.
#include <algorithm>
#include <climits>
#include <filesystem>
#include <map>
#include <numeric>

#include "caffe/format/hdf5/hdf5_file.hpp"
#include "caffe/format/proto/weights_file.hpp"

namespace caffe::core {
namespace {

constexpr int kDeepestGroup = 64;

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

}  // namespace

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

void WriteHdf5Blob(hid_t parent, const std::string& name, const BlobProto& blob, bool diff) {
  const std::vector<int64_t> shape(blob.shape().dim().begin(), blob.shape().dim().end());
  const auto write = [&](const auto& values) {
    if (values.size() != std::reduce(shape.begin(), shape.end(), int64_t{1}, std::multiplies())) {
      FailInHdf5(parent, name, "cannot be written from a blob that has no shape yet");
    }
    WriteHdf5Values(parent, name, shape, values.data());
  };
  if (blob.double_data_size() > 0) return write(diff ? blob.double_diff() : blob.double_data());
  write(diff ? blob.diff() : blob.data());
}

std::string EncodeHdf5Weights(const NetParameter& weights, bool diffs, const std::string& file) {
  std::vector<std::string> names;
  for (const LayerParameter& layer : weights.layer()) {
    if (layer.blobs_size() > 0) names.push_back(layer.name());
  }
  const std::vector<std::string> groups = Hdf5GroupNames(names);
  const auto write_part = [&](hid_t root, bool diff) {
    const Hdf5Id part = CreateHdf5Group(root, diff ? "diff" : "data");
    auto group_name = groups.begin();
    for (const LayerParameter& layer : weights.layer()) {
      if (layer.blobs_size() == 0) {
        // Scripts expect a group for each layer, but BVLC Caffe takes a nested one for a blob.
        const std::string& name = layer.name();
        if (!name.empty() && name != "." && name.find_first_of("/\0", 0, 2) == std::string::npos) {
          CreateHdf5Group(part, name);
        }
        continue;
      }
      const Hdf5Id group = CreateHdf5Group(part, *group_name++);
      for (int i = 0; i < layer.blobs_size(); ++i) {
        WriteHdf5Blob(group, std::to_string(i), layer.blobs(i), diff);
      }
    }
  };
  return BuildHdf5File(file, [&](hid_t root) {
    write_part(root, false);
    if (diffs) write_part(root, true);
  });
}

}  // namespace caffe::core
