#pragma once

#include <cstdlib>
#include <string>

#include "caffe/error.hpp"

namespace caffe::core {

/// Empty if the variable is not set.
inline std::string GetEnv(const char* variable) {
  const char* value = std::getenv(variable);
  return value != nullptr ? value : "";
}

/// `parse` of the variable's value, or `unset` if it has none. An Error gets the variable's name.
template <typename T, typename Parse>
T FromEnvironment(const char* variable, T unset, Parse parse) {
  const std::string text = GetEnv(variable);
  if (text.empty()) return unset;
  try {
    return parse(text);
  } catch (const Error& error) {
    throw Error(variable, ": ", error.what());
  }
}

}  // namespace caffe::core
