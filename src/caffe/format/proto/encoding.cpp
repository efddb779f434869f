#include "caffe/format/proto/encoding.hpp"

#include <climits>

#include "caffe/error.hpp"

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

}  // namespace caffe::core
