#include "caffe/plugin/shared_library.hpp"

#include <elf.h>

#include <cstring>

#include "caffe/error.hpp"
#include "caffe/format/file/file.hpp"

namespace caffe::core {

std::string_view SharedLibraryFile::Part(std::string_view whole, size_t offset, size_t size) const {
  if (offset > whole.size() || size > whole.size() - offset) {
    throw FileError(path_, " is truncated or damaged");
  }
  return whole.substr(offset, size);
}

std::string SharedLibraryFile::NameAt(std::string_view names, size_t offset) const {
  return std::string(Part(names, offset, names.find('\0', offset) - offset));
}

template <typename Record>
Record SharedLibraryFile::RecordAt(std::string_view whole, size_t offset) const {
  Record record;
  std::memcpy(&record, Part(whole, offset, sizeof(Record)).data(), sizeof(Record));
  return record;
}

SharedLibraryFile::SharedLibraryFile(const std::string& path) : path_(path) {
  const std::string start = ReadFile(path, /*limit=*/4096);
  if (!start.starts_with(ELFMAG)) {
    const std::string what = DescribeWrongFileType(start);
    throw FileError(path, ' ', what.empty() ? "is not a shared library" : what);
  }
  const auto header = RecordAt<Elf64_Ehdr>(start, 0);
  if (header.e_ident[EI_CLASS] != ELFCLASS64 || header.e_type != ET_DYN) {
    throw FileError(path, " is not a 64-bit shared library");
  }
  bytes_ = ReadFile(path);
  const auto section = [&](size_t index) {
    return RecordAt<Elf64_Shdr>(bytes_, header.e_shoff + index * sizeof(Elf64_Shdr));
  };
  const auto contents = [&](const Elf64_Shdr& of) {
    return of.sh_type == SHT_NOBITS ? std::string_view() : Part(bytes_, of.sh_offset, of.sh_size);
  };
  for (size_t i = 0; i < header.e_shnum; ++i) {
    const std::string name = NameAt(contents(section(header.e_shstrndx)), section(i).sh_name);
    sections_[name] = contents(section(i));
  }
}

std::string_view SharedLibraryFile::Section(const std::string& name) const {
  const auto found = sections_.find(name);
  return found != sections_.end() ? found->second : std::string_view();
}

std::vector<std::string> SharedLibraryFile::Needed() const {
  std::vector<std::string> names;
  const std::string_view entries = Section(".dynamic");
  for (size_t at = 0; at < entries.size(); at += sizeof(Elf64_Dyn)) {
    const auto entry = RecordAt<Elf64_Dyn>(entries, at);
    if (entry.d_tag == DT_NEEDED) names.push_back(NameAt(Section(".dynstr"), entry.d_un.d_val));
  }
  return names;
}

}  // namespace caffe::core
