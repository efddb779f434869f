#include <random>

#include "../mnist/idx_database.hpp"
#include "caffe/common.hpp"
#include "caffe/program/program.hpp"

DEFINE_string(backend, "leveldb", "The kind of database to write: lmdb or leveldb");

namespace caffe {

static int ConvertMnistToPairs(const vector<string>& arguments) {
  RequireArguments(arguments, 3, 3);
  const IdxDataset dataset = ReadIdxDataset(arguments[0], arguments[1]);
  // The standard fixes this engine's output, so every run and machine draws the same pairs.
  std::mt19937_64 engine;  // NOLINT(cert-msc32-c,cert-msc51-cpp)
  const auto draw = [&] { return static_cast<int>(engine() % dataset.count); };
  WriteIdxDatabase(dataset, FLAGS_backend, arguments[2], /*channels=*/2, [&](int, Datum& datum) {
    const int first = draw();
    const int second = draw();
    datum.mutable_data()->assign(dataset.image(first)).append(dataset.image(second));
    datum.set_label(dataset.label(first) == dataset.label(second) ? 1 : 0);
  });
  return 0;
}

}  // namespace caffe

int main(int argc, char** argv) {
  return caffe::RunProgram(
      argc, argv,
      "Usage: convert_mnist_siamese_data [--backend=leveldb|lmdb] IMAGES LABELS DB\n"
      "Draws pairs from MNIST's IDX files, plain or .gz. Each is a Datum of two channels, with\n"
      "the label 1 if both images are of one class, and otherwise 0.",
      caffe::ConvertMnistToPairs);
}
