#include "caffe/data/source.hpp"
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

class DatabaseSource final : public Source {
 public:
  DatabaseSource(const DataParameter& param, Channels channels)
      : path_(param.source()),
        channels_(channels),
        mapped_(param.backend() == DataParameter::LMDB),
        database_(db::GetDB(param.backend())) {
    database_->Open(path_, db::READ);
    cursor_.reset(database_->NewCursor());
    if (!cursor_->valid()) throw FileError("the database ", path_, " is empty");
  }

  void Rewind(int64_t) override {
    cursor_->SeekToFirst();
    taken_ = false;
  }

  bool Next(Record* record) override {
    // Moving only now keeps damage further on from being blamed on the record before it.
    if (taken_) cursor_->Next();
    taken_ = cursor_->valid();
    if (!taken_ || record == nullptr) return taken_;
    record->key = cursor_->key();
    if (mapped_) {
      record->mapped = cursor_->value_view();
    } else {
      record->copied = cursor_->value_view();
    }
    return true;
  }

  Sample Decode(const Record& record) const override {
    return ParseDatum(mapped_ ? record.mapped : record.copied, channels_);
  }

  std::string Describe(const Record& record) const override {
    return Text(path_, ", key \"", PrintableKey(record.key), "\"");
  }

 private:
  std::string path_;
  Channels channels_;
  /// An LMDB's values stay in its memory map for as long as the cursor lives.
  bool mapped_;
  std::unique_ptr<db::DB> database_;
  std::unique_ptr<db::Cursor> cursor_;
  bool taken_ = false;
};

}  // namespace

std::unique_ptr<Source> OpenDatabase(const DataParameter& param, Channels channels) {
  if (param.source().empty()) throw Error("data_param has no source; name a database");
  return std::make_unique<DatabaseSource>(param, channels);
}

}  // namespace caffe::core
