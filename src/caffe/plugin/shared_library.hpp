#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

namespace caffe::core {

/// The contents of a shared library's file, read without running any of it.
class SharedLibraryFile {
 public:
  /// Throws FileError if it is missing, truncated, or no 64-bit ELF library.
  explicit SharedLibraryFile(const std::string& path);
  SharedLibraryFile(const SharedLibraryFile&) = delete;
  SharedLibraryFile& operator=(const SharedLibraryFile&) = delete;

  /// Empty if there is no such section.
  std::string_view Section(const std::string& name) const;
  /// The libraries that it was linked to, such as "libglog.so.1".
  std::vector<std::string> Needed() const;

 private:
  std::string_view Part(std::string_view whole, size_t offset, size_t size) const;
  std::string NameAt(std::string_view names, size_t offset) const;
  template <typename Record>
  Record RecordAt(std::string_view whole, size_t offset) const;

  std::string path_, bytes_;
  std::map<std::string, std::string_view> sections_;
};

}  // namespace caffe::core
