// The files that are read line by line: image lists, HDF5 lists, window files, the tuning cache.
#include <opencv2/core.hpp>

#include "caffe/backend/cuda/tuning/tuning_cache.hpp"
#include "caffe/data/augment/window_warp.hpp"
#include "caffe/data/source/hdf5_list.hpp"
#include "caffe/format/file/file.hpp"
#include "caffe/format/image/image_list.hpp"
#include "target.hpp"

namespace caffe::fuzz {
namespace {

template <size_t kLabels>
void ReadListOfImages(std::string_view input) {
  for (const core::ListedImage& image : core::ReadImageList(Saved("list", input), kLabels)) {
    Require(image.labels.size() == kLabels && image.line > 0,
            "an image has its labels and its line");
  }
}

void ReadListOfHdf5Files(std::string_view input) {
  for (const core::TextLine& file : core::ReadHdf5List(Saved("list", input))) {
    Require(!file.text.empty(), "a listed file has a name");
  }
}

void WarpListedWindows(std::string_view input) {
  constexpr int kSize = 7;
  static const cv::Mat kImage = cv::Mat::zeros(20, 30, CV_8UC3);
  const core::WindowFile file = core::ReadWindowFile(Saved("windows", input));
  for (const core::Window& window : file.windows) {
    Require(window.image < file.images.size(), "a window has an image");
    const core::WarpOptions options{kSize, window.line % 3, window.line % 2 == 0};
    const core::WarpedWindow warped =
        core::WarpWindow(kImage, window, options, window.label % 2 == 0);
    const cv::Rect place({warped.left, warped.top}, warped.pixels.size());
    Require((place & cv::Rect(0, 0, kSize, kSize)) == place, "a warped window lies in its output");
  }
}

void AddToTuningCache(std::string_view input) {
  const std::string file = Saved("./tuning.tsv", input);
  core::cuda::TuningCache cache(file);
  const auto known = cache.Find("conv 3x3");
  Require(!known || known->index >= 0, "a cached index is not negative");
  cache.Add("new", {"family", 3});
  const auto added = core::cuda::TuningCache(file).Find("new");
  Require(added && added->index == 3, "no damage to the cache hides what is added later");
}

}  // namespace

Target ListTarget() {
  using namespace std::string_literals;
  core::cuda::TuningCache cache("./seed.tsv");
  cache.Add("conv 3x3", {"own", 2});
  cache.Add("product", {"library", 0});
  Saved("a.h5", "");
  return {{ReadListOfImages<0>,
           {"a.jpg 1\n\"my dog.png\"\t+2.0\r\n\n c/d\xc2\xa0-3 \n", "\xef\xbb\xbfone\rtwo\x1a",
            "\xfe\xff\0a\xd8\x3d\xde\0\0 \0001\0\n"s}},
          {ReadListOfImages<2>, {"a.jpg 1 0.5\n\"b 2\" -1e3\t4\n"}},
          {ReadListOfHdf5Files, {"a.h5 a.h5\n\"my set.h5\"\r\n"}},
          {WarpListedWindows,
           {"# 0\nmy dog.jpg\n3\n20\n30\n3\n1 0.9 0 0 9 9\n2 0.1 5 5 29 19\n3 1 2.0 2 2 8\n"
            "#1 \"b.png\" 1 20 30 1 0 0 1 1 20 3\n"}},
          {AddToTuningCache, {core::ReadFile("seed.tsv")}}};
}

}  // namespace caffe::fuzz
