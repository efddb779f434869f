// What the tests of the data layers share: a folder for files, made-up images, and a layer to run.
#pragma once

#include <gmock/gmock.h>
#include <google/protobuf/text_format.h>
#include <gtest/gtest.h>

#include <filesystem>
#include <fstream>
#include <functional>
#include <mutex>
#include <opencv2/core.hpp>
#include <opencv2/imgproc.hpp>

#include "caffe/data/augment/transform_math.hpp"
#include "caffe/data_position.hpp"
#include "caffe/device/device.hpp"
#include "caffe/format/image/image.hpp"
#include "caffe/layer.hpp"
#include "caffe/util/db.hpp"
#include "caffe/util/io.hpp"

namespace caffe::data_test {

using core::ImageShape;
using testing::ElementsAre;

/// The byte at (c, y, x) of made-up image `id`. Neighbours along each axis differ.
inline int Pixel(int id, int c, int y, int x) { return (id * 37 + c * 101 + y * 16 + x) % 256; }

/// An image of `shape` in Caffe's order.
inline vector<double> Tabulate(const ImageShape& shape,
                               const std::function<double(int c, int y, int x)>& value) {
  vector<double> values;
  for (int c = 0; c < shape.channels; ++c) {
    for (int y = 0; y < shape.height; ++y) {
      for (int x = 0; x < shape.width; ++x) values.push_back(value(c, y, x));
    }
  }
  return values;
}

inline vector<double> Pixels(int id, const ImageShape& shape, int top = 0, int left = 0) {
  return Tabulate(shape, [=](int c, int y, int x) { return Pixel(id, c, top + y, left + x); });
}

inline cv::Mat Matrix(int id, const ImageShape& shape) {
  cv::Mat image(shape.height, shape.width, CV_8UC(shape.channels));
  for (int y = 0; y < shape.height; ++y) {
    for (int i = 0; i < shape.width * shape.channels; ++i) {
      image.ptr(y)[i] = Pixel(id, i % shape.channels, y, i / shape.channels);
    }
  }
  return image;
}

inline cv::Mat Noise(const ImageShape& shape) {
  cv::Mat image(shape.height, shape.width, CV_8UC(shape.channels));
  cv::RNG(shape.count()).fill(image.reshape(1), cv::RNG::UNIFORM, 0, 256);
  return image;
}

/// Colours that change gently between `knots` by `knots` random ones.
inline cv::Mat Smooth(const ImageShape& shape, int knots) {
  cv::Mat image;
  cv::resize(Noise({shape.channels, knots, knots}), image, {shape.width, shape.height});
  return image;
}

inline string RawRecord(const cv::Mat& image, int label = 0) {
  Datum datum;
  CVMatToDatum(image, &datum);
  datum.set_label(label);
  return datum.SerializeAsString();
}

inline string EncodedRecord(const string& file, int label = 0) {
  Datum datum;
  datum.set_data(file);
  datum.set_encoded(true);
  datum.set_label(label);
  return datum.SerializeAsString();
}

inline constexpr const char* kEveryAugmentation =
    "crop_size: 24 mirror: true mean_value: [100, 110, 120] std_value: [50, 60, 70] "
    "random_resized_crop {} random_erasing {} "
    "color_jitter { brightness: 0.4 contrast: 0.4 saturation: 0.4 hue: 0.1 }";

enum class Form { kBytes, kFloats, kPng };

/// Image `id`, with `id` as its label.
inline Datum MakeDatum(int id, const ImageShape& shape, Form form = Form::kBytes) {
  Datum datum;
  datum.set_label(id);
  if (form == Form::kPng) {
    datum.set_encoded(true);
    datum.set_data(core::EncodeImage(Matrix(id, shape), "png"));
    return datum;
  }
  datum.set_channels(shape.channels);
  datum.set_height(shape.height);
  datum.set_width(shape.width);
  for (const double value : Pixels(id, shape)) {
    if (form == Form::kFloats) datum.add_float_data(static_cast<float>(value));
    if (form == Form::kBytes) datum.mutable_data()->push_back(static_cast<char>(int(value)));
  }
  return datum;
}

inline vector<string> Records(int count, const ImageShape& shape, Form form = Form::kBytes) {
  vector<string> records;
  records.reserve(count);
  for (int id = 0; id < count; ++id)
    records.push_back(MakeDatum(id, shape, form).SerializeAsString());
  return records;
}

template <typename Proto>
Proto Parse(const string& text) {
  Proto proto;
  if (!google::protobuf::TextFormat::ParseFromString(text, &proto)) throw std::logic_error(text);
  return proto;
}

/// Item `n` of a blob.
template <typename Dtype>
vector<double> Item(const Blob<Dtype>& blob, int n) {
  const auto values = blob.host_data().subspan(blob.count(1) * n, blob.count(1));
  return {values.begin(), values.end()};
}

/// The images of a blob, in doubles.
inline vector<cv::Mat> Matrices(const Blob<float>& blob) {
  vector<cv::Mat> images(blob.num());
  vector<cv::Mat> planes(blob.channels());
  for (int n = 0; n < blob.num(); ++n) {
    for (int c = 0; c < blob.channels(); ++c) {
      auto* const values = const_cast<float*>(&blob.host_data()[blob.offset(n, c)]);
      cv::Mat(blob.height(), blob.width(), CV_32F, values).convertTo(planes[c], CV_64F);
    }
    cv::merge(planes, images[n]);
  }
  return images;
}

/// By default, the largest difference. It is infinite if the shapes differ or a value is NaN.
inline double Distance(cv::Mat a, cv::Mat b, int norm = cv::NORM_INF) {
  a.convertTo(a, CV_64F);
  b.convertTo(b, CV_64F);
  const bool comparable =
      a.size() == b.size() && a.type() == b.type() && cv::checkRange(a) && cv::checkRange(b);
  return comparable ? cv::norm(a, b, norm) : INFINITY;
}

template <typename A, typename B>
double BatchDistance(const Blob<A>& a, const Blob<B>& b, int norm = cv::NORM_INF) {
  const auto row = []<typename T>(const Blob<T>& blob) {
    return cv::Mat_<T>(1, blob.count(), const_cast<T*>(blob.host_data().data()));
  };
  return Distance(row(a), row(b), norm);
}

/// Collects what is logged while it exists.
class LogLines : google::LogSink {
 public:
  LogLines() { google::AddLogSink(this); }
  ~LogLines() override { google::RemoveLogSink(this); }
  vector<string> lines() const {
    const std::lock_guard lock(mutex_);
    return lines_;
  }

