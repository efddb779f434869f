// Writing files so that a kill, a power cut or a full disk leaves them whole. Every failure is a
// FileError that names the file and the system's reason.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "caffe/base/open_file.hpp"

namespace caffe::core {

/// The two steps of WriteFile, for files that are to appear together or not at all.
class StagedFile {
 public:
  /// Puts the bytes on disk under a temporary name. A device or pipe gets them at once.
  StagedFile(std::string path, std::string_view bytes);
  StagedFile(const StagedFile&) = delete;
  StagedFile& operator=(const StagedFile&) = delete;
  /// Removes what has not been published.
  ~StagedFile();

  /// Gives the file its name.
  void Publish();

 private:
  std::string path_, target_, temporary_;
  /// The temporary file is locked, so that RemoveAbandonedFiles leaves it alone.
  std::optional<OpenFile> file_;
};

/// Removes the temporaries that killed processes have left of a file or folder. `ending` is a
/// shell's pattern for what follows `path` in its name.
void RemoveAbandonedFiles(const std::string& path, const std::string& ending = "");

/// Opens or creates a file that RemoveAbandonedFiles could take, and locks it against that. Where
/// there are no locks, nothing is removed either.
void OpenLocked(const std::string& path, int flags, std::optional<OpenFile>& file);

/// Unlike std::filesystem::canonical, it also follows a link to a file that does not exist yet.
std::string FollowLinks(const std::string& path);

/// Throws the FileError for an errno value.
[[noreturn]] void FailToWrite(const std::string& path, int code);

}  // namespace caffe::core
