#pragma once

#include <google/protobuf/descriptor.h>

#include <string>

namespace caffe::core {

/// Overwrites with spaces the fields that only tune a fork's speed, memory or display, and warns
/// once of each. `text` is a message of type `root` without comments, from the file `name`. What is
/// malformed stays, for the parser to report.
void BlankIgnoredFields(std::string& text, const google::protobuf::Descriptor& root,
                        const std::string& name);

}  // namespace caffe::core