 private:
  void send(google::LogSeverity, const char*, const char*, int, const google::LogMessageTime&,
            const char* message, size_t size) override {
    const std::lock_guard lock(mutex_);
    lines_.emplace_back(message, size);
  }

  mutable std::mutex mutex_;
  mutable vector<string> lines_;
};

/// Matches a call that throws an Error whose message has all these parts.
template <typename... Parts>
auto FailsWith(const Parts&... parts) {
  return testing::ThrowsMessage<Error>(testing::AllOf(testing::HasSubstr(parts)...));
}

/// A data layer that has been set up, with its tops.
template <typename Dtype = float>
struct Feed {
  explicit Feed(const string& text, int top_count = 2)
      : layer(LayerRegistry<Dtype>::CreateLayer(Parse<LayerParameter>(text))), tops{&data, &label} {
    tops.resize(top_count);
    layer->SetUp({}, tops);
  }

  /// Runs Forward, and returns the labels.
  vector<int> Next() {
    layer->Forward({}, tops);
    return {label.host_data().begin(), label.host_data().end()};
  }
  /// The labels of several batches, end to end.
  vector<int> Next(int batches) {
    vector<int> all;
    for (int i = 0; i < batches; ++i) std::ranges::copy(Next(), std::back_inserter(all));
    return all;
  }

