#include "caffe/layers/window_data_layer.hpp"

#include <algorithm>

#include "caffe/data/augment/transform.hpp"
#include "caffe/data/augment/window_warp.hpp"
#include "caffe/data/pipeline/overwrite.hpp"
#include "caffe/data/pipeline/setup.hpp"
#include "caffe/data/pipeline/worker_pool.hpp"
#include "caffe/data/source/data_key.hpp"
#include "caffe/format/image/image.hpp"

namespace caffe {

static core::WarpOptions WarpOptionsOf(const LayerParameter& layer) {
  const WindowDataParameter& param = layer.window_data_param();
  const int size =
      core::PositiveSize("crop_size in transform_param", layer.transform_param().crop_size());
  if (int64_t{2} * param.context_pad() >= size) {
    throw Error("context_pad is ", param.context_pad(),
                "; it must be less than half of crop_size, ", size);
  }
  if (param.crop_mode() != "warp" && param.crop_mode() != "square") {
    throw Error("crop_mode is \"", param.crop_mode(), R"("; use "warp" or "square")");
  }
  return {size, static_cast<int>(param.context_pad()), param.crop_mode() == "square"};
}

template <typename Dtype>
class WindowDataLayer<Dtype>::Loader {
 public:
  explicit Loader(const LayerParameter& layer)
      : param_(layer.window_data_param()),
        mirror_(layer.transform_param().mirror()),
        warp_(WarpOptionsOf(layer)),
        batch_size_(core::PositiveSize("batch_size", param_.batch_size())),
        next_{.seed = core::DataKey(layer)} {
    if (param_.source().empty()) throw Error("window_data_param has no source; name a window file");
    file_ = core::ReadWindowFile(param_.source());
    SortWindows();
    if (param_.cache_images()) CacheImages();
  }

  vector<int> shape() const { return {batch_size_, file_.channels, warp_.size, warp_.size}; }

  /// How far each batch moves the position.
  int64_t stride() const { return int64_t{batch_size_} * ranks_; }
  DataPosition& next() { return next_; }

  void TakeMean(const core::Transform& transform) {
    const vector<double> mean = transform.CentralMean({file_.channels, warp_.size, warp_.size});
    mean_.assign(mean.begin(), mean.end());
  }

  void Load(Batch<Dtype>& batch, const std::stop_token& stop) {
    batch.data_.Reshape(shape());
    batch.label_.Reshape(vector<int>{batch_size_});
    Dtype* const data = core::Overwrite(batch.data_);
    Dtype* const labels = core::Overwrite(batch.label_);
    const int64_t first = std::exchange(next_.records, next_.records + stride()) + rank_;
    pool_.ForEach(batch_size_, core::WorkerPool::ThreadsPerRank(Caffe::solver_count()), [&](int i) {
      if (stop.stop_requested()) throw ThreadInterrupted();
      const core::RandomBits random = core::Philox(next_.seed, 0, first + int64_t{i} * ranks_);
      const bool foreground = i >= batch_size_ - foreground_per_batch_;
      const vector<const core::Window*>& windows = foreground ? foreground_ : background_;
      const core::Window& window = *windows[core::RandomBelow(random.word[0], windows.size())];
      labels[i] = static_cast<Dtype>(foreground ? window.label : 0);
      Paste(Warp(window, mirror_ && (random.word[1] & 1) != 0), data + i * mean_.size());
    });
  }

