#include "caffe/util/database_writer.hpp"
#include "caffe/util/format.hpp"
#include "caffe/util/program.hpp"
#include "caffe/util/progress.hpp"
#include "idx.hpp"

DEFINE_string(backend, "lmdb", "The kind of database to write: lmdb or leveldb");

namespace caffe {

static int ConvertMnist(const vector<string>& arguments) {
  RequireArguments(arguments, 3, 3);
  const IdxDataset dataset = ReadIdxDataset(arguments[0], arguments[1]);
  DatabaseWriter database(FLAGS_backend, arguments[2]);
  LOG(INFO) << "A total of " << dataset.count << " items.";
  LOG(INFO) << "Rows: " << dataset.height << " Cols: " << dataset.width;

  Datum datum;
  datum.set_channels(1);
  datum.set_height(dataset.height);
  datum.set_width(dataset.width);
  Progress progress(dataset.count);
  for (int i = 0; i < dataset.count; ++i) {
    datum.mutable_data()->assign(dataset.image(i));
    datum.set_label(dataset.label(i));
    database.Put(format_int(i, 8), datum);
    progress.Advance();
  }
  database.Finish();
  progress.Erase();
  LOG(INFO) << "Processed " << database.size() << " files.";
  return 0;
}

}  // namespace caffe

int main(int argc, char** argv) {
  return caffe::RunProgram(argc, argv,
                           "Usage: convert_mnist_data [--backend=lmdb|leveldb] IMAGES LABELS DB\n"
                           "Turns MNIST's IDX files, plain or .gz, into a new database of Datums.",
                           caffe::ConvertMnist);
}
