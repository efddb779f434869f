// The rules that keep users' files from being overwritten by mistake, or by a stranger's net.
#pragma once

#include <functional>
#include <string>

namespace caffe::core {

/// Throws FileError if writing `path` would destroy a file of another kind. `kind` completes "it is
/// not ...". `has_kind` is asked only about a regular file with content, and says no by throwing
/// Error too.
void RequireReplaceable(const std::string& path, const std::string& kind,
                        const std::function<bool()>& has_kind);

/// While this is on, no layer of the process writes a file, and no database's lock file is touched.
/// Programs that only inspect a net turn it on before they build one.
void SetNetsReadOnly(bool read_only);
bool NetsAreReadOnly();

}  // namespace caffe::core
