#include "caffe/format/database/database_writer.hpp"

#include <sys/file.h>

#include <array>
#include <atomic>
#include <boost/algorithm/string/replace.hpp>
#include <csignal>
#include <filesystem>

#include "caffe/format/database/db_folder.hpp"
#include "caffe/format/file/file.hpp"
#include "caffe/format/file/staged_file.hpp"

namespace caffe {
namespace {

/// Notes the first request to stop, for as long as it exists. A second one ends the process.
class StopRequests {
 public:
  StopRequests() {
    requested_ = false;
    struct sigaction note {};
    note.sa_handler = [](int) { requested_ = true; };
    note.sa_flags = SA_RESETHAND | SA_RESTART;
    for (size_t i = 0; i < kSignals.size(); ++i) {
      sigaction(kSignals[i], nullptr, &before_[i]);
      if (before_[i].sa_handler != SIG_IGN) sigaction(kSignals[i], &note, nullptr);
    }
  }
  ~StopRequests() {
    for (size_t i = 0; i < kSignals.size(); ++i) sigaction(kSignals[i], &before_[i], nullptr);
  }

  /// All writers that exist at one time share an instance.
  static std::shared_ptr<StopRequests> Shared() {
    static std::weak_ptr<StopRequests> current;
    std::shared_ptr<StopRequests> shared = current.lock();
    if (!shared) current = shared = std::make_shared<StopRequests>();
    return shared;
  }
  static bool requested() { return requested_; }

 private:
  static constexpr std::array kSignals = {SIGINT, SIGTERM, SIGHUP};
  static inline std::atomic<bool> requested_;
  std::array<struct sigaction, kSignals.size()> before_{};
};

}  // namespace

/// The hidden folder that holds the database until it is published under its name.
class DatabaseWriter::Draft {
 public:
  explicit Draft(const string& path) : path_(path) {
    std::error_code unresolved;
    std::filesystem::path target = std::filesystem::weakly_canonical(path, unresolved);
    if (unresolved) target = path;
    target_ = target.has_filename() ? target : target.parent_path();
    core::RemoveAbandonedFiles(target_);
    folder_ = core::TemporaryBeside(target_);
  }
  ~Draft() {
    std::error_code ignored;
    std::filesystem::remove_all(folder_, ignored);
  }

  const string& folder() const { return folder_; }

  /// Tells RemoveAbandonedFiles that the folder, which must exist by now, is in use.
  void Lock() { flock(lock_.emplace(folder_, O_RDONLY).fd(), LOCK_EX | LOCK_NB); }

  /// Runs a step on the folder; its errors speak of the name that the user knows.
  void Run(const std::function<void()>& step) const {
    try {
      step();
    } catch (const FileError& error) {
      throw FileError(boost::replace_all_copy(string(error.what()), folder_, path_));
    }
  }

  void Publish() const {
    // This replaces an empty folder, and fails on any other.
    if (std::rename(folder_.c_str(), target_.c_str()) != 0) {
      throw FileError("cannot create the database ", path_, ": ", core::SystemReason(errno));
    }
    core::SyncFolderOf(target_);
  }

 private:
  std::shared_ptr<StopRequests> stop_requests_ = StopRequests::Shared();
  string path_;
  string target_;
  string folder_;
  std::optional<core::OpenFile> lock_;
};

DatabaseWriter::DatabaseWriter(const string& backend, string path) : path_(std::move(path)) {
  db::RequireVacant(path_);
  draft_ = std::make_unique<Draft>(path_);
  db_.reset(db::GetDB(backend));
  draft_->Run([&] { db_->Open(draft_->folder(), db::NEW); });
  draft_->Lock();
  transaction_.reset(db_->NewTransaction());
}

DatabaseWriter::~DatabaseWriter() = default;

void DatabaseWriter::ThrowIfStopped() const {
  if (StopRequests::requested()) throw Error("stopped by a signal; ", path_, " was not written");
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
  draft_->Run([&] { transaction_->Commit(); });
  waiting_bytes_ = 0;
}

void DatabaseWriter::Finish() {
  Commit();
  transaction_.reset();
  db_->Close();
  draft_->Run([&] { core::SyncFolderOf(draft_->folder() + "/."); });
  draft_->Publish();
}

}  // namespace caffe
