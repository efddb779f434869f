#include "caffe/util/db_lmdb.hpp"

#include <sys/stat.h>

#include <filesystem>
#include <mutex>

#include "caffe/format/database/db_folder.hpp"
#include "caffe/format/database/lmdb_pages.hpp"
#include "caffe/format/file/file.hpp"

namespace caffe::db {
namespace {

template <typename Raw>
using Mdb = std::unique_ptr<Raw, void (*)(Raw*)>;
using Records = vector<pair<string, string>>;

std::string_view ViewOf(const MDB_val& value) {
  return {static_cast<const char*>(value.mv_data), value.mv_size};
}

}  // namespace

class LMDB::Environment {
 public:
  Environment(string source, bool writable) : source_(std::move(source)), writable_(writable) {
    RejectBadStart();
    // Without thread-local reader slots, a cursor may move between threads.
    const unsigned flags = MDB_NOTLS | (writable ? 0 : MDB_RDONLY);
    int status = OpenWith(flags);
    // Readers announce themselves in lock.mdb. Where they may not write it, they go without.
    if (!writable && (status == EACCES || status == EPERM || status == EROFS)) {
#ifdef CAFFE_LMDB_NEEDS_LOCK
      Fail("cannot be opened or locked; to read it unlocked, build with ALLOW_LMDB_NOLOCK");
#else
      status = OpenWith(flags | MDB_NOLOCK);
#endif
    }
    if (status == MDB_INVALID || status == ENOENT) Fail("is truncated or damaged, or not an LMDB");
    Check(status, "opened");
    // Frees the slots of readers that were killed.
    mdb_reader_check(env_.get(), nullptr);

    Mdb<MDB_txn> txn = Begin(MDB_RDONLY);
    RejectBadPages();
    Check(mdb_dbi_open(txn.get(), nullptr, 0, &table_), "opened");
  }

  bool writable() const { return writable_; }
  MDB_dbi table() const { return table_; }

  [[noreturn]] void Fail(const string& how) const {
    throw FileError("the LMDB ", source_, ' ', how);
  }
  void Check(int status, const char* participle) const {
    if (status == MDB_SUCCESS) return;
    if (status == MDB_CORRUPTED || status == MDB_PAGE_NOTFOUND) {
      Fail(Text("is damaged (", mdb_strerror(status), ')'));
    }
    // LMDB reports a write that stops halfway as EIO.
    Fail(Text("cannot be ", participle, ": ", mdb_strerror(status),
              status == EIO && writable_ ? "; is the disk full?" : ""));
  }

  uint64_t FileSize() const {
    struct stat file {};
    Check(fstat(Descriptor(), &file) == 0 ? MDB_SUCCESS : errno, "read");
    return file.st_size;
  }

  /// The map stays where it is until `pin`, and every copy of it, is gone. `pages` becomes the
  /// check that a cursor must keep ahead of itself, or null if it needs none.
  Mdb<MDB_txn> BeginReading(std::shared_ptr<void>* pin, std::shared_ptr<LmdbPageCheck>* pages) {
    const std::lock_guard lock(mutex_);
    Mdb<MDB_txn> txn = Begin(MDB_RDONLY);
    *pin = map_pin_;
    const size_t version = mdb_txn_id(txn.get());
    if (!checked_whole_ && (!pages_ || version != pages_version_)) {
      pages_ = std::make_shared<LmdbPageCheck>(Descriptor());
      pages_version_ = version;
    }
    *pages = pages_;
    return txn;
  }

  void Write(const Records& records) {
    const std::lock_guard lock(mutex_);
    int status = TryWrite(records);
    for (; status == MDB_MAP_FULL; status = TryWrite(records)) Remap(2 * Info().me_mapsize);
    Check(status, "written");
  }

 private:
  int OpenWith(unsigned flags) {
    constexpr size_t kFirstMapSize = size_t{64} << 20;
    constexpr unsigned kMostReaders = 1022;
    env_.reset();
    MDB_env* raw = nullptr;
    Check(mdb_env_create(&raw), "opened");
    env_.reset(raw);
    mdb_env_set_maxreaders(raw, kMostReaders);
    // On a damaged page LMDB calls this, and would abort if it returned.
    mdb_env_set_userctx(raw, this);
    mdb_env_set_assert(raw, [](MDB_env* env, const char* message) {
      static_cast<const Environment*>(mdb_env_get_userctx(env))
          ->Fail(Text("is damaged (", message, ')'));
    });
    const int status = mdb_env_open(raw, source_.c_str(), flags, DEFFILEMODE);
    if (status != MDB_SUCCESS || !writable_ || Info().me_mapsize >= kFirstMapSize) return status;
    return mdb_env_set_mapsize(raw, kFirstMapSize);
  }

