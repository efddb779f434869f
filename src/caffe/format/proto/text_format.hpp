#pragma once

#include <google/protobuf/text_format.h>

#include <string>
#include <string_view>

namespace caffe::core {

/// Parses the result of DecodeText. Throws FileError: "NAME:LINE:COLUMN: the cause".
/// `places` goes by the fields of InWholeSchema.
void ParseTextMessage(std::string_view text, const std::string& name,
                      google::protobuf::Message* message,
                      google::protobuf::TextFormat::ParseInfoTree* places = nullptr);

/// The prototxt of `message`, with the fields of plugins by their names.
std::string PrintTextMessage(const google::protobuf::Message& message);

}  // namespace caffe::core
