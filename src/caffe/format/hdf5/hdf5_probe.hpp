// What can be asked about HDF5 without its headers, and in a build without it.
#pragma once

#include <string>

namespace caffe::core {

/// Goes by the file's content, not its name. Throws if the file cannot be opened.
bool IsHdf5File(const std::string& path);
/// Throws FileError unless HDF5 can open the file, which it cannot if that is truncated.
void CheckHdf5File(const std::string& path);
/// Throws an Error that names `purpose`, unless the build has HDF5.
void RequireHdf5(const std::string& purpose);

}  // namespace caffe::core
