// The layers and fields that other forks of Caffe have, and Doppio refuses or ignores.
#pragma once

#include <google/protobuf/descriptor.h>

#include <string>
#include <string_view>

namespace caffe::core {

// For what is refused, since ignoring it would change results. Each returns "; ..." with the fork
// and what to do, or nothing for a name that it does not know.
std::string AdviceOnForkLayer(std::string_view type);
/// For a value of V1LayerParameter's `type`.
std::string AdviceOnForkV1Type(std::string_view value);
/// `message` is a name such as "SolverParameter".
std::string AdviceOnForkField(std::string_view message, std::string_view field);

/// Whether `word` is one of `words`, which have single spaces between them.
bool IsListedIn(std::string_view words, std::string_view word);

/// Overwrites with spaces the fields that only tune a fork's speed, memory or display, and warns
/// once of each. `text` is a message of type `root` without comments, from the file `name`. What is
/// malformed stays, for the parser to report.
void BlankIgnoredFields(std::string& text, const google::protobuf::Descriptor& root,
                        const std::string& name);

}  // namespace caffe::core
