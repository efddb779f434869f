#include "idx.hpp"

#include <zlib.h>

#include <algorithm>
#include <climits>
#include <memory>
#include <vector>

#include "caffe/error.hpp"
#include "caffe/format/file/file.hpp"

namespace caffe {
namespace {

/// zlib passes a file that is not compressed through.
class Unpacker {
 public:
  explicit Unpacker(const std::string& path)
      : path_(path), file_(gzopen(path.c_str(), "rb"), gzclose) {
    if (!file_) throw FileError("cannot read ", path, ": ", core::SystemReason(errno));
  }

  /// Appends to `bytes` until there are more than `size`, or the file ends.
  void ReadBeyond(double size, std::string& bytes) const {
    std::vector<char> block(size_t{1} << 16);
    while (static_cast<double>(bytes.size()) <= size) {
      const int got = gzread(file_.get(), block.data(), block.size());
      // After each read, since a recent zlib forgets a truncation at the next one.
      int status = Z_OK;
      gzerror(file_.get(), &status);
      if (status == Z_ERRNO)
        throw FileError("cannot read ", path_, ": ", core::SystemReason(errno));
      if (status != Z_OK) throw FileError(path_, " is a truncated or damaged gzip file");
      if (got <= 0) return;
      bytes.append(block.data(), got);
    }
  }

 private:
  const std::string& path_;
  std::unique_ptr<gzFile_s, int (*)(gzFile)> file_;
};

struct IdxArray {
  std::vector<int> shape;
  std::string values;
};

/// The header is two zeros, 8 for unsigned bytes, the number of axes, and each size in four bytes.
IdxArray ReadIdxArray(const std::string& path, int axes, const char* content) {
  const size_t header = 4 + size_t{4} * axes;
  const Unpacker file(path);
  IdxArray array;
  std::string& bytes = array.values;
  file.ReadBeyond(static_cast<double>(header), bytes);
  if (const std::string what = core::DescribeWrongFileType(bytes); !what.empty())
    throw FileError(path, ' ', what);
  if (bytes.size() < 4 || !bytes.starts_with(std::string_view("\0\0\x08", 3))) {
    throw FileError(path, " is not an IDX file of unsigned bytes");
  }
  if (bytes[3] != axes) {
    throw FileError(path, " has ", int{bytes[3]}, " axes, but a file of ", content, " has ", axes,
                    "; the images come first, then the labels");
  }
  if (bytes.size() < header) throw FileError(path, " is truncated inside its header");
  double expected = 1;
  for (size_t at = 4; at < header; at += 4) {
    uint32_t size = 0;
    for (size_t i = at; i < at + 4; ++i) size = size << 8 | static_cast<unsigned char>(bytes[i]);
    if (size == 0) throw FileError(path, " is empty: it holds no ", content);
    if (size > INT_MAX) throw FileError(path, " is damaged: it declares an axis of size ", size);
    array.shape.push_back(static_cast<int>(size));
    expected *= size;
  }
  bytes.erase(0, header);
  file.ReadBeyond(expected, bytes);
  if (static_cast<double>(bytes.size()) < expected) {
    throw FileError(path, " is truncated: it declares ", array.shape[0], ' ', content,
                    ", but holds only ", bytes.size(), " bytes of them");
  }
  return array;
}

}  // namespace

IdxDataset ReadIdxDataset(const std::string& images, const std::string& labels) {
  IdxArray pixels = ReadIdxArray(images, 3, "images");
  IdxArray classes = ReadIdxArray(labels, 1, "labels");
  if (pixels.shape[0] != classes.shape[0]) {
    throw FileError(images, " holds ", pixels.shape[0], " images, but ", labels, " holds ",
                    classes.shape[0], " labels");
  }
  return {pixels.shape[0], pixels.shape[1], pixels.shape[2], std::move(pixels.values),
          std::move(classes.values)};
}

}  // namespace caffe
