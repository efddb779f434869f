// MNIST's file format, which Fashion-MNIST and others use too.
#pragma once

#include <string>
#include <string_view>

namespace caffe {

/// Gray images of one size, each with a label.
struct IdxDataset {
  int count = 0;
  int height = 0;
  int width = 0;
  std::string pixels;
  std::string labels;

  std::string_view image(int i) const {
    const size_t size = static_cast<size_t>(height) * width;
    return std::string_view(pixels).substr(i * size, size);
  }
  int label(int i) const { return static_cast<unsigned char>(labels[i]); }
};

/// Either file may be compressed with gzip. Throws FileError.
IdxDataset ReadIdxDataset(const std::string& images, const std::string& labels);

}  // namespace caffe
