#include "caffe/data/augment/resize_fit.hpp"

#include "caffe/data/pipeline/setup.hpp"

namespace caffe::core {

void CheckResize(const ResizeParameter& param) {
  PositiveSize("height in resize_param", param.height(), kMostPixelsAcross);
  PositiveSize("width in resize_param", param.width(), kMostPixelsAcross);
}

ResizeFit ResizeFit::Of(const ResizeParameter& param, int width, int height) {
  ResizeFit fit = Unchanged(static_cast<int>(param.width()), static_cast<int>(param.height()));
  if (param.resize_mode() == ResizeParameter::WARP) return fit;
  const bool covers = param.resize_mode() == ResizeParameter::FIT_SMALL_SIZE;
  const bool wider = int64_t{width} * param.height() > int64_t{height} * param.width();
  const int image[2] = {width, height};
  const int axis = wider == covers ? 0 : 1;  // The one that follows from the other.
  const int64_t size = int64_t{image[axis]} * fit.scaled[1 - axis] / image[1 - axis];
  if (size > kMostPixelsAcross) {
    throw Error("resize_param makes an image of ", height, 'x', width, " too large");
  }
  fit.scaled[axis] = std::max(static_cast<int>(size), 1);
  if (covers) fit.padded[axis] = fit.scaled[axis];
  fit.before[axis] = (fit.padded[axis] - fit.scaled[axis]) / 2;
  return fit;
}

Box ResizeFit::Shown() const {
  const int edges[4] = {before[0], before[1], before[0] + scaled[0], before[1] + scaled[1]};
  return Box::At(edges).Within(
      {{0, 0, static_cast<float>(padded[0]), static_cast<float>(padded[1])}});
}

Box InOriginalPixels(const ResizeParameter& param, const Box& box, int width, int height) {
  const auto x = static_cast<float>(width);
  const auto y = static_cast<float>(height);
  if (ScalesBoxes(param)) {
    return box
        .Scaled(static_cast<float>(param.width_scale()), static_cast<float>(param.height_scale()))
        .Clipped(x, y);
  }
  const bool padded = param.resize_mode() == ResizeParameter::FIT_LARGE_SIZE_AND_PAD;
  return (padded ? box.Within(ResizeFit::Of(param, width, height).Shown()) : box)
      .Clipped()
      .Scaled(x, y);
}

}  // namespace caffe::core
