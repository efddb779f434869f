#include <climits>
#include <filesystem>
#include <opencv2/core/mat.hpp>

#include "caffe/common.hpp"
#include "caffe/data/source/source.hpp"
#include "caffe/format/image/image_list.hpp"

namespace caffe::core {
namespace {

class ImageListSource final : public Source {
 public:
  ImageListSource(const ImageDataParameter& param, ImageSet set)
      : param_(param), set_(std::move(set)), root_(param.root_folder()) {
    if (param.source().empty()) return;
    if (!set_.classes.empty()) {
      if (!root_.empty())
        throw Error("source is a folder of classes, so root_folder must not be set");
      root_ = std::filesystem::path(param.source()) / "";
      LOG_IF(INFO, Caffe::root_solver())
          << set_.classes.size() << " classes, from " << set_.classes.front() << " (0) to "
          << set_.classes.back() << " (" << set_.classes.size() - 1 << ')';
    }
    LOG_IF(INFO, Caffe::root_solver()) << "A total of " << set_.images.size() << " images.";
  }

  int64_t CountUpTo(int64_t limit) override {
    return std::min<int64_t>(std::ssize(set_.images), limit);
  }

  Payload Read(Record& record) const override {
    const ListedImage& image = set_.images[record.entry];
    Payload payload{.label = image.label, .labels = image.labels};
    if (param_.new_height() > 0) {
      payload.pixels = ViewMatrix(ReadImage(root_ + image.path, channels(),
                                            static_cast<int>(param_.new_height()),
                                            static_cast<int>(param_.new_width())));
    } else {
      payload.file = record.copied = ReadImageBytes(root_ + image.path);
      if (payload.file.empty()) throw FileError("it is empty");
    }
    return payload;
  }

  Channels channels() const override { return ColorOrGray(param_.is_color()); }

  std::string Describe(const Record& record) const override {
    const ListedImage& image = set_.images[record.entry];
    if (param_.source().empty()) return image.path;
    return Text(image.Place(param_.source()), " (", root_, image.path, ")");
  }

  std::string name() const override {
    return param_.root_folder().empty() ? param_.source() : Text(param_.source(), " in ", root_);
  }
  std::vector<std::string> classes() const override { return set_.classes; }
  bool HasLabel(int label) const override {
    return std::ranges::count(set_.images, label, &ListedImage::label) > 0;
  }

 private:
  ImageDataParameter param_;
  ImageSet set_;
  std::string root_;
};

void CheckNewSize(const ImageDataParameter& param) {
  const uint64_t height = param.new_height();
  const uint64_t width = param.new_width();
  if ((height == 0) != (width == 0)) {
    throw Error("new_height is ", height, " and new_width is ", width, "; set both or neither");
  }
  if (height * width > INT_MAX / 3) {
    throw Error("new_height ", height, " and new_width ", width, " make an image too large");
  }
}

}  // namespace

std::unique_ptr<Source> OpenImageList(const ImageDataParameter& param) {
  if (param.source().empty()) throw Error("image_data_param has no source; name a list of images");
  CheckNewSize(param);
  return std::make_unique<ImageListSource>(param,
                                           ReadImageSet(param.source(), param.label_count()));
}

std::unique_ptr<Source> OpenImageFiles(const ImageDataParameter& param,
                                       const std::vector<std::string>& paths) {
  CheckNewSize(param);
  ImageDataParameter unlisted = param;
  unlisted.clear_source();
  ImageSet set;
  for (const std::string& path : paths) set.images.push_back({path});
  return std::make_unique<ImageListSource>(unlisted, std::move(set));
}

}  // namespace caffe::core
