#pragma once

#include <utility>

namespace caffe::core {

/// What turns an image's stored pixels upright: a transposition, and then the flips.
struct Orientation {
  bool transposes = false, flips_x = false, flips_y = false;

  /// From the value of the Orientation tag of EXIF and TIFF. Anything but 2 to 8 means upright.
  static Orientation FromTag(int tag) {
    if (tag < 1 || tag > 8) return {};
    const int flips = (tag - 1) % 4;
    return {tag > 4, flips == 1 || flips == 2, flips >= 2};
  }

  bool upright() const { return !transposes && !flips_x && !flips_y; }

  /// Whether a picture that is declared to be this wide and high is the stored one, and not the
  /// upright one. Only a quarter turn of an oblong image shows in its size.
  bool DeclaresStoredSize(double width, double height, int upright_width,
                          int upright_height) const {
    return transposes && (width - height) * (upright_width - upright_height) < 0;
  }

  /// Moves a box's left, top, right and bottom edges from the stored picture to the upright one,
  /// whose coordinates run from 0 to `right` and to `bottom`.
  template <typename T>
  void TurnBox(T* edges, T right, T bottom) const {
    for (const int x : {0, 2}) {
      if (transposes) std::swap(edges[x], edges[x + 1]);
    }
    if (flips_x) edges[0] = right - std::exchange(edges[2], right - edges[0]);
    if (flips_y) edges[1] = bottom - std::exchange(edges[3], bottom - edges[1]);
  }
};

}  // namespace caffe::core
