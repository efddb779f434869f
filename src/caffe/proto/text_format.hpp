#pragma once

#include <google/protobuf/text_format.h>

#include <string>
#include <string_view>

namespace caffe::core {

/// Parses the result of DecodeText. Throws FileError: "NAME:LINE:COLUMN: the cause".
void ParseTextMessage(std::string_view text, const std::string& name,
                      google::protobuf::Message* message,
                      google::protobuf::TextFormat::ParseInfoTree* places = nullptr);

}  // namespace caffe::core
