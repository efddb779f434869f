// What other forks of Caffe have and Doppio refuses, since ignoring it would change results. Each
// function returns "; ..." with the fork and what to do, or nothing for a name that it does not
// know.
#pragma once

#include <string>
#include <string_view>

namespace caffe::core {

std::string AdviceOnForkLayer(std::string_view type);
/// For a value of V1LayerParameter's `type`.
std::string AdviceOnForkV1Type(std::string_view value);
/// `message` is a name such as "SolverParameter".
std::string AdviceOnForkField(std::string_view message, std::string_view field);

/// Whether `word` is one of `words`, which have single spaces between them.
bool IsListedIn(std::string_view words, std::string_view word);

}  // namespace caffe::core
