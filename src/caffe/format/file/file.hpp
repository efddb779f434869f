// Whole files as bytes. Every failure is a FileError that names the file and the system's reason.
#pragma once

#include <functional>
#include <limits>
#include <string>
#include <string_view>

namespace caffe::core {

/// The system would take the part of `path` before a zero byte for all of it.
void RejectZeroByte(const std::string& path);

/// Reads up to `limit` bytes. Pipes work too.
std::string ReadFile(const std::string& path, size_t limit = std::numeric_limits<size_t>::max());
/// Reads all of a file that may have at most `most` bytes. Of a large one, `inspect` sees the start
/// first, and throws if that shows the rest to be not worth reading.
std::string ReadInput(const std::string& path, size_t most,
                      const std::function<void(std::string_view start)>& inspect);

/// Writes a temporary file beside `path`, waits until it is on disk, and renames it: `path` holds
/// its old content or all of the new. A symbolic link is followed; a device or pipe is written to.
void WriteFile(const std::string& path, std::string_view bytes);

/// A name in the folder of `path` that no other thread or process uses: ".NAME.PID-N.tmp".
std::string TemporaryBeside(const std::string& path);
/// Waits until the entries of the folder that holds `path` are on disk.
void SyncFolderOf(const std::string& path);

/// Recognises what users often have in place of a file, such as a failed download. Returns a phrase
/// that completes "the file ...", such as "is empty" or "is an HTML page ...", or else nothing.
std::string DescribeWrongFileType(std::string_view bytes);

/// To follow the message that `path` does not exist: `; did you mean "data/train.txt"?`, or
/// nothing.
std::string HintForMissing(const std::string& path);

/// For BVLC Caffe's readers that return a bool: logs a FileError that `read` throws, and says
/// false.
bool ReadsOrLogs(const std::function<void()>& read);

/// The system's words for an errno value.
std::string SystemReason(int code);

}  // namespace caffe::core
