#include "caffe/util/db_leveldb.hpp"

#include <leveldb/env.h>
#include <leveldb/helpers/memenv.h>

#include <atomic>

#include "caffe/io/db_folder.hpp"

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
    if (files_) files_->Freeze();
  }

  leveldb::DB& db() { return *db_; }

  [[noreturn]] void Fail(const string& how) const {
    throw FileError("the LevelDB ", source_, ' ', how);
  }
  void Check(const Status& status, const char* participle) const {
    if (status.IsCorruption()) Fail(Text("is truncated or damaged (", status.ToString(), ')'));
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

}  // namespace caffe::db
