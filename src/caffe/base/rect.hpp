// Places in an image, for the code that must build without OpenCV.
#pragma once

namespace caffe::core {

struct Point {
  int x = 0, y = 0;
};

struct Rect {
  int x = 0, y = 0, width = 0, height = 0;

  /// One past the last column and row.
  int right() const { return x + width; }
  int bottom() const { return y + height; }
  int area() const { return width * height; }
};

}  // namespace caffe::core
