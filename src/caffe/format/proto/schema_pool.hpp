// Checks and links a schema that was put together by a program. The build's tool for merging
// schemas uses it too, before there is a library, so all of it is here.
#pragma once

#include <google/protobuf/descriptor.h>
#include <google/protobuf/descriptor.pb.h>

#include "caffe/error.hpp"

namespace caffe::core {

/// `pool` owns the result. Throws Error with the first fault.
inline const google::protobuf::FileDescriptor& BuildSchema(
    const google::protobuf::FileDescriptorProto& schema, google::protobuf::DescriptorPool& pool) {
  struct : google::protobuf::DescriptorPool::ErrorCollector {
#if GOOGLE_PROTOBUF_VERSION >= 4022000
    void RecordError(absl::string_view, absl::string_view element, const google::protobuf::Message*,
                     ErrorLocation, absl::string_view words) override {
#else
    void AddError(const std::string&, const std::string& element, const google::protobuf::Message*,
                  ErrorLocation, const std::string& words) override {
#endif
      if (first.empty()) first = Text(element, ": ", words);
    }
    std::string first;
  } faults;
  const auto* file = pool.BuildFileCollectingErrors(schema, &faults);
  if (file == nullptr) throw Error(faults.first);
  return *file;
}

}  // namespace caffe::core
