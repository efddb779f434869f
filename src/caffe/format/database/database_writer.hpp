#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "caffe/base/open_file.hpp"
#include "caffe/base/scope_guards.hpp"
#include "caffe/util/db.hpp"

namespace caffe {

/// A tool's new database. It grows in a hidden folder beside `path` and takes its name in Finish;
/// if the writer is destroyed before that, nothing remains. While a writer exists, SIGINT,
/// SIGTERM and SIGHUP make the next Put throw, so that an interrupted tool cleans up too.
class DatabaseWriter {
 public:
  /// Throws FileError if `path` exists, other than as an empty folder.
  DatabaseWriter(const string& backend, string path);

  void Put(const string& key, const string& value);
  void Put(const string& key, const Datum& datum) { Put(key, datum.SerializeAsString()); }
  /// The check for a signal that Put makes.
  void ThrowIfStopped() const;
  /// Waits until every record is on disk.
  void Finish();

  int64_t size() const { return size_; }

 private:
  /// Runs a step on the hidden folder; its errors speak of the name that the user knows.
  void InDraft(const std::function<void()>& step) const;
  void Commit();

  /// The name as it was given, with its links followed, and that of the hidden folder.
  string path_, target_, draft_;
  std::shared_ptr<void> stop_requests_;
  std::optional<core::OpenFile> lock_;
  core::ScopeExit<std::function<void()>> remove_draft_;
  std::unique_ptr<db::DB> db_;
  std::unique_ptr<db::Transaction> transaction_;
  int64_t size_ = 0;
  size_t waiting_bytes_ = 0;
};

}  // namespace caffe
