#include <omp.h>

#include <numeric>

#include "caffe/base/parallel_for.hpp"
#include "caffe/data/decode/sample.hpp"
#include "caffe/format/file/overwrite.hpp"
#include "caffe/program/program.hpp"
#include "caffe/program/progress.hpp"
#include "caffe/util/db.hpp"
#include "caffe/util/io.hpp"

DEFINE_string(backend, "lmdb", "The kind of database to read: lmdb or leveldb");

namespace caffe {
namespace {

struct Record {
  string key;
  string value;
};

/// The sum of all Datums. It is kept in doubles, so for bytes it is exact.
class DatumSum {
 public:
  DatumSum(string source, const Record& first) : source_(std::move(source)) {
    WithImage(first, [&](const core::Sample& image) { shape_ = image.shape; });
  }

  void Add(const vector<Record>& records) {
    // Each share has a sum of its own, so the result does not depend on the threads' timing.
    ForEachInParallel(shares_.size(), [&](size_t share) {
      for (size_t i = share; i < records.size(); i += shares_.size())
        WithImage(records[i], [&](const core::Sample& image) { AddTo(image, shares_[share]); });
    });
    count_ += std::ssize(records);
  }

  int64_t count() const { return count_; }

  BlobProto Mean() const {
    vector<double> total(shares_.front().size());
    for (const vector<double>& share : shares_) {
      std::transform(share.begin(), share.end(), total.begin(), total.begin(), std::plus());
    }
    BlobProto mean;
    mean.set_num(1);
    mean.set_channels(shape_.channels);
    mean.set_height(shape_.height);
    mean.set_width(shape_.width);
    for (const double sum : total)
      mean.add_data(static_cast<float>(sum / static_cast<double>(count_)));
    return mean;
  }

 private:
  /// Decodes the record, and names it in any Error.
  void WithImage(const Record& record, const std::function<void(const core::Sample&)>& use) const {
    try {
      use(core::Decode(core::ParseDatum(record.value), core::Channels::kNative));
    } catch (const Error& error) {
      throw FileError(source_, ": record \"", record.key, "\": ", error.what());
    }
  }

  void AddTo(const core::Sample& image, vector<double>& sum) const {
    if (image.shape != shape_) {
      throw Error("it is ", image.shape, ", but the first record is ", shape_,
                  "; a mean needs images of one size");
    }
    sum.resize(shape_.count());
    core::WithInputType(image.dtype, [&]<typename In>(In) {
      double* to = sum.data();
      for (int c = 0; c < shape_.channels; ++c) {
        for (int y = 0; y < shape_.height; ++y) {
          const In* row = static_cast<const In*>(image.values) + image.strides.At(c, y, 0);
          for (int x = 0; x < shape_.width; ++x) *to++ += row[x * image.strides.column];
        }
      }
    });
  }

  string source_;
  core::ImageShape shape_;
  vector<vector<double>> shares_{static_cast<size_t>(omp_get_max_threads())};
  int64_t count_ = 0;
};

vector<Record> NextRecords(db::Cursor& cursor) {
  constexpr size_t kBytesPerThread = size_t{2} << 20;
  const size_t threads = omp_get_max_threads();
  vector<Record> records;
  for (size_t bytes = 0;
       cursor.valid() && (bytes < threads * kBytesPerThread || records.size() % threads != 0);
       cursor.Next()) {
    records.push_back({cursor.key(), cursor.value()});
    bytes += sizeof(Record) + records.back().value.size();
  }
  return records;
}

void LogChannelMeans(const BlobProto& mean) {
  LOG(INFO) << "Number of channels: " << mean.channels();
  const int plane = mean.height() * mean.width();
  auto values = mean.data().begin();
  for (int c = 0; c < mean.channels(); ++c, values += plane) {
    LOG(INFO) << "mean_value channel [" << c
              << "]: " << std::accumulate(values, values + plane, 0.0) / plane;
  }
}

int ComputeImageMean(const vector<string>& arguments) {
  RequireArguments(arguments, 1, 2);
  const string& source = arguments[0];
  if (arguments.size() > 1) {
    core::RequireReplaceable(arguments[1], "a mean file", [&] {
      BlobProto old;
      ReadProtoFromBinaryFileOrDie(arguments[1], &old);
      return old.unknown_fields().empty();
    });
  }
  const std::unique_ptr<db::DB> database(db::GetDB(FLAGS_backend));
  database->Open(source, db::READ);
  const std::unique_ptr<db::Cursor> cursor(database->NewCursor());
  if (!cursor->valid()) throw FileError("the database ", source, " is empty");

  DatumSum sum(source, {cursor->key(), cursor->value()});
  Progress progress(0);
  while (cursor->valid()) {
    const vector<Record> records = NextRecords(*cursor);
    sum.Add(records);
    progress.Advance(std::ssize(records));
  }
  progress.Finish();
  LOG(INFO) << "Processed " << sum.count() << " files.";

  const BlobProto mean = sum.Mean();
  if (arguments.size() > 1) {
    LOG(INFO) << "Write to " << arguments[1];
    WriteProtoToBinaryFile(mean, arguments[1]);
  }
  LogChannelMeans(mean);
  return 0;
}

}  // namespace
}  // namespace caffe

int main(int argc, char** argv) {
  return caffe::RunProgram(
      argc, argv,
      "Usage: compute_image_mean [--backend=lmdb|leveldb] DB [OUT]\n"
      "Logs the mean of each channel over a database of Datums, and writes the mean image to OUT.",
      caffe::ComputeImageMean);
}
