// The file that a WindowData layer reads; docs/reference/data.md gives its format.
#pragma once

#include <string>
#include <vector>

namespace caffe::core {

struct WindowImage {
  std::string path;
  int line = 0;
  /// As the window file declares them.
  int height = 0, width = 0;
};

struct Window {
  /// An index into WindowFile::images.
  size_t image = 0;
  int label = 0;
  float overlap = 0;
  /// The first and last column and row, counted from 0.
  int x1 = 0, y1 = 0, x2 = 0, y2 = 0;
  int line = 0;
};

struct WindowFile {
  /// 1 if all the images are gray, or else 3.
  int channels = 0;
  std::vector<WindowImage> images;
  std::vector<Window> windows;
};

/// Throws FileError, with the line, unless the file is well formed and lists an image.
WindowFile ReadWindowFile(const std::string& path);

}  // namespace caffe::core
