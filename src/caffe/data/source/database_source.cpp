#include <mutex>

#include "caffe/base/scope_guards.hpp"
#include "caffe/data/source/key_index.hpp"
#include "caffe/data/source/mapped_pages.hpp"
#include "caffe/data/source/source.hpp"
#include "caffe/util/db.hpp"

namespace caffe::core {
namespace {

/// Keys may be binary.
std::string PrintableKey(std::string_view key) {
  constexpr std::string_view kDigits = "0123456789abcdef";
  std::string text;
  for (const unsigned char byte : key) {
    if (byte >= ' ' && byte <= '~') {
      text += static_cast<char>(byte);
    } else {
      text += {'\\', 'x', kDigits[byte / 16], kDigits[byte % 16]};
    }
  }
  return text;
}

class DatabaseSource : public Source {
 public:
  DatabaseSource(const DataParameter& param, Channels channels, RecordParser parse)
      : path_(param.source()),
        channels_(channels),
        parse_(std::move(parse)),
        mapped_(param.backend() == DataParameter::LMDB),
        database_(db::GetDB(param.backend())) {
    database_->Open(path_, db::READ);
    cursor_.reset(database_->NewCursor());
    if (!cursor_->valid()) throw FileError("the database ", path_, " is empty");
  }

  Payload Read(Record& record) const override {
    return parse_(mapped_ ? record.mapped : record.copied);
  }
  std::string name() const override { return path_; }
  Channels channels() const override { return channels_; }
  std::string Describe(const Record& record) const override {
    if (record.key.empty()) return Text(path_, ", record ", record.entry);
    return Text(path_, ", key \"", PrintableKey(record.key), "\"");
  }

 protected:
  /// Accounts for the record at `cursor`, and for `nearby` bytes that come into memory with it.
  void Visit(db::Cursor& cursor, size_t nearby = 0) const {
    if (!mapped_) return;
    const std::string_view value = cursor.value_view();
    pages_.Touch(value.data(), value.size() + nearby);
  }

  void Take(db::Cursor& cursor, Record& record) const {
    record.key = cursor.key();
    if (mapped_) {
      record.mapped = cursor.value_view();
    } else {
      record.copied = cursor.value_view();
    }
  }

  std::string path_;
  Channels channels_;
  RecordParser parse_;
  /// An LMDB's values stay in its memory map for as long as a cursor lives.
  bool mapped_;
  std::unique_ptr<db::DB> database_;
  std::unique_ptr<db::Cursor> cursor_;
  mutable MappedPages pages_;
};

/// Starts at once, and learns the number of records when it reaches their end.
class OrderedDatabase final : public DatabaseSource {
 public:
  using DatabaseSource::DatabaseSource;

  int64_t CountUpTo(int64_t limit) override {
    if (!counted_ && limit > seen_) MoveTo(limit - 1);
    return std::min(seen_, limit);
  }

  void Locate(Record& record) override {
    MoveTo(record.entry);
    Take(*cursor_, record);
  }

 private:
  /// Stops at the end of the database.
  void MoveTo(int64_t entry) {
    int64_t at = std::exchange(at_, kAll);  // In case a move throws.
    if (entry < at) {
      cursor_->SeekToFirst();
      at = 0;
    }
    for (; at < entry; ++at) {
      Visit(*cursor_);
      cursor_->Next();
      if (!cursor_->valid()) {
        counted_ = true;
        return;
      }
      seen_ = std::max(seen_, at + 2);
    }
    at_ = at;
  }

  /// The cursor's record, or kAll if it has none.
  int64_t at_ = 0;
  int64_t seen_ = 1;
  bool counted_ = false;
};

/// Walks the keys once. Then each reader seeks its own records.
class IndexedDatabase final : public DatabaseSource {
 public:
  IndexedDatabase(const DataParameter& param, Channels channels, const RecordParser& parse)
      : DatabaseSource(param, channels, parse) {
    LOG_IF(INFO, Caffe::root_solver()) << "Indexing " << path_ << " to shuffle it";
    for (; cursor_->valid(); cursor_->Next()) {
      Visit(*cursor_);
      if (index_.Add(cursor_->key())) continue;
      throw FileError(path_, " cannot be shuffled: its key \"", PrintableKey(cursor_->key()),
                      "\" is repeated, or is not in the order of the keys' bytes");
    }
    LOG_IF(INFO, Caffe::root_solver()) << "A total of " << index_.size() << " records.";
  }

  int64_t CountUpTo(int64_t limit) override { return std::min(index_.size(), limit); }

  Payload Read(Record& record) const override {
    constexpr size_t kMappedAroundFaults = size_t{128} << 10;
    record.key.clear();
    std::unique_ptr<db::Cursor> cursor = BorrowCursor();
    const ScopeExit give_back([&] {
      const std::lock_guard lock(mutex_);
      idle_.push_back(std::move(cursor));
    });
    index_.Find(record.entry, *cursor);
    Visit(*cursor, kMappedAroundFaults);
    Take(*cursor, record);
    return DatabaseSource::Read(record);
  }

 private:
  std::unique_ptr<db::Cursor> BorrowCursor() const {
    const std::lock_guard lock(mutex_);
    if (idle_.empty()) return std::unique_ptr<db::Cursor>(database_->NewCursor());
    std::unique_ptr<db::Cursor> cursor = std::move(idle_.back());
    idle_.pop_back();
    return cursor;
  }

  KeyIndex index_;
  mutable std::mutex mutex_;
  /// The cursors that no reader is using.
  mutable std::vector<std::unique_ptr<db::Cursor>> idle_;
};

}  // namespace

std::unique_ptr<Source> OpenDatabase(const DataParameter& param, Channels channels, bool any_order,
                                     const RecordParser& parse) {
  if (param.source().empty()) throw Error("data_param has no source; name a database");
  if (any_order) return std::make_unique<IndexedDatabase>(param, channels, parse);
  return std::make_unique<OrderedDatabase>(param, channels, parse);
}

}  // namespace caffe::core
