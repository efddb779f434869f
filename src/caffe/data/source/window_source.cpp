#include <algorithm>

#include "caffe/data/augment/transform.hpp"
#include "caffe/data/augment/window_warp.hpp"
#include "caffe/data/pipeline/setup.hpp"
#include "caffe/data/source/source.hpp"

namespace caffe::core {
namespace {

WarpOptions WarpOptionsOf(const LayerParameter& layer) {
  const WindowDataParameter& param = layer.window_data_param();
  const int size =
      PositiveSize("crop_size in transform_param", layer.transform_param().crop_size());
  if (int64_t{2} * param.context_pad() >= size) {
    throw Error("context_pad is ", param.context_pad(),
                "; it must be less than half of crop_size, ", size);
  }
  if (param.crop_mode() != "warp" && param.crop_mode() != "square") {
    throw Error("crop_mode is \"", param.crop_mode(), R"("; use "warp" or "square")");
  }
  return {size, static_cast<int>(param.context_pad()), param.crop_mode() == "square"};
}

template <typename Real>
class WindowSource final : public Source {
 public:
  WindowSource(const LayerParameter& layer, const Transform& transform)
      : param_(layer.window_data_param()),
        mirror_(layer.transform_param().mirror()),
        warp_(WarpOptionsOf(layer)),
        batch_size_(PositiveSize("batch_size", param_.batch_size())) {
    if (param_.source().empty()) throw Error("window_data_param has no source; name a window file");
    file_ = ReadWindowFile(param_.source());
    SortWindows();
    if (param_.cache_images()) {
      for (const WindowImage& image : file_.images) cache_.push_back(BytesOf(image));
    }
    if (1.0 * batch_size_ * file_.channels * warp_.size * warp_.size > INT_MAX) {
      throw Error("a batch of ", batch_size_, " images of ", shape(), " is too large");
    }
    const std::vector<double> mean = transform.CentralMean(shape());
    mean_.assign(mean.begin(), mean.end());
  }

  int64_t CountUpTo(int64_t limit) override { return limit; }

  Payload Read(Record& record) const override {
    Window window = WindowOf(record);
    const WindowImage& listed = file_.images[window.image];
    const std::string file = cache_.empty() ? BytesOf(listed) : "";
    DecodeNotes notes;
    const cv::Mat image =
        DecodeImage(cache_.empty() ? file : cache_[window.image], channels(), &notes);
    WarnOfDamage(listed.path, notes.warning);
    if (notes.orientation.DeclaresStoredSize(listed.width, listed.height, image.cols, image.rows)) {
      int64_t edges[4] = {window.x1, window.y1, window.x2, window.y2};
      notes.orientation.TurnBox<int64_t>(edges, image.cols - 1, image.rows - 1);
      const auto edge = [&](int i) {
        return static_cast<int>(std::min<int64_t>(edges[i], INT_MAX));
      };
      std::tie(window.x1, window.y1, window.x2, window.y2) =
          std::tuple(edge(0), edge(1), edge(2), edge(3));
    }
    const bool mirror = mirror_ && (BitsOf(record).word[1] & 1) != 0;
    return {.pixels = Normalise(WarpWindow(image, window, warp_, mirror)),
            .label = IsForeground(record) ? window.label : 0};
  }

  Channels channels() const override { return ColorOrGray(file_.channels == 3); }
  const char* cache_setting() const override { return "cache_images"; }

  std::string Describe(const Record& record) const override {
    const Window& window = WindowOf(record);
    return Text(param_.source(), ':', window.line, " (", file_.images[window.image].path, ')');
  }

 private:
  ImageShape shape() const { return {file_.channels, warp_.size, warp_.size}; }
  static RandomBits BitsOf(const Record& record) { return Philox(record.seed, 0, record.entry); }
  bool IsForeground(const Record& record) const {
    return record.slot >= batch_size_ - foreground_per_batch_;
  }
  const Window& WindowOf(const Record& record) const {
    const std::vector<const Window*>& windows = IsForeground(record) ? foreground_ : background_;
    return *windows[RandomBelow(BitsOf(record).word[0], windows.size())];
  }

  void SortWindows() {
    const float fraction = param_.fg_fraction();
    if (std::isnan(fraction) || fraction < 0 || fraction > 1) {
      throw Error("fg_fraction is ", fraction, "; it must be from 0 to 1");
    }
    foreground_per_batch_ = static_cast<int>(static_cast<float>(batch_size_) * fraction);
    for (const Window& window : file_.windows) {
      if (window.overlap >= param_.fg_threshold()) {
        if (window.label <= 0) {
          throw FileError(param_.source(), ":", window.line, ": a foreground window has label ",
                          window.label, "; labels start at 1, because 0 is the background");
        }
        foreground_.push_back(&window);
      } else if (window.overlap < param_.bg_threshold()) {
        background_.push_back(&window);
      }
    }
    if (foreground_per_batch_ > 0 && foreground_.empty()) {
      throw Error("no window of ", param_.source(), " has an overlap of at least fg_threshold, ",
                  param_.fg_threshold(), ", but each batch needs ", foreground_per_batch_);
    }
    if (foreground_per_batch_ < batch_size_ && background_.empty()) {
      throw Error("no window of ", param_.source(), " has an overlap below bg_threshold, ",
                  param_.bg_threshold(), ", but each batch needs ",
                  batch_size_ - foreground_per_batch_);
    }
    LOG_IF(INFO, Caffe::root_solver())
        << param_.source() << " has " << file_.images.size() << " images, with "
        << foreground_.size() << " foreground and " << background_.size() << " background windows";
  }

  std::string BytesOf(const WindowImage& image) const {
    try {
      return ReadImageBytes(param_.root_folder() + image.path);
    } catch (const Error& error) {
      throw FileError(param_.source(), ":", image.line, ": ", error.what());
    }
  }

  /// What the window leaves uncovered is 0, whatever the mean.
  Sample Normalise(const WarpedWindow& warped) const {
    const auto out = std::make_shared<std::vector<Real>>(mean_.size());
    const Strides strides = Strides::Planar(shape());
    const Real scale = param_.scale();
    for (int y = 0; y < warped.pixels.rows; ++y) {
      const uint8_t* value = warped.pixels.ptr(y);
      for (int x = 0; x < warped.pixels.cols; ++x) {
        for (int c = 0; c < file_.channels; ++c) {
          const int at = strides.At(c, warped.top + y, warped.left + x);
          (*out)[at] = (static_cast<Real>(*value++) - mean_[at]) * scale;
        }
      }
    }
    return {shape(), strides, kDTypeOf<Real>, out->data(), out};
  }

  WindowDataParameter param_;
  bool mirror_;
  WarpOptions warp_;
  int batch_size_;
  int foreground_per_batch_ = 0;
  WindowFile file_;
  std::vector<const Window*> foreground_, background_;
  /// The image files, still encoded.
  std::vector<std::string> cache_;
  /// It has the shape of one output.
  std::vector<Real> mean_;
};

}  // namespace

std::unique_ptr<Source> OpenWindows(const LayerParameter& layer, const Transform& transform,
                                    DType dtype) {
  if (dtype == DType::kF64) return std::make_unique<WindowSource<double>>(layer, transform);
  return std::make_unique<WindowSource<float>>(layer, transform);
}

}  // namespace caffe::core
