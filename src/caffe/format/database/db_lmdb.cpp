#include "caffe/util/db_lmdb.hpp"

#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <filesystem>
#include <mutex>

#include "caffe/format/database/db_folder.hpp"
#include "caffe/format/file/file.hpp"
#include "caffe/format/file/overwrite.hpp"

namespace caffe::db {
namespace {

template <typename Raw>
using Mdb = std::unique_ptr<Raw, void (*)(Raw*)>;
using Records = vector<pair<string, string>>;

std::string_view ViewOf(const MDB_val& value) {
  return {static_cast<const char*>(value.mv_data), value.mv_size};
}

#ifdef CAFFE_LMDB_NEEDS_LOCK
constexpr bool kMayGoUnlocked = false;
#else
constexpr bool kMayGoUnlocked = true;
#endif

bool AddressSpaceIsLimited() {
  rlimit limit{};
  return getrlimit(RLIMIT_AS, &limit) == 0 && limit.rlim_cur != RLIM_INFINITY;
}

/// LMDB 0.9 and 1.0 each call the other's files invalid. Their magic number tells them apart, since
/// it follows a page header of 16 bytes in 0.9 and of 24 in 1.0.
string DescribeInvalid(std::string_view head) {
  constexpr bool kIsOld = MDB_VERSION_MAJOR == 0;
  if (head.find("\xde\xc0\xef\xbe") != (kIsOld ? 24 : 16)) {
    return "is truncated or damaged, or not an LMDB";
  }
  const char* theirs = kIsOld ? "1.0" : "0.9";
  const char* ours = kIsOld ? "0.9" : "1.0";
  return Text("has the format of LMDB ", theirs, ", but this build has LMDB ", ours,
              "; convert it with mdb_dump of ", theirs, " and mdb_load of ", ours);
}

}  // namespace

class LMDB::Environment {
 public:
  Environment(string source, Mode mode) : source_(std::move(source)), writable_(mode != READ) {
    constexpr size_t kHeadSize = 512;
    const string file = source_ + "/data.mdb";
    std::error_code missing;
    const string head =
        std::filesystem::exists(file, missing) ? core::ReadFile(file, kHeadSize) : "";
    if (const string what = core::DescribeWrongFileType(head); !writable_ && !what.empty()) {
      throw FileError(file, ' ', what);
    }
    // A reader announces itself in lock.mdb so that writers spare its pages. It goes without where
    // no writer has made that file, or where locking fails: in a read-only folder, on a file system
    // without locks, or beside a reader in another container that has the same process id.
    const bool has_lock_file =
        is_regular_file(std::filesystem::symlink_status(source_ + "/lock.mdb", missing));
    locked_ = writable_ || !kMayGoUnlocked || (has_lock_file && !core::NetsAreReadOnly());
    int status = TryOpen();
    if (status != MDB_SUCCESS && locked_ && kMayGoUnlocked && mode != WRITE) {
      locked_ = false;
      status = TryOpen();
    }
    if (status == MDB_INVALID || status == MDB_VERSION_MISMATCH) Fail(DescribeInvalid(head));
    Check(status,
          kMayGoUnlocked ? "opened" : "opened with the lock that ALLOW_LMDB_NOLOCK=0 demands");

    const Mdb<MDB_txn> txn = Begin(MDB_RDONLY);
    RejectTruncated(txn.get());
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
    // LMDB reports a partial write as EIO.
    Fail(Text("cannot be ", participle, ": ", mdb_strerror(status),
              status == EIO && writable_ ? "; is the disk full?" : "",
              status == ENOMEM && AddressSpaceIsLimited() ? "; all of it must fit within ulimit -v"
                                                          : ""));
  }

  uint64_t FileSize() const {
    struct stat file {};
    Check(fstat(Descriptor(), &file) == 0 ? MDB_SUCCESS : errno, "read");
    return file.st_size;
  }

  /// The map stays where it is until `pin`, and every copy of it, is gone.
  Mdb<MDB_txn> BeginReading(std::shared_ptr<void>* pin) {
    const std::lock_guard lock(mutex_);
    Mdb<MDB_txn> txn = Begin(MDB_RDONLY);
    *pin = map_pin_;
    return txn;
  }

  /// A writer spares the last two versions of a database, and older ones only for locked readers.
  void RequireIntact(MDB_txn* txn) const {
    if (locked_ || Info().me_last_txnid <= mdb_txn_id(txn) + 1) return;
    Fail("has been changed while it was read without a lock; let its writer finish first");
  }

  void Write(const Records& records) {
    const std::lock_guard lock(mutex_);
    int status = TryWrite(records);
    for (; status == MDB_MAP_FULL; status = TryWrite(records)) Remap(2 * Info().me_mapsize);
    Check(status, "written");
  }

