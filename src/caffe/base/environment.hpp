#pragma once

#include <cstdlib>

#include "caffe/error.hpp"

namespace caffe::core {

/// `parse` of the variable's value, or `unset` if it has none. An Error gets the variable's name.
template <typename T, typename Parse>
T FromEnvironment(const char* variable, T unset, Parse parse) {
  const char* text = std::getenv(variable);
  if (text == nullptr || *text == '\0') return unset;
  try {
    return parse(text);
  } catch (const Error& error) {
    throw Error(variable, ": ", error.what());
  }
}

}  // namespace caffe::core
