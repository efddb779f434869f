#include "caffe/util/db_leveldb.hpp"

#include <leveldb/env.h>

#include <atomic>
#include <filesystem>

#include "caffe/format/database/db_folder.hpp"
#include "caffe/format/file/file.hpp"

// The library exports this everywhere, but only some packages install its header.
namespace leveldb {
Env* NewMemEnv(Env* base);
}

namespace caffe::db {
namespace {

using leveldb::Status;

/// LevelDB has no read-only mode: opening locks the folder and rewrites some of its files. This
/// file system keeps those changes in memory, so that any number of processes can read a database,
/// in a read-only folder too.
class ReadOnlyFiles final : public leveldb::EnvWrapper {
 public:
  ReadOnlyFiles() : ReadOnlyFiles(leveldb::NewMemEnv(Default())) {}

  /// Refuses further files, which stops compaction before it fills the memory.
  void Freeze() { frozen_ = true; }

  Status NewWritableFile(const string& name, leveldb::WritableFile** file) override {
    *file = nullptr;
    return frozen_ ? Status::IOError(name, "read only") : memory_->NewWritableFile(name, file);
  }
  Status NewSequentialFile(const string& name, leveldb::SequentialFile** file) override {
    return HomeOf(name).NewSequentialFile(name, file);
  }
  Status NewRandomAccessFile(const string& name, leveldb::RandomAccessFile** file) override {
    return HomeOf(name).NewRandomAccessFile(name, file);
  }
  Status GetFileSize(const string& name, uint64_t* size) override {
    return HomeOf(name).GetFileSize(name, size);
  }
  bool FileExists(const string& name) override { return HomeOf(name).FileExists(name); }
  Status GetChildren(const string& folder, vector<string>* names) override {
    return Default()->GetChildren(folder, names);
  }

 private:
  explicit ReadOnlyFiles(Env* memory) : EnvWrapper(memory), memory_(memory) {}
  Env& HomeOf(const string& name) { return memory_->FileExists(name) ? *memory_ : *Default(); }

  std::unique_ptr<Env> memory_;
  std::atomic<bool> frozen_ = false;
};

/// The newest records are in a log, whose last one LevelDB drops in silence if it is cut short.
/// A log is blocks of fragments, each with a header of a checksum, a size and a kind.
bool EndsInsideRecord(const std::filesystem::path& log, size_t log_size) {
  constexpr size_t kBlockSize = 32768;
  constexpr size_t kHeaderSize = 7;
  enum Kind { kWhole = 1, kFirst, kMiddle, kLast };
  if (log_size == 0) return false;
  const size_t start = (log_size - 1) / kBlockSize * kBlockSize;
  string block(log_size - start, '\0');
  std::ifstream(log, ios::binary)
      .seekg(static_cast<std::streamoff>(start))
      .read(block.data(), std::ssize(block));
  size_t at = 0;
  int kind = kWhole;
  while (at + kHeaderSize <= block.size()) {
    kind = static_cast<uint8_t>(block[at + 6]);
    at += kHeaderSize +
          (static_cast<uint8_t>(block[at + 4]) | static_cast<uint8_t>(block[at + 5]) << 8);
  }
  return at > block.size() || (at < block.size() && block.size() < kBlockSize) || kind == kFirst ||
         kind == kMiddle;
}

/// A truncated log is no error: a killed writer leaves one, with all that it committed.
void WarnOfTruncatedLogs(const string& source) {
  std::error_code error;
  for (const auto& entry : std::filesystem::directory_iterator(source, error)) {
    if (entry.path().extension() != ".log") continue;
    const size_t size = entry.file_size(error);
    LOG_IF(WARNING, !error && EndsInsideRecord(entry.path(), size))
        << entry.path().string() << " is truncated, so the LevelDB lacks its last records";
  }
}

}  // namespace

class LevelDB::Store {
 public:
  Store(string source, bool writable) : source_(std::move(source)) {
    leveldb::Options options;
    // Blocks and tables suit records of image size that are read in order.
    options.block_size = size_t{64} << 10;
    options.write_buffer_size = size_t{32} << 20;
    options.max_open_files = 100;
    options.paranoid_checks = true;
    options.create_if_missing = writable;
    if (!writable) {
      files_ = std::make_unique<ReadOnlyFiles>();
      options.env = files_.get();
    }
    leveldb::DB* raw = nullptr;
    Check(leveldb::DB::Open(options, source_, &raw), "opened");
    db_.reset(raw);
    if (writable) return;
    files_->Freeze();
    WarnOfTruncatedLogs(source_);
  }

