#include "idx_database.hpp"

#include <glog/logging.h>

#include "caffe/format/database/database_writer.hpp"
#include "caffe/program/progress.hpp"
#include "caffe/util/format.hpp"

namespace caffe {

void WriteIdxDatabase(const IdxDataset& dataset, const std::string& backend,
                      const std::string& path, int channels,
                      const std::function<void(int, Datum&)>& fill) {
  DatabaseWriter database(backend, path);
  LOG(INFO) << "A total of " << dataset.count << " items.";
  LOG(INFO) << "Rows: " << dataset.height << " Cols: " << dataset.width;

  Datum datum;
  datum.set_channels(channels);
  datum.set_height(dataset.height);
  datum.set_width(dataset.width);
  Progress progress(dataset.count);
  for (int i = 0; i < dataset.count; ++i) {
    fill(i, datum);
    database.Put(format_int(i, 8), datum);
    progress.Advance();
  }
  database.Finish();
  progress.Finish();
  LOG(INFO) << "Processed " << database.size() << " files.";
}

}  // namespace caffe
