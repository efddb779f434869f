#include "caffe/data/augment/random_resize.hpp"

#include <array>
#include <cmath>

#include "caffe/error.hpp"

namespace caffe::core {
namespace {

struct ResizeRange {
  const char* name;
  double lower, upper;
  double least, most;

  bool given() const { return lower != 0 || upper != 0; }
  double Draw(uint32_t word) const {
    return given() ? std::lerp(lower, upper, double{UnitFloat(word)}) : 1;
  }
};

/// The ranges of the shorter side, the ratio of the sides, and the stretch of the height and of the
/// width.
std::array<ResizeRange, 4> ResizeRangesOf(const TransformationParameter& p) {
  return {{{"img_rand_resize", 1.0 * p.img_rand_resize_lower(), 1.0 * p.img_rand_resize_upper(), 1,
            1 << 20},
           {"rand_resize_ratio", p.rand_resize_ratio_lower(), p.rand_resize_ratio_upper(), 1, 100},
           {"vertical_stretch", p.vertical_stretch_lower(), p.vertical_stretch_upper(), 0.01, 100},
           {"horizontal_stretch", p.horizontal_stretch_lower(), p.horizontal_stretch_upper(), 0.01,
            100}}};
}

}  // namespace

bool ResizesRandomly(const TransformationParameter& param) {
  return std::ranges::any_of(ResizeRangesOf(param), &ResizeRange::given);
}

void CheckRandomResize(const TransformationParameter& param) {
  for (const ResizeRange& range : ResizeRangesOf(param)) {
    if (!range.given()) continue;
    if (!(range.least <= range.lower && range.lower <= range.upper && range.upper <= range.most)) {
      throw Error(range.name, "_lower is ", range.lower, " and ", range.name, "_upper ",
                  range.upper, "; they must be in that order, from ", range.least, " to ",
                  range.most);
    }
    if (param.crop_size() == 0) throw Error(range.name, "_lower needs a crop_size");
    if (param.resize_shorter() > 0 || param.resize_height() > 0 ||
        param.has_random_resized_crop() || param.pad() > 0) {
      throw Error(
          range.name,
          "_lower cannot be used with resize_shorter, resize_height, random_resized_crop or pad");
    }
  }
}

std::pair<int64_t, int64_t> DrawSize(const TransformationParameter& param, int height, int width,
                                     const Draw& draw) {
  const auto [side, ratio, vertical, horizontal] = ResizeRangesOf(param);
  const RandomBits bits = draw.Bits(kResizeKey);
  const int shorter = std::min(height, width);
  const double new_shorter =
      side.given() ? side.lower + RandomBelow(bits.word[0],
                                              static_cast<uint32_t>(side.upper - side.lower) + 1)
                   : shorter;
  double rows = new_shorter * height / shorter, columns = new_shorter * width / shorter;
  if (ratio.upper > 1) {
    const bool wide = width != height ? width > height : (bits.word[1] & 1) != 0;
    (wide ? columns : rows) = new_shorter * ratio.Draw(bits.word[1]);
  }
  const auto settle = [&](double wanted, int64_t original) {
    const auto size = std::max<int64_t>(std::llround(wanted), param.crop_size());
    return param.allow_upscale() ? size : std::min(size, original);
  };
  return {settle(rows * vertical.Draw(bits.word[2]), height),
          settle(columns * horizontal.Draw(bits.word[3]), width)};
}

}  // namespace caffe::core