 private:
  void SortWindows() {
    const float fraction = param_.fg_fraction();
    if (std::isnan(fraction) || fraction < 0 || fraction > 1) {
      throw Error("fg_fraction is ", fraction, "; it must be from 0 to 1");
    }
    foreground_per_batch_ = static_cast<int>(static_cast<float>(batch_size_) * fraction);
    for (const core::Window& window : file_.windows) {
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

  void CacheImages() {
    for (const core::WindowImage& image : file_.images) {
      try {
        cache_.push_back(core::ReadImageBytes(param_.root_folder() + image.path));
      } catch (const Error& error) {
        throw FileError(param_.source(), ":", image.line, ": ", error.what());
      }
    }
  }

  core::WarpedWindow Warp(const core::Window& window, bool mirror) const {
    const string& path = file_.images[window.image].path;
    const core::Channels channels = core::ColorOrGray(file_.channels == 3);
    try {
      const cv::Mat image = cache_.empty() ? core::ReadImage(param_.root_folder() + path, channels)
                                           : core::DecodeImage(cache_[window.image], channels);
      return core::WarpWindow(image, window, warp_, mirror);
    } catch (const std::exception& error) {
      throw FileError(param_.source(), ":", window.line, " (", path, "): ", error.what());
    }
  }

  void Paste(const core::WarpedWindow& warped, Dtype* out) const {
    std::fill_n(out, mean_.size(), Dtype(0));
    const core::Strides strides = core::Strides::Planar({file_.channels, warp_.size, warp_.size});
    const Dtype scale = param_.scale();
    for (int y = 0; y < warped.pixels.rows; ++y) {
      const uint8_t* value = warped.pixels.ptr(y);
      for (int x = 0; x < warped.pixels.cols; ++x) {
        for (int c = 0; c < file_.channels; ++c) {
          const int at = strides.At(c, warped.top + y, warped.left + x);
          out[at] = (static_cast<Dtype>(*value++) - mean_[at]) * scale;
        }
      }
    }
  }

  WindowDataParameter param_;
  bool mirror_;
  core::WarpOptions warp_;
  int batch_size_;
  DataPosition next_;
  int rank_ = Caffe::solver_rank(), ranks_ = Caffe::solver_count();
  int foreground_per_batch_ = 0;
  core::WindowFile file_;
  vector<const core::Window*> foreground_, background_;
  /// The image files, still encoded.
  vector<string> cache_;
  /// Of the shape of one output.
  vector<Dtype> mean_;
  core::WorkerPool pool_;
};

template <typename Dtype>
WindowDataLayer<Dtype>::WindowDataLayer(const LayerParameter& param)
    : BasePrefetchingDataLayer<Dtype>(param) {}

template <typename Dtype>
WindowDataLayer<Dtype>::~WindowDataLayer() {
  this->StopInternalThread();
}

template <typename Dtype>
void WindowDataLayer<Dtype>::DataLayerSetUp(const Blobs<Dtype>&, const Blobs<Dtype>& top) {
  this->StopInternalThread();
  const LayerParameter& layer = this->layer_param_;
  core::WarnOfIgnored(layer, layer.window_data_param(), {"mean_file", "crop_size", "mirror"},
                      "move it to transform_param");
  core::WarnOfIgnored(layer, layer.transform_param(), {"scale"}, "move it to window_data_param");
  core::RefuseAugmentation(layer.transform_param(), type());
  loader_ = std::make_unique<Loader>(layer);
  position_ = loader_->next();
  const vector<int> shape = loader_->shape();
  top[0]->Reshape(shape);
  top[1]->Reshape(vector<int>{shape[0]});
  loader_->TakeMean(*this->data_transformer_->transform());
  core::LogOutputSize(*top[0]);
}

template <typename Dtype>
void WindowDataLayer<Dtype>::load_batch(Batch<Dtype>* batch) {
  loader_->Load(*batch, InternalThread::CurrentStopToken());
}

template <typename Dtype>
void WindowDataLayer<Dtype>::Forward_cpu(const Blobs<Dtype>& bottom, const Blobs<Dtype>& top) {
  if (loader_) position_.records += loader_->stride();
  BasePrefetchingDataLayer<Dtype>::Forward_cpu(bottom, top);
}

template <typename Dtype>
void WindowDataLayer<Dtype>::Forward_gpu(const Blobs<Dtype>& bottom, const Blobs<Dtype>& top) {
  if (loader_) position_.records += loader_->stride();
  BasePrefetchingDataLayer<Dtype>::Forward_gpu(bottom, top);
}

template <typename Dtype>
void WindowDataLayer<Dtype>::Seek(const DataPosition& position) {
  if (!loader_) throw Error("Seek was called before SetUp");
  core::RequireValid(position);
  this->StopInternalThread();
  for (Batch<Dtype>* stale = nullptr; this->prefetch_full_.try_pop(&stale);) {
    stale->error_ = nullptr;
    this->prefetch_free_.push(stale);
  }
  position_ = loader_->next() = position;
  this->StartInternalThread();
}

INSTANTIATE_CLASS(WindowDataLayer);
REGISTER_LAYER_CLASS(WindowData);

}  // namespace caffe
