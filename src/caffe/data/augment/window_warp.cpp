#include "caffe/data/augment/window_warp.hpp"

#include <algorithm>
#include <cmath>
#include <opencv2/core.hpp>
#include <opencv2/imgproc.hpp>

#include "caffe/error.hpp"

namespace caffe::core {
namespace {

/// Along one axis, the pixels that are read and the part of the output that they fill.
struct AxisWarp {
  cv::Range source, target;
};

/// Grows `extent` pixels from `first` on to `side` about their centre, and then by the context.
/// The roundings are those that R-CNN models were trained with.
AxisWarp GrowAxis(int first, float extent, float side, int length, const WarpOptions& options,
                  bool flipped) {
  const auto size = static_cast<float>(options.size);
  const float centre = static_cast<float>(first) + extent / 2;
  const float reach = side / 2 * (size / static_cast<float>(options.size - 2 * options.context));
  const int64_t begin = std::llround(centre - reach);
  const int64_t end = std::llround(centre + reach) + 1;
  const cv::Range source(static_cast<int>(std::clamp<int64_t>(begin, 0, length)),
                         static_cast<int>(std::clamp<int64_t>(end, 0, length)));
  if (source.empty()) return {source, source};
  const auto scaled = [zoom = size / static_cast<float>(end - begin)](int64_t pixels) {
    return static_cast<int>(std::lround(static_cast<float>(pixels) * zoom));
  };
  const int margin = scaled(flipped ? end - source.end : source.start - begin);
  return {source, {margin, std::min(margin + scaled(source.size()), options.size)}};
}

}  // namespace

WarpedWindow WarpWindow(const cv::Mat& image, const Window& window, const WarpOptions& options,
                        bool mirror) {
  const auto misfit = [&](const char* fault) {
    return Error("the window from (", window.x1, ", ", window.y1, ") to (", window.x2, ", ",
                 window.y2, ") ", fault, " the image, which is ", image.cols, " wide and ",
                 image.rows, " high");
  };
  if (window.x2 < window.x1 || window.y2 < window.y1) throw misfit("holds no pixel of");
  AxisWarp x;
  AxisWarp y;
  if (options.context > 0 || options.square) {
    const auto width = static_cast<float>(int64_t{window.x2} - window.x1 + 1);
    const auto height = static_cast<float>(int64_t{window.y2} - window.y1 + 1);
    const float least_side = options.square ? std::max(width, height) : 0;
    x = GrowAxis(window.x1, width, std::max(width, least_side), image.cols, options, mirror);
    y = GrowAxis(window.y1, height, std::max(height, least_side), image.rows, options, false);
    if (x.target.end <= x.target.start || y.target.end <= y.target.start)
      throw misfit("lies outside");
  } else {
    if (window.x1 < 0 || window.y1 < 0 || window.x2 >= image.cols || window.y2 >= image.rows) {
      throw misfit("reaches outside");
    }
    x = {{window.x1, window.x2 + 1}, {0, options.size}};
    y = {{window.y1, window.y2 + 1}, {0, options.size}};
  }
  WarpedWindow warped{.top = y.target.start, .left = x.target.start};
  cv::resize(image(y.source, x.source), warped.pixels, {x.target.size(), y.target.size()});
  if (mirror) cv::flip(warped.pixels, warped.pixels, 1);
  return warped;
}

}  // namespace caffe::core
