#include <charconv>
#include <list>

#include "caffe/base/suggest.hpp"
#include "caffe/format/database/database_writer.hpp"
#include "caffe/net.hpp"
#include "caffe/program/plugin_flag.hpp"
#include "caffe/program/program.hpp"
#include "caffe/program/progress.hpp"
#include "caffe/util/format.hpp"

namespace caffe {
namespace {

vector<string> SplitAtCommas(const string& list) {
  vector<string> items;
  std::istringstream stream(list + ',');
  for (string item; std::getline(stream, item, ',');) items.push_back(item);
  return items;
}

int NumberArgument(const string& text, const char* name, int least) {
  int value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc() || end != text.data() + text.size() || value < least) {
    throw UsageError(name, " is \"", text, "\"; use a whole number from ", least, " up");
  }
  return value;
}

void ChooseDevice(const string& mode, const string& device) {
  if (mode != "CPU" && mode != "GPU")
    throw UsageError("the mode is \"", mode, "\"; use CPU or GPU");
  if (mode == "GPU") {
    Caffe::SetDevice(NumberArgument(device, "DEVICE", 0));
    Caffe::set_mode(Caffe::GPU);
  }
  LOG(INFO) << "Using " << mode;
}

/// One Datum for each item of the batch. Axes beyond the fourth are merged into the width.
void StoreFeatures(const Blob<float>& blob, DatabaseWriter& database) {
  const auto axis = [&](int i) { return i < blob.num_axes() ? blob.shape(i) : 1; };
  Datum datum;
  datum.set_channels(axis(1));
  datum.set_height(axis(2));
  datum.set_width(blob.count(std::min(3, blob.num_axes())));
  const size_t size = blob.count(std::min(1, blob.num_axes()));
  const std::span<const float> values = blob.host_data();
  for (int item = 0; item < axis(0); ++item) {
    const std::span<const float> features = values.subspan(item * size, size);
    datum.mutable_float_data()->Assign(features.begin(), features.end());
    database.Put(format_int(static_cast<int>(database.size()), 10), datum);
  }
}

int ExtractFeatures(const vector<string>& arguments) {
  RequireArguments(arguments, 6, 8);
  const vector<string> blobs = SplitAtCommas(arguments[2]);
  const vector<string> paths = SplitAtCommas(arguments[3]);
  if (blobs.size() != paths.size()) {
    throw UsageError("the numbers of blobs (", blobs.size(), ") and databases (", paths.size(),
                     ") differ");
  }
  if (std::set(paths.begin(), paths.end()).size() != paths.size()) {
    throw UsageError("each blob needs a database of its own, but they are ", arguments[3]);
  }
  const int batches = NumberArgument(arguments[4], "BATCHES", 1);
  ChooseDevice(arguments.size() > 6 ? arguments[6] : "CPU",
               arguments.size() > 7 ? arguments[7] : "0");

  Net<float> net(arguments[1], TEST);
  net.CopyTrainedLayersFrom(arguments[0]);
  net.set_lean(true);
  std::list<DatabaseWriter> databases;
  for (size_t i = 0; i < blobs.size(); ++i) {
    if (!net.has_blob(blobs[i])) {
      throw Error(arguments[1], " has no blob \"", blobs[i], '"',
                  core::Suggestion(blobs[i], net.blob_names()));
    }
    net.Pin(blobs[i]);
    databases.emplace_back(arguments[5], paths[i]);
  }

  Progress progress(batches);
  for (int batch = 0; batch < batches; ++batch) {
    net.Forward();
    auto blob = blobs.begin();
    for (DatabaseWriter& database : databases) StoreFeatures(*net.blob_by_name(*blob++), database);
    progress.Advance();
  }
  progress.Finish();
  auto blob = blobs.begin();
  for (DatabaseWriter& database : databases) {
    database.Finish();
    LOG(INFO) << "Extracted features of " << database.size() << " items from blob " << *blob++;
  }
  return 0;
}

}  // namespace
}  // namespace caffe

int main(int argc, char** argv) {
  return caffe::RunProgram(
      argc, argv,
      "Usage: extract_features WEIGHTS NET BLOB[,...] DB[,...] BATCHES lmdb|leveldb [CPU|GPU] "
      "[DEVICE]\n"
      "Runs NET in the TEST phase, and stores each item of each BLOB as a Datum in a new DB.",
      caffe::ExtractFeatures);
}
