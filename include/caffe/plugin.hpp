// Loading layers and solvers from shared libraries. docs/reference/plugins.md describes it.
#pragma once

#include <string>
#include <vector>

#include "caffe/error.hpp"

namespace caffe {

/// Runs the plugin in the file `path`, which registers its types and fields. Loading it again does
/// nothing. Call this before other threads read or make nets.
///
/// Throws FileError, before any of the file's code has run, if it is missing, is no plugin, or was
/// built for another version or configuration of this library. Throws Error if one of its names is
/// taken; none of them is then registered.
void LoadPlugin(const std::string& path);

/// The absolute paths of those that LoadPlugin has loaded, in order.
std::vector<std::string> LoadedPlugins();

}  // namespace caffe
