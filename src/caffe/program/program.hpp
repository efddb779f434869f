#pragma once

#include <functional>
#include <string>
#include <vector>

#include "caffe/error.hpp"

namespace caffe {

/// Wrong arguments. RunProgram prints the usage after the message.
class UsageError : public Error {
 public:
  using Error::Error;
};

/// The whole of a tool's main(). Parses the flags, answers --help and --version, logs to stderr and
/// to glog's files, and returns what `body` does. An exception becomes one error line and status 1.
/// --help lists the program's flags, or those that `help_shows` picks by name.
int RunProgram(int argc, char** argv, const char* usage,
               const std::function<int(const std::vector<std::string>& positional)>& body,
               const std::function<bool(const std::string& flag)>& help_shows = {});

/// For program/plugin_flag.hpp: makes RunProgram load these plugins, separated by commas, before
/// `body`.
bool NotePluginFlag(const char* flag, const std::string& paths);

/// Throws UsageError unless there are from `least` to `most` arguments.
void RequireArguments(const std::vector<std::string>& positional, size_t least, size_t most);

}  // namespace caffe
