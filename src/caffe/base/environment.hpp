#pragma once

#include <cstdlib>
#include <filesystem>
#include <string>

#include "caffe/error.hpp"

namespace caffe::core {

/// Empty if the variable is not set.
inline std::string GetEnv(const char* variable) {
  const char* value = std::getenv(variable);
  return value != nullptr ? value : "";
}

/// $CAFFE_CACHE_DIR, or else $XDG_CACHE_HOME/doppio or ~/.cache/doppio. Empty if none is set.
inline std::filesystem::path CacheFolder() {
  for (const auto& [variable, below] : {std::pair{"CAFFE_CACHE_DIR", ""},
                                        {"XDG_CACHE_HOME", "doppio"},
                                        {"HOME", ".cache/doppio"}}) {
    if (const std::filesystem::path folder = GetEnv(variable); !folder.empty())
      return folder / below;
  }
  return {};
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
