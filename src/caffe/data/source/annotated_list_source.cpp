// Lists of images that come with masks, or with boxes.
#include <opencv2/core.hpp>

#include "caffe/common.hpp"
#include "caffe/data/source/source.hpp"
#include "caffe/format/file/text_file.hpp"
#include "caffe/format/image/image_list.hpp"

namespace caffe::core {
namespace {

struct AnnotatedImage {
  std::string path, mask;
  int label = 0;
  std::optional<Objects> objects;
  int line = 0;
};

/// Takes the words of a line. It throws Error without the place.
using AnnotationParser = std::function<AnnotatedImage(const std::vector<std::string>&)>;

class AnnotatedListSource final : public Source {
 public:
  AnnotatedListSource(const ImageDataParameter& param, const AnnotationParser& parse, bool edges)
      : param_(param), edges_(edges) {
    if (param.source().empty()) throw Error("it has no source; name a list of images");
    for (const auto& [text, line] : ReadLines(param.source())) {
      try {
        images_.push_back(parse(SplitListLine(text)));
      } catch (const Error& error) {
        throw FileError(param.source(), ':', line, ": ", error.what());
      }
      images_.back().line = line;
    }
    if (images_.empty()) throw FileError(param.source(), " is empty: it lists no images");
  }

  int64_t CountUpTo(int64_t limit) override {
    return std::min<int64_t>(std::ssize(images_), limit);
  }

  Payload Read(Record& record) const override {
    const AnnotatedImage& image = images_[record.entry];
    Payload payload{.label = image.label, .objects = image.objects};
    payload.file = record.copied = ReadImageBytes(param_.root_folder() + image.path);
    if (payload.file.empty()) throw FileError("the image is empty");
    if (!image.mask.empty()) payload.mask = ViewMatrix(ReadMask(param_.root_folder() + image.mask));
    return payload;
  }

  Channels channels() const override { return ColorOrGray(param_.is_color()); }

  std::string Describe(const Record& record) const override {
    const AnnotatedImage& image = images_[record.entry];
    const std::string& root = param_.root_folder();
    return Text(param_.source(), ':', image.line, " (", root, image.path,
                image.mask.empty() ? "" : Text(", ", root, image.mask), ')');
  }
  std::string name() const override { return param_.source(); }

 private:
  cv::Mat ReadMask(const std::string& path) const {
    if (edges_) return ReadImage(path, Channels::kGray) / UINT8_MAX;
    const std::string bytes = ReadImageBytes(path);
    try {
      return DecodeMask(bytes);
    } catch (const Error& error) {
      throw FileError("cannot read the mask: ", error.what());
    }
  }

  ImageDataParameter param_;
  bool edges_;
  std::vector<AnnotatedImage> images_;
};

Object ParseListedObject(const std::string& image, const std::string* words, int instance) {
  const std::optional<int> label = ParseWholeNumber(words[0]),
                           difficult = ParseWholeNumber(words[5]);
  if (!label || *label < 0)
    throw Error("the class \"", words[0], "\" is not a whole number from 0 on");
  if (!difficult || *difficult < 0 || *difficult > 1)
    throw Error("\"", words[5], "\" must be 1 if the object is difficult, and else 0");
  Box box;
  for (int i = 0; i < 4; ++i)
    box.edge[i] = static_cast<float>(ParseNumber(words[1 + i]).value_or(NAN));
  if (box.area() == 0 || box.beyond(0) || box.beyond(1) || box.beyond(2) || box.beyond(3)) {
    throw Error("the box ", words[1], ' ', words[2], ' ', words[3], ' ', words[4],
                " is not within ", image,
                "; give its left, top, right and bottom edges, in fractions from 0 to 1");
  }
  return {box, *label, instance, difficult == 1};
}

}  // namespace

std::unique_ptr<Source> OpenMaskList(const ImageDataParameter& param, bool edges) {
  const auto parse = [&](const std::vector<std::string>& words) -> AnnotatedImage {
    const bool with_mask = param.label_type() == ImageDataParameter::PIXEL;
    if (words.size() > 2 || (with_mask && (words.size() < 2 || words[1].empty()))) {
      throw Error("the line has ", words.size(), " words; it needs an image and its ",
                  with_mask ? "mask" : "label", ", and a path with blanks needs double quotes");
    }
    if (with_mask) return {words[0], words[1]};
    if (words.size() == 1 || param.label_type() == ImageDataParameter::NONE)
      return {.path = words[0], .label = param.ignore_label()};
    if (const std::optional<int> label = ParseWholeNumber(words[1]))
      return {.path = words[0], .label = *label};
    throw Error("the label \"", words[1], "\" is not a whole number; masks need label_type: PIXEL");
  };
  return std::make_unique<AnnotatedListSource>(param, parse, edges);
}

std::unique_ptr<Source> OpenBoxList(const ImageDataParameter& param) {
  if (param.new_height() > 0 || param.new_width() > 0)
    throw Error("use resize_param in transform_param, in place of new_height and new_width");
  const auto parse = [](const std::vector<std::string>& words) {
    constexpr size_t kWordsPerObject = 6;
    if (words.size() % kWordsPerObject != 1) {
      throw Error("the line has ", words.size(), " words; it needs an image and ", kWordsPerObject,
                  " numbers for each object, and a path with blanks needs double quotes");
    }
    Objects objects;
    for (size_t at = 1; at < words.size(); at += kWordsPerObject)
      objects.push_back(ParseListedObject(words[0], &words[at], static_cast<int>(objects.size())));
    return AnnotatedImage{.path = words[0], .objects = objects};
  };
  return std::make_unique<AnnotatedListSource>(param, parse, /*edges=*/false);
}

}  // namespace caffe::core
