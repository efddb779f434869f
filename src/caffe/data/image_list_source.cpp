#include <climits>

#include "caffe/common.hpp"
#include "caffe/data/permutation.hpp"
#include "caffe/data/source.hpp"
#include "caffe/data/transform.hpp"
#include "caffe/io/text_file.hpp"

namespace caffe::core {
namespace {

class ImageListSource final : public Source {
 public:
  ImageListSource(const ImageDataParameter& param, uint64_t seed)
      : param_(param), shuffle_seed_(DeriveKey(seed, 0)), images_(ReadImageList(param.source())) {
    LOG_IF(INFO, Caffe::root_solver()) << "A total of " << images_.size() << " images.";
    if (param.rand_skip() > images_.size()) {
      throw Error("rand_skip is ", param.rand_skip(), ", but ", param.source(), " lists only ",
                  images_.size(), " images");
    }
    Rewind(0);
    next_ = RandomBelow(static_cast<uint32_t>(DeriveKey(seed, 1)), param.rand_skip());
  }

  void Rewind(int64_t epoch) override {
    if (param_.shuffle()) order_ = Permutation(images_.size(), shuffle_seed_, epoch);
    next_ = 0;
  }

  bool Next(Record* record) override {
    if (next_ == images_.size()) return false;
    if (record != nullptr) record->entry = param_.shuffle() ? order_[next_] : next_;
    ++next_;
    return true;
  }

  Sample Decode(const Record& record) const override {
    const ListedImage& image = images_[record.entry];
    Sample sample = ViewMatrix(
        ReadImage(param_.root_folder() + image.path, ColorOrGray(param_.is_color()),
                  static_cast<int>(param_.new_height()), static_cast<int>(param_.new_width())));
    sample.label = image.label;
    return sample;
  }

  std::string Describe(const Record& record) const override {
    const ListedImage& image = images_[record.entry];
    return Text(param_.source(), ":", image.line, " (", image.path, ")");
  }

 private:
  ImageDataParameter param_;
  uint64_t shuffle_seed_;
  std::vector<ListedImage> images_;
  std::vector<size_t> order_;
  size_t next_ = 0;
};

}  // namespace

std::unique_ptr<Source> OpenImageList(const ImageDataParameter& param, uint64_t seed) {
  if (param.source().empty()) throw Error("image_data_param has no source; name a list of images");
  const uint64_t height = param.new_height();
  const uint64_t width = param.new_width();
  if ((height == 0) != (width == 0)) {
    throw Error("new_height is ", height, " and new_width is ", width, "; set both or neither");
  }
  if (height * width > INT_MAX / 3) {
    throw Error("new_height ", height, " and new_width ", width, " make an image too large");
  }
  return std::make_unique<ImageListSource>(param, seed);
}

}  // namespace caffe::core
