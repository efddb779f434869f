#pragma once

#include <string>

namespace caffe {

/// `n` in decimal, with zeros in front up to `width` characters.
inline std::string format_int(int n, int width = 0) {
  std::string digits = std::to_string(n);
  const int missing = width - static_cast<int>(digits.size());
  if (missing > 0) digits.insert(n < 0 ? 1 : 0, missing, '0');
  return digits;
}

}  // namespace caffe
