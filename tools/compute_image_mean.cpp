#include <omp.h>

#include <array>
#include <numeric>

#include "caffe/base/parallel_for.hpp"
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
  DatumSum(string source, const Record& first)
      : source_(std::move(source)), shape_(ShapeOf(Decode(first))) {}

  void Add(const vector<Record>& records) {
    // Each thread's part has a sum of its own, so the result does not depend on the threads'
    // timing.
    ForEachInParallel(shares_.size(), [&](size_t share) {
      for (size_t i = share; i < records.size(); i += shares_.size())
        AddTo(records[i], shares_[share]);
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
    mean.set_channels(shape_[0]);
    mean.set_height(shape_[1]);
    mean.set_width(shape_[2]);
    for (const double sum : total)
      mean.add_data(static_cast<float>(sum / static_cast<double>(count_)));
    return mean;
  }

 private:
  using Sizes = std::array<int, 3>;

  static Sizes ShapeOf(const Datum& datum) {
    return {datum.channels(), datum.height(), datum.width()};
  }
  static string ShapeText(const Sizes& shape) {
    return Text(shape[0], 'x', shape[1], 'x', shape[2]);
  }

  [[noreturn]] void Fail(const Record& record, const string& cause) const {
    throw FileError(source_, ": record \"", record.key, "\": ", cause);
  }

  Datum Decode(const Record& record) const {
    Datum datum;
    if (!datum.ParseFromString(record.value)) Fail(record, "it is not a Datum");
    try {
      DecodeDatumNative(&datum);
    } catch (const Error& error) {
      Fail(record, error.what());
    }
    const Sizes shape = ShapeOf(datum);
    const size_t values = datum.data().empty() ? datum.float_data_size() : datum.data().size();
    if (std::ranges::min(shape) <= 0 ||
        1.0 * shape[0] * shape[1] * shape[2] != static_cast<double>(values)) {
      Fail(record, Text("its Datum has the shape ", ShapeText(shape), " but ", values, " values"));
    }
    return datum;
  }

  void AddTo(const Record& record, vector<double>& sum) const {
    const Datum datum = Decode(record);
    if (ShapeOf(datum) != shape_) {
      Fail(record, Text("it is ", ShapeText(ShapeOf(datum)), ", but the first record is ",
                        ShapeText(shape_), "; a mean needs images of one size"));
    }
    sum.resize(static_cast<size_t>(shape_[0]) * shape_[1] * shape_[2]);
    const auto add = [&](const auto* values) {
      std::transform(sum.begin(), sum.end(), values, sum.begin(), std::plus());
    };
    datum.data().empty() ? add(datum.float_data().data())
                         : add(reinterpret_cast<const uint8_t*>(datum.data().data()));
  }

  string source_;
  Sizes shape_;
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