  MDB_envinfo Info() const {
    MDB_envinfo info{};
    mdb_env_info(env_.get(), &info);
    return info;
  }

  int Descriptor() const {
    int fd = -1;
    mdb_env_get_fd(env_.get(), &fd);
    return fd;
  }

  void RejectBadStart() const {
    constexpr size_t kHeadSize = 512;
    const string file = source_ + "/data.mdb";
    std::error_code missing;
    if (writable_ && !std::filesystem::exists(file, missing)) return;
    const string what = core::DescribeImpostor(core::ReadFile(file, kHeadSize));
    if (!writable_ && !what.empty()) throw FileError(file, ' ', what);
    const string fault = FindLmdbHeaderFault(file);
    if (!fault.empty()) Fail("is truncated or damaged: " + fault);
  }

  /// A database should open at once, so a large tree is left for its cursors to check, unless it is
  /// to be written or the file is shorter than its header says. That alone proves nothing: free
  /// pages at the end may never have been written.
  void RejectBadPages() {
    constexpr uint64_t kQuicklyChecked = uint64_t{64} << 20;
    constexpr size_t kQuickSeeks = 4096;  // Large values lie in pages that the check does not read.
    MDB_stat tree{};
    mdb_env_stat(env_.get(), &tree);
    const uint64_t expected = (Info().me_last_pgno + 1) * tree.ms_psize;
    const uint64_t size = FileSize();
    const bool quick =
        expected <= kQuicklyChecked || tree.ms_branch_pages + tree.ms_leaf_pages <= kQuickSeeks;
    checked_whole_ = quick || writable_ || size < expected;
    if (!checked_whole_) return;
    const string fault = LmdbPageCheck(Descriptor()).FindFault(LmdbPageCheck::kAll);
    if (fault.empty()) return;
    Fail(size < expected ? Text("is truncated: data.mdb has ", size, " of ", expected, " bytes")
                         : "is damaged: " + fault);
  }

  /// A size of 0 takes the one in the file.
  void Remap(size_t size) {
    if (map_pin_.use_count() > 1) Fail("cannot grow while this process has a cursor on it");
    Check(mdb_env_set_mapsize(env_.get(), size), "enlarged");
  }

  Mdb<MDB_txn> Begin(unsigned flags) {
    MDB_txn* txn = nullptr;
    int status = mdb_txn_begin(env_.get(), nullptr, flags, &txn);
    if (status == MDB_MAP_RESIZED) {  // By another process.
      Remap(0);
      status = mdb_txn_begin(env_.get(), nullptr, flags, &txn);
    }
    Check(status, flags == MDB_RDONLY ? "read" : "written");
    return {txn, mdb_txn_abort};
  }

  int TryWrite(const Records& records) {
    Mdb<MDB_txn> txn = Begin(0);
    for (const auto& [key_bytes, value_bytes] : records) {
      MDB_val key{key_bytes.size(), const_cast<char*>(key_bytes.data())};
      MDB_val value{value_bytes.size(), const_cast<char*>(value_bytes.data())};
      const int status = mdb_put(txn.get(), table_, &key, &value, 0);
      if (status == MDB_BAD_VALSIZE) {
        Fail(Text("takes keys of 1 to ", mdb_env_get_maxkeysize(env_.get()),
                  " bytes and values under 4 GiB, so not the record \"", key_bytes, '"'));
      }
      if (status != MDB_SUCCESS) return status;
    }
    return mdb_txn_commit(txn.release());
  }