  ~Store() {
    // Compacting an empty range moves the log into a table, which readers need not replay.
    const leveldb::Slice nothing;
    if (!files_) db_->CompactRange(&nothing, &nothing);
  }

  leveldb::DB& db() { return *db_; }

  [[noreturn]] void Fail(const string& how) const {
    throw FileError("the LevelDB ", source_, ' ', how);
  }
  void Check(const Status& status, const char* participle) const {
    // A read beyond the end of a table is reported as EINVAL.
    const bool cut = status.IsIOError() && status.ToString().ends_with(core::SystemReason(EINVAL));
    if (status.IsCorruption() || cut)
      Fail(Text("is truncated or damaged (", status.ToString(), ')'));
    if (!status.ok()) Fail(Text("cannot be ", participle, ": ", status.ToString()));
  }

 private:
  string source_;
  std::unique_ptr<ReadOnlyFiles> files_;
  std::unique_ptr<leveldb::DB> db_;
};

namespace {

class LevelDbCursor final : public Cursor {
 public:
  explicit LevelDbCursor(std::shared_ptr<LevelDB::Store> store) : store_(std::move(store)) {
    leveldb::ReadOptions options;
    options.verify_checksums = true;
    options.fill_cache = false;
    iterator_.reset(store_->db().NewIterator(options));
    SeekToFirst();
  }

  // The iterator steps over what it cannot read, and says so only in its status.
  void SeekToFirst() override {
    iterator_->SeekToFirst();
    store_->Check(iterator_->status(), "read");
  }
  void Next() override {
    if (valid()) iterator_->Next();
    store_->Check(iterator_->status(), "read");
  }
  void Seek(std::string_view target) override {
    iterator_->Seek({target.data(), target.size()});
    store_->Check(iterator_->status(), "read");
  }
  bool valid() override { return iterator_->Valid(); }
  string key() override { return Current().key().ToString(); }
  string value() override { return string(value_view()); }
  std::string_view value_view() override {
    const leveldb::Slice value = Current().value();
    return {value.data(), value.size()};
  }

 private:
  leveldb::Iterator& Current() {
    if (!valid()) store_->Fail("has no record at the cursor: it is empty, or at its end");
    return *iterator_;
  }

  std::shared_ptr<LevelDB::Store> store_;
  std::unique_ptr<leveldb::Iterator> iterator_;
};

class LevelDbTransaction final : public Transaction {
 public:
  explicit LevelDbTransaction(std::shared_ptr<LevelDB::Store> store) : store_(std::move(store)) {}

  void Put(const string& key, const string& value) override { batch_.Put(key, value); }
  void Commit() override {
    leveldb::WriteOptions options;
    options.sync = true;
    store_->Check(store_->db().Write(options, &batch_), "written");
    batch_.Clear();
  }

 private:
  std::shared_ptr<LevelDB::Store> store_;
  leveldb::WriteBatch batch_;
};

}  // namespace

void LevelDB::Open(const string& source, Mode mode) {
  Close();
  const string key = PrepareFolder(source, DataParameter::LEVELDB, mode);
  if (mode == READ) {
    // A writer may delete files at any time, so a reader joins the one in this process, if any.
    store_ = SharedHandles<Store>::Acquire(key, nullptr);
    if (!store_) store_ = std::make_shared<Store>(source, false);
  } else {
    store_ =
        SharedHandles<Store>::Acquire(key, [&] { return std::make_unique<Store>(source, true); });
  }
  mode_ = mode;
  LOG_IF(INFO, Caffe::root_solver() && mode == READ) << "Opened leveldb " << source;
}

Cursor* LevelDB::NewCursor() {
  if (!store_) throw FileError("cannot read a LevelDB that is not open");
  return new LevelDbCursor(store_);
}

Transaction* LevelDB::NewTransaction() {
  if (!store_) throw FileError("cannot write to a LevelDB that is not open");
  if (mode_ == READ) store_->Fail("is open for reading only");
  return new LevelDbTransaction(store_);
}

DB* NewLevelDb() { return new LevelDB; }

}  // namespace caffe::db
