#pragma once

#include <google/protobuf/message.h>

#include "target.hpp"

namespace caffe::fuzz {

/// Sets, adds to or clears one field at any depth of `message`. Numbers are small or at the edges
/// of their types, and strings are among `words`. Fields that name a file or a module stay as they
/// are.
void EditField(google::protobuf::Message& message, Choices& choices,
               const std::vector<std::string>& words);

}  // namespace caffe::fuzz