  string source_;
  bool writable_;
  Mdb<MDB_env> env_{nullptr, mdb_env_close};
  MDB_dbi table_ = 0;
  std::mutex mutex_;
  std::shared_ptr<void> map_pin_ = std::make_shared<char>();
  bool checked_whole_ = false;
  /// Shared by the cursors on one version of the database.
  std::shared_ptr<LmdbPageCheck> pages_;
  size_t pages_version_ = 0;
};

namespace {

class LmdbCursor final : public Cursor {
 public:
  explicit LmdbCursor(std::shared_ptr<LMDB::Environment> environment)
      : environment_(std::move(environment)),
        txn_(environment_->BeginReading(&map_pin_, &pages_)),
        file_size_(environment_->FileSize()) {
    MDB_cursor* raw = nullptr;
    environment_->Check(mdb_cursor_open(txn_.get(), environment_->table(), &raw), "read");
    cursor_.reset(raw);
    Move(MDB_FIRST);
  }

  void SeekToFirst() override { Move(MDB_FIRST); }
  void Next() override {
    if (valid_) Move(MDB_NEXT);
  }
  void Seek(std::string_view target) override {
    key_ = {target.size(), const_cast<char*>(target.data())};
    Move(target.empty() ? MDB_FIRST : MDB_SET_RANGE);
  }
  bool valid() override { return valid_; }
  string key() override { return string(Current(key_)); }
  string value() override { return string(Current(value_)); }
  std::string_view value_view() override { return Current(value_); }

 private:
  void Move(MDB_cursor_op how) {
    valid_ = false;
    if (pages_) CheckPagesFor(how);
    const int status = mdb_cursor_get(cursor_.get(), &key_, &value_, how);
    if (status == MDB_NOTFOUND) return;
    environment_->Check(status, "read");
    if (value_.mv_size > file_size_)
      environment_->Fail("is damaged: a record is larger than the file");
    valid_ = true;
  }

  /// A search may lead to any page.
  void CheckPagesFor(MDB_cursor_op how) {
    if (how == MDB_FIRST) {
      reached_ = 1;
    } else if (how == MDB_NEXT && reached_ != LmdbPageCheck::kAll) {
      ++reached_;
    } else {
      reached_ = LmdbPageCheck::kAll;
    }
    const string fault = pages_->FindFault(reached_);
    if (!fault.empty()) environment_->Fail("is damaged: " + fault);
  }

  std::string_view Current(const MDB_val& part) const {
    if (!valid_) environment_->Fail("has no record at the cursor: it is empty, or at its end");
    return ViewOf(part);
  }

  std::shared_ptr<LMDB::Environment> environment_;
  std::shared_ptr<void> map_pin_;
  std::shared_ptr<LmdbPageCheck> pages_;
  /// The records up to the cursor's, or kAll after a search.
  uint64_t reached_ = 0;
  Mdb<MDB_txn> txn_;
  uint64_t file_size_;
  Mdb<MDB_cursor> cursor_{nullptr, mdb_cursor_close};
  MDB_val key_{}, value_{};
  bool valid_ = false;
};

/// Keeps its records until Commit, which starts over if the map has to grow.
class LmdbTransaction final : public Transaction {
 public:
  explicit LmdbTransaction(std::shared_ptr<LMDB::Environment> environment)
      : environment_(std::move(environment)) {}

  void Put(const string& key, const string& value) override { records_.emplace_back(key, value); }
  void Commit() override {
    environment_->Write(records_);
    records_.clear();
  }

 private:
  std::shared_ptr<LMDB::Environment> environment_;
  Records records_;
};

}  // namespace

void LMDB::Open(const string& source, Mode mode) {
  Close();
  auto environment = SharedHandles<Environment>::Acquire(
      PrepareFolder(source, DataParameter::LMDB, mode),
      [&] { return std::make_unique<Environment>(source, mode != READ); });
  if (mode != READ && !environment->writable()) {
    environment->Fail("cannot be opened for writing while this process has it open for reading");
  }
  environment_ = std::move(environment);
  mode_ = mode;
  LOG_IF(INFO, Caffe::root_solver() && mode == READ) << "Opened lmdb " << source;
}

Cursor* LMDB::NewCursor() {
  if (!environment_) throw FileError("cannot read an LMDB that is not open");
  return new LmdbCursor(environment_);
}

Transaction* LMDB::NewTransaction() {
  if (!environment_) throw FileError("cannot write to an LMDB that is not open");
  if (mode_ == READ) environment_->Fail("is open for reading only");
  return new LmdbTransaction(environment_);
}

DB* NewLmdb() { return new LMDB; }

}  // namespace caffe::db
