#include "caffe/format/database/database_writer.hpp"

#include <sys/file.h>

#include <atomic>
#include <boost/algorithm/string/replace.hpp>
#include <csignal>
#include <filesystem>

#include "caffe/format/database/db_folder.hpp"
#include "caffe/format/file/file.hpp"
#include "caffe/format/file/staged_file.hpp"

namespace caffe {

static std::atomic<bool> stop_requested;

/// Notes the first request to stop while any result lives. A second one ends the process.
static std::shared_ptr<void> WatchStopRequests() {
  static std::weak_ptr<void> current;
  if (std::shared_ptr<void> shared = current.lock()) return shared;
  vector<int> signals = {SIGINT, SIGTERM, SIGHUP};
  std::erase_if(signals, [](int number) {
    struct sigaction action = {};
    return sigaction(number, nullptr, &action) == 0 && action.sa_handler == SIG_IGN;
  });
  stop_requested = false;
  const auto note = [](int) { stop_requested = true; };
  auto watch = std::make_shared<core::SignalScope>(signals, note, SA_RESETHAND);
  current = watch;
  return watch;
}

DatabaseWriter::DatabaseWriter(const string& backend, string path)
    : path_(std::move(path)), stop_requests_(WatchStopRequests()), remove_draft_([this] {
        std::error_code ignored;
        std::filesystem::remove_all(draft_, ignored);
      }) {
  db::RequireVacant(path_);
  std::error_code unresolved;
  std::filesystem::path target = std::filesystem::weakly_canonical(path_, unresolved);
  if (unresolved) target = path_;
  target_ = target.has_filename() ? target : target.parent_path();
  core::RemoveAbandonedFiles(target_);
  draft_ = core::TemporaryBeside(target_);
  db_.reset(db::GetDB(backend));
  InDraft([&] { db_->Open(draft_, db::NEW); });
  // This tells RemoveAbandonedFiles that the folder is in use.
  flock(lock_.emplace(draft_, O_RDONLY).fd(), LOCK_EX | LOCK_NB);
  transaction_.reset(db_->NewTransaction());
}

void DatabaseWriter::InDraft(const std::function<void()>& step) const {
  try {
    step();
  } catch (const FileError& error) {
    throw FileError(boost::replace_all_copy(string(error.what()), draft_, path_));
  }
}

void DatabaseWriter::ThrowIfStopped() const {
  if (stop_requested) throw Error("stopped by a signal; ", path_, " was not written");
}

void DatabaseWriter::Put(const string& key, const string& value) {
  ThrowIfStopped();
  constexpr size_t kBytesPerCommit = size_t{16} << 20;
  transaction_->Put(key, value);
  ++size_;
  waiting_bytes_ += key.size() + value.size();
  if (waiting_bytes_ >= kBytesPerCommit) Commit();
}

void DatabaseWriter::Commit() {
  InDraft([&] { transaction_->Commit(); });
  waiting_bytes_ = 0;
}

void DatabaseWriter::Finish() {
  Commit();
  transaction_.reset();
  db_->Close();
  InDraft([&] { core::SyncFolderOf(draft_ + "/."); });
  // This replaces an empty folder, and fails on any other.
  if (std::rename(draft_.c_str(), target_.c_str()) != 0) {
    throw FileError("cannot create the database ", path_, ": ", core::SystemReason(errno));
  }
  core::SyncFolderOf(target_);
}

}  // namespace caffe