  Blob<Dtype> data, label;
  shared_ptr<Layer<Dtype>> layer;
  Blobs<Dtype> tops;
};

/// Checks that another layer, with another seed, gives the same batches from each position.
inline void ExpectResumes(const string& layer) {
  Feed first(layer);
  Feed second(layer);
  const auto seekable = [](const Feed<>& feed) -> auto& {
    return dynamic_cast<SeekableData&>(*feed.layer);
  };
  for (int stop = 0; stop < 5; ++stop) {
    first.Next(stop);
    seekable(second).Seek(seekable(first).position());
    for (int batch = 0; batch < 3; ++batch) {
      ASSERT_EQ(second.Next(), first.Next());
      ASSERT_EQ(BatchDistance(second.data, first.data), 0);
      ASSERT_EQ(seekable(second).position(), seekable(first).position());
    }
    second.Next(stop % 2 * 9);
  }
}

/// Runs each test in a new, empty working folder, and then puts the thread's settings back.
class InFolder : public testing::Test {
 protected:
  InFolder() {
    MakeTempDir(&folder_);
    std::filesystem::current_path(folder_);
    Caffe::set_mode(Caffe::CPU);
    Caffe::set_random_seed(7);
  }
  ~InFolder() override {
    Caffe::set_mode(Caffe::CPU);
    Caffe::set_precision(precision_);
    SetRank(0, 1);
    std::filesystem::current_path(previous_);
    std::filesystem::remove_all(folder_);
  }

  static void SetRank(int rank, int ranks) {
    Caffe::set_solver_rank(rank);
    Caffe::set_solver_count(ranks);
  }

  static void Write(const string& path, const string& bytes) { std::ofstream(path) << bytes; }

  /// The keys are "k1000", "k1001" and so on.
  static void WriteDatabase(const string& path, const vector<string>& records,
                            const string& backend = "lmdb") {
    const std::unique_ptr<db::DB> database(db::GetDB(backend));
    database->Open(path, db::NEW);
    const std::unique_ptr<db::Transaction> transaction(database->NewTransaction());
    for (size_t i = 0; i < records.size(); ++i) transaction->Put(Text("k", 1000 + i), records[i]);
    transaction->Commit();
  }

  static double Mean(int c, int y, int x) { return 3 * c + 0.5 * y - 0.25 * x * x; }
  static void WriteMean(const string& path, const ImageShape& shape) {
    Blob<float> mean(1, shape.channels, shape.height, shape.width);
    std::ranges::copy(Tabulate(shape, Mean), mean.mutable_host_data().begin());
    BlobProto proto;
    mean.ToProto(&proto);
    WriteProtoToBinaryFile(proto, path);
  }

  /// A Data layer on an LMDB.
  static string DataText(int batch_size, const string& transform = "", const char* phase = "TEST",
                         const string& options = "", const char* source = "db") {
    return Text("type: 'Data' phase: ", phase, " transform_param { ", transform,
                " } data_param { source: '", source, "' backend: LMDB batch_size: ", batch_size,
                ' ', options, " }");
  }

 private:
  std::filesystem::path previous_ = std::filesystem::current_path();
  Precision precision_ = Caffe::precision();
  string folder_;
};

/// The same, once for each mode.
class InEachMode : public InFolder, public testing::WithParamInterface<Caffe::Brew> {
 protected:
  void SetUp() override {
    if (GetParam() == Caffe::GPU && core::GpuCount() == 0) GTEST_SKIP() << "no GPU";
    Caffe::set_mode(GetParam());
  }
};

#define CAFFE_TEST_IN_EACH_MODE(Suite)                      \
  INSTANTIATE_TEST_SUITE_P(                                 \
      Data, Suite, testing::Values(Caffe::CPU, Caffe::GPU), \
      [](const auto& mode) { return mode.param == Caffe::GPU ? "Gpu" : "Cpu"; })

}  // namespace caffe::data_test
