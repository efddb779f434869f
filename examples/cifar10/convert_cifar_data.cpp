#include "caffe/format/database/database_writer.hpp"
#include "caffe/format/file/file.hpp"
#include "caffe/program/program.hpp"
#include "caffe/program/progress.hpp"
#include "caffe/util/format.hpp"

namespace caffe {
namespace {

constexpr int kSide = 32;
constexpr int kChannels = 3;
constexpr int kClasses = 10;
/// A label, then the red, green and blue planes.
constexpr size_t kRecordSize = 1 + kChannels * kSide * kSide;

void AppendBatch(const string& file, DatabaseWriter& database, Progress& progress) {
  const string bytes = core::ReadFile(file);
  if (const string what = core::DescribeWrongFileType(bytes); !what.empty())
    throw FileError(file, ' ', what);
  if (bytes.size() % kRecordSize != 0) {
    throw FileError(file, " is truncated, or not from the binary version of CIFAR-10: its ",
                    bytes.size(), " bytes are not whole records of ", kRecordSize);
  }
  Datum datum;
  datum.set_channels(kChannels);
  datum.set_height(kSide);
  datum.set_width(kSide);
  for (size_t at = 0; at < bytes.size(); at += kRecordSize) {
    const int label = static_cast<unsigned char>(bytes[at]);
    if (label >= kClasses) {
      throw FileError(file, ": record ", at / kRecordSize, " has the label ", label,
                      ", but those of CIFAR-10 are 0 to 9");
    }
    datum.set_label(label);
    datum.mutable_data()->assign(bytes, at + 1, kRecordSize - 1);
    database.Put(format_int(static_cast<int>(database.size()), 5), datum);
    progress.Advance();
  }
}

int ConvertCifar(const vector<string>& arguments) {
  RequireArguments(arguments, 3, 3);
  const string& from = arguments[0];
  const string& backend = arguments[2];
  DatabaseWriter train(backend, Text(arguments[1], "/cifar10_train_", backend));
  DatabaseWriter test(backend, Text(arguments[1], "/cifar10_test_", backend));

  constexpr int kTrainingBatches = 5;
  Progress progress(0);
  for (int batch = 1; batch <= kTrainingBatches; ++batch) {
    AppendBatch(Text(from, "/data_batch_", batch, ".bin"), train, progress);
  }
  AppendBatch(from + "/test_batch.bin", test, progress);
  train.Finish();
  test.Finish();
  progress.Finish();
  LOG(INFO) << "Wrote " << train.size() << " training and " << test.size() << " test images.";
  return 0;
}

}  // namespace
}  // namespace caffe

int main(int argc, char** argv) {
  return caffe::RunProgram(
      argc, argv,
      "Usage: convert_cifar_data IN_FOLDER OUT_FOLDER lmdb|leveldb\n"
      "Turns the binary version of CIFAR-10 into cifar10_train_BACKEND and cifar10_test_BACKEND.",
      caffe::ConvertCifar);
}
