#pragma once

#include <concepts>
#include <sstream>
#include <stdexcept>
#include <string>
#include <string_view>

namespace caffe {

/// Streams its arguments into one string.
template <typename... Parts>
std::string Text(const Parts&... parts) {
  std::ostringstream text;
  ((text << parts), ...);
  return text.str();
}

/// What the library throws. The message says where, what was found and what is needed.
class Error : public std::runtime_error {
 public:
  template <typename... Parts>
  explicit Error(const std::string& first, const Parts&... rest)
      : std::runtime_error(Text(first, rest...)) {}
  /// Such as a name that a recent protobuf gives.
  template <std::same_as<std::string_view> View, typename... Parts>
  explicit Error(View first, const Parts&... rest) : Error(std::string(first), rest...) {}
};

/// An error in one layer of a net. A layer throws a plain Error; its net adds the place.
class NetError : public Error {
 public:
  using Error::Error;
};

/// A file or database is missing, damaged or cannot be written.
class FileError : public Error {
 public:
  using Error::Error;
};

/// The GPU is missing, out of memory, or one of its libraries failed.
class DeviceError : public Error {
 public:
  using Error::Error;
};

/// The ranks of a job cannot meet, or do not agree on what to train.
class RankError : public Error {
 public:
  using Error::Error;
};

}  // namespace caffe
