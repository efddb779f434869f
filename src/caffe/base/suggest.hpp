#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace caffe::core {

/// The one of `known` that is the likeliest spelling of `word`, or null if none is likely.
const std::string* NearestName(std::string_view word, const std::vector<std::string>& known);
/// `; did you mean "X"?` if one of `known` is a likely spelling of `word`, and otherwise nothing.
std::string Suggestion(std::string_view word, const std::vector<std::string>& known);

}  // namespace caffe::core