 private:
  int TryOpen() {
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
    // The declared size is often a terabyte, and is only room to grow. LMDB raises a smaller one to
    // what the records take.
    if (!locked_ || AddressSpaceIsLimited()) mdb_env_set_mapsize(raw, 1);
    // Without thread-local reader slots, a cursor may move between threads.
    const unsigned flags = MDB_NOTLS | (writable_ ? 0 : MDB_RDONLY) | (locked_ ? 0 : MDB_NOLOCK);
    int status = mdb_env_open(raw, source_.c_str(), flags, DEFFILEMODE);
    if (status == MDB_SUCCESS && writable_ && Info().me_mapsize < kFirstMapSize) {
      status = mdb_env_set_mapsize(raw, kFirstMapSize);
    }
    if (status != MDB_SUCCESS) return status;
    mdb_reader_check(raw, nullptr);  // Frees the slots of readers that were killed.
    // The first transaction takes the lock on this process's id.
    MDB_txn* first = nullptr;
    status = mdb_txn_begin(raw, nullptr, MDB_RDONLY, &first);
    mdb_txn_abort(first);
    return status == MDB_MAP_RESIZED ? MDB_SUCCESS : status;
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

  /// LMDB trusts its file, and a page beyond the end kills the process with SIGBUS. A sound file
  /// can be short too, since free pages at its end are never written; so a child tries a short one.
  void RejectTruncated(MDB_txn* txn) const {
    MDB_stat tree{};
    mdb_env_stat(env_.get(), &tree);
    const uint64_t expected = (Info().me_last_pgno + 1) * tree.ms_psize;
    const uint64_t size = FileSize();
    if (size >= expected) return;
    const pid_t child = size % tree.ms_psize == 0 ? fork() : -1;
    if (child == 0) ExitAfterReadingAll(txn);
    int status = 1;
    if (child > 0) TEMP_FAILURE_RETRY(waitpid(child, &status, 0));
    if (status != 0) Fail(Text("is truncated: data.mdb has ", size, " of ", expected, " bytes"));
  }

  [[noreturn]] void ExitAfterReadingAll(MDB_txn* txn) const {
    for (const int fault : {SIGBUS, SIGSEGV}) std::signal(fault, [](int) { _exit(1); });
    mdb_env_set_assert(env_.get(), [](MDB_env*, const char*) { _exit(1); });
    int status = MDB_NOTFOUND;
    constexpr MDB_dbi kTables = 2;  // LMDB's list of free pages, and the records.
    for (MDB_dbi table = 0; table < kTables && status == MDB_NOTFOUND; ++table) {
      MDB_cursor* cursor = nullptr;
      MDB_val key{}, value{};
      for (status = mdb_cursor_open(txn, table, &cursor); status == MDB_SUCCESS;) {
        status = mdb_cursor_get(cursor, &key, &value, MDB_NEXT);
        [[maybe_unused]] const volatile char last = value.mv_size > 0 ? ViewOf(value).back() : '\0';
      }
    }
    _exit(status == MDB_NOTFOUND ? 0 : 1);
  }

  /// LMDB raises `size` to what the records take.
  void Remap(size_t size) {
    if (map_pin_.use_count() > 1) Fail("cannot grow while this process has a cursor on it");
    Check(mdb_env_set_mapsize(env_.get(), size), "enlarged");
  }

  Mdb<MDB_txn> Begin(unsigned flags) {
    MDB_txn* txn = nullptr;
    int status = mdb_txn_begin(env_.get(), nullptr, flags, &txn);
    if (status == MDB_MAP_RESIZED) {  // By another process.
      Remap(2 * Info().me_mapsize);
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
  bool writable_, locked_ = true;
  Mdb<MDB_env> env_{nullptr, mdb_env_close};
  MDB_dbi table_ = 0;
  std::mutex mutex_;
  std::shared_ptr<void> map_pin_ = std::make_shared<char>();
};

namespace {

class LmdbCursor final : public Cursor {
 public:
  explicit LmdbCursor(std::shared_ptr<LMDB::Environment> environment)
      : environment_(std::move(environment)),
        txn_(environment_->BeginReading(&map_pin_)),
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
    environment_->RequireIntact(txn_.get());
    const int status = mdb_cursor_get(cursor_.get(), &key_, &value_, how);
    if (status == MDB_NOTFOUND) return;
    environment_->Check(status, "read");
    if (value_.mv_size > file_size_)
      environment_->Fail("is damaged: a record is larger than the file");
    valid_ = true;
  }

  std::string_view Current(const MDB_val& part) const {
    if (!valid_) environment_->Fail("has no record at the cursor: it is empty, or at its end");
    return ViewOf(part);
  }

  std::shared_ptr<LMDB::Environment> environment_;
  std::shared_ptr<void> map_pin_;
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
      [&] { return std::make_unique<Environment>(source, mode); });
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
