#include "caffe/common.hpp"
#include "caffe/program/program.hpp"
#include "idx_database.hpp"

DEFINE_string(backend, "lmdb", "The kind of database to write: lmdb or leveldb");

namespace caffe {

static int ConvertMnist(const vector<string>& arguments) {
  RequireArguments(arguments, 3, 3);
  const IdxDataset dataset = ReadIdxDataset(arguments[0], arguments[1]);
  WriteIdxDatabase(dataset, FLAGS_backend, arguments[2], /*channels=*/1, [&](int i, Datum& datum) {
    datum.mutable_data()->assign(dataset.image(i));
    datum.set_label(dataset.label(i));
  });
  return 0;
}

}  // namespace caffe

int main(int argc, char** argv) {
  return caffe::RunProgram(argc, argv,
                           "Usage: convert_mnist_data [--backend=lmdb|leveldb] IMAGES LABELS DB\n"
                           "Turns MNIST's IDX files, plain or .gz, into a new database of Datums.",
                           caffe::ConvertMnist);
}
