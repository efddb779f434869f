// What convert_imageset and convert_annoset share, flags and all. One file of a program includes
// it.
#pragma once

#include <omp.h>

#include <algorithm>
#include <future>
#include <opencv2/core.hpp>

#include "caffe/base/parallel_for.hpp"
#include "caffe/format/database/database_writer.hpp"
#include "caffe/format/image/image.hpp"
#include "caffe/format/image/image_list.hpp"
#include "caffe/program/program.hpp"
#include "caffe/program/progress.hpp"
#include "caffe/util/format.hpp"
#include "caffe/util/rng.hpp"

DEFINE_string(backend, "lmdb", "The kind of database to write: lmdb or leveldb");
DEFINE_bool(gray, false, "Store one gray channel in place of blue, green and red");
DEFINE_bool(shuffle, false, "Store the images in a random order");
DEFINE_int32(resize_height, 0, "With --resize_width, the size that every image is given");
DEFINE_int32(resize_width, 0, "With --resize_height, the size that every image is given");
DEFINE_bool(check_size, false, "Fail unless all images have the same size");
DEFINE_bool(encoded, false, "Store image files, each in its own format, in place of pixels");
DEFINE_string(encode_type, "", "Store image files of this format: jpg, png, bmp or pnm");

namespace caffe {

struct Converted {
  /// A serialised record, unless there is a failure.
  string value;
  string failure;
  cv::Size size;

  static Converted Of(const google::protobuf::Message& record, cv::Size size, const string& path) {
    Converted converted{.size = size};
    if (!record.SerializeToString(&converted.value))
      throw FileError(path, " is too large for a Datum");
    return converted;
  }
};

/// Throws Error if the flags above contradict each other.
inline void CheckConversionFlags() {
  if ((FLAGS_resize_height > 0) != (FLAGS_resize_width > 0)) {
    throw Error("--resize_height is ", FLAGS_resize_height, " and --resize_width is ",
                FLAGS_resize_width, "; give both or neither");
  }
  if (!FLAGS_encode_type.empty()) core::CheckImageFormat(FLAGS_encode_type);
}

/// Fills `datum` as the flags say, at this size unless that is empty. Returns the size that it has.
inline cv::Size ReadAsFlagged(const string& path, cv::Size size, Datum* datum,
                              core::Orientation* orientation = nullptr) {
  const std::string_view encoding = !FLAGS_encode_type.empty() ? std::string_view(FLAGS_encode_type)
                                    : FLAGS_encoded            ? core::kOwnEncoding
                                                               : std::string_view();
  return core::ReadImageDatum(path, core::ColorOrGray(!FLAGS_gray), size.height, size.width,
                              encoding, datum, orientation)
      .size();
}

class ImageSetConverter {
 public:
  /// Makes the record of the file at a path. Several threads call it. A FileError skips the image.
  using Conversion = std::function<Converted(const string& path, const core::ListedImage&)>;

  /// `arguments` are the root, the list that `images` are from, and the database.
  ImageSetConverter(const vector<string>& arguments, vector<core::ListedImage> images,
                    Conversion convert)
      : root_(arguments[0]),
        list_(arguments[1]),
        images_(std::move(images)),
        convert_(std::move(convert)),
        database_(FLAGS_backend, arguments[2]) {}

  void Run() {
    cv::setNumThreads(0);  // The images keep every core busy as it is.
    if (FLAGS_shuffle) {
      LOG(INFO) << "Shuffling data";
      std::ranges::shuffle(images_, *caffe_rng());
    }
    LOG(INFO) << "A total of " << images_.size() << " images.";
    progress_.emplace(std::ssize(images_));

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
    try {
      return convert_(root_ + image.path, image);
    } catch (const FileError& error) {
      return {.failure = error.what()};
    }
  }

  void Store(size_t index, const Converted& converted) {
    const core::ListedImage& image = images_[index];
    progress_->Advance();
    if (!converted.failure.empty()) {
      database_.ThrowIfStopped();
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
    progress_->Finish();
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
  Conversion convert_;
  DatabaseWriter database_;
  std::optional<Progress> progress_;
  cv::Size first_size_;
};

}  // namespace caffe
