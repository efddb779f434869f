#include <omp.h>

#include <algorithm>
#include <future>
#include <opencv2/core.hpp>

#include "caffe/io/image.hpp"
#include "caffe/io/image_list.hpp"
#include "caffe/util/database_writer.hpp"
#include "caffe/util/format.hpp"
#include "caffe/util/parallel_for.hpp"
#include "caffe/util/program.hpp"
#include "caffe/util/progress.hpp"
#include "caffe/util/rng.hpp"

DEFINE_string(backend, "lmdb", "The kind of database to write: lmdb or leveldb");
DEFINE_bool(gray, false, "Store one gray channel in place of blue, green and red");
DEFINE_bool(shuffle, false, "Store the images in a random order");
DEFINE_int32(resize_height, 0, "With --resize_width, the size that every image is given");
DEFINE_int32(resize_width, 0, "With --resize_height, the size that every image is given");
DEFINE_bool(check_size, false, "Fail unless all images have the same size");
DEFINE_bool(encoded, false, "Store image files, each in its own format, in place of pixels");
DEFINE_uint32(label_count, 0, "If set, each line ends in this many real numbers, all stored");
DEFINE_string(encode_type, "", "Store image files of this format: jpg, png, bmp or pnm");

namespace caffe {
namespace {

struct Converted {
  /// A serialised Datum, unless there is a failure.
  string value;
  string failure;
  cv::Size size;
};

class ImageSetConverter {
 public:
  ImageSetConverter(string root, string list, const string& database)
      : root_(std::move(root)),
        list_(std::move(list)),
        images_(core::ReadImageSet(list_, FLAGS_label_count).images),
        database_(FLAGS_backend, database),
        progress_(std::ssize(images_)) {}

  void Run() {
    if (FLAGS_shuffle) {
      LOG(INFO) << "Shuffling data";
      std::ranges::shuffle(images_, *caffe_rng());
    }
    LOG(INFO) << "A total of " << images_.size() << " images.";

    // One round is stored while all cores decode the next.
    constexpr size_t kImagesPerThread = 8;
    const size_t round_size = kImagesPerThread * omp_get_max_threads();
    std::future<void> storing;
    for (size_t first = 0; first < images_.size(); first += round_size) {
      vector<Converted> round(std::min(round_size, images_.size() - first));
      ForEachInParallel(round.size(), [&](size_t i) { round[i] = Convert(images_[first + i]); });
      if (storing.valid()) storing.get();
      storing = std::async(std::launch::async, [this, first, round = std::move(round)] {
        for (size_t i = 0; i < round.size(); ++i) Store(first + i, round[i]);
      });
    }
    storing.get();
    Finish();
  }

 private:
  Converted Convert(const core::ListedImage& image) const {
    const std::string_view encoding = !FLAGS_encode_type.empty()
                                          ? std::string_view(FLAGS_encode_type)
                                      : FLAGS_encoded ? core::kOwnEncoding
                                                      : std::string_view();
    try {
      Datum datum;
      const cv::Mat pixels =
          core::ReadImageDatum(root_ + image.path, core::ColorOrGray(!FLAGS_gray),
                               FLAGS_resize_height, FLAGS_resize_width, encoding, &datum);
      datum.set_label(image.label);
      datum.mutable_labels()->Add(image.labels.begin(), image.labels.end());
      Converted converted{.size = pixels.size()};
      if (!datum.SerializeToString(&converted.value))
        throw FileError(image.path, " is too large for a Datum");
      return converted;
    } catch (const FileError& error) {
      return {.failure = error.what()};
    }
  }

  void Store(size_t index, const Converted& converted) {
    const core::ListedImage& image = images_[index];
    progress_.Advance();
    if (!converted.failure.empty()) {
      database_.ThrowIfStopped();
      progress_.Erase();
      LOG(WARNING) << image.Place(list_) << ": skipped: " << converted.failure;
      return;
    }
    if (database_.size() == 0) first_size_ = converted.size;
    if (FLAGS_check_size && converted.size != first_size_) {
      throw FileError(image.Place(list_), ": ", image.path, " is ", converted.size.height, 'x',
                      converted.size.width, ", but the images before it are ", first_size_.height,
                      'x', first_size_.width, "; use --resize_height and --resize_width");
    }
    database_.Put(Text(format_int(static_cast<int>(index), 8), '_', image.path), converted.value);
  }

  void Finish() {
    progress_.Erase();
    if (database_.size() == 0) {
      const bool lacks_slash = !root_.empty() && !root_.ends_with('/');
      throw FileError("no image in ", list_, " could be read",
                      lacks_slash
                          ? "; ROOT is put before each path as it is, so it may need a / at its end"
                          : "");
    }
    database_.Finish();
    LOG(INFO) << "Processed " << database_.size() << " files.";
    const int64_t skipped = std::ssize(images_) - database_.size();
    LOG_IF(WARNING, skipped > 0) << "Skipped " << skipped << " of " << images_.size() << " images.";
  }

  string root_;
  string list_;
  vector<core::ListedImage> images_;
  DatabaseWriter database_;
  Progress progress_;
  cv::Size first_size_;
};

int ConvertImageSet(const vector<string>& arguments) {
  RequireArguments(arguments, 3, 3);
  if ((FLAGS_resize_height > 0) != (FLAGS_resize_width > 0)) {
    throw Error("--resize_height is ", FLAGS_resize_height, " and --resize_width is ",
                FLAGS_resize_width, "; give both or neither");
  }
  if (!FLAGS_encode_type.empty()) core::CheckImageFormat(FLAGS_encode_type);
  cv::setNumThreads(0);  // The images keep every core busy as it is.
  ImageSetConverter(arguments[0], arguments[1], arguments[2]).Run();
  return 0;
}

}  // namespace
}  // namespace caffe

int main(int argc, char** argv) {
  return caffe::RunProgram(
      argc, argv,
      "Usage: convert_imageset [FLAGS] ROOT/ LIST DB\n"
      "Stores images in a new database of Datums. Each line of LIST is a path under ROOT/, a\n"
      "space and a label, such as: cats/0007.jpg 3\n"
      "If ROOT/ holds a folder for each class, give it again as LIST.",
      caffe::ConvertImageSet);
}
