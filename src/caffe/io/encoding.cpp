#include "caffe/io/encoding.hpp"

#include <climits>
#include <numeric>

#include "caffe/io/hdf5_file.hpp"
#include "caffe/io/weights_file.hpp"

namespace caffe::core {

std::string EncodeMessage(const google::protobuf::Message& message, const std::string& file) {
  if (const size_t size = message.ByteSizeLong(); size > INT_MAX) {
    throw FileError("cannot write ", file, ": ", size, " bytes exceed Protocol Buffers' limit of ",
                    "2 GiB; weights and solver states can be saved as HDF5");
  }
  if (!message.IsInitialized()) {
    throw FileError("cannot write ", file, ": it lacks ", message.InitializationErrorString());
  }
  return message.SerializeAsString();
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
