// Key-value databases of Datums. Every failure is a FileError that names the database.
#pragma once

#include <string_view>

#include "caffe/common.hpp"
#include "caffe/proto/caffe.pb.h"

namespace caffe::db {

/// WRITE creates the database if it is missing; NEW refuses one that exists.
enum Mode { READ, WRITE, NEW };

/// Walks the records in the order of their keys, from the first. It sees the database as it was
/// when the cursor was made, and keeps it open. Any thread may use it, one at a time.
class Cursor {
 public:
  Cursor() = default;
  virtual ~Cursor() = default;

  virtual void SeekToFirst() = 0;
  virtual void Next() = 0;
  /// Goes to the first record whose key is not less than `target`.
  virtual void Seek(std::string_view target) {
    SeekToFirst();
    while (valid() && key() < target) Next();
  }
  /// False once past the last record.
  virtual bool valid() = 0;
  virtual string key() = 0;
  virtual string value() = 0;
  /// The value without a copy, good until the cursor moves; in an LMDB, as long as it lives.
  virtual std::string_view value_view() { return copy_ = value(); }

 private:
  string copy_;

  DISABLE_COPY_AND_ASSIGN(Cursor);
};

/// Records that reach the database together, on Commit, or not at all. It may be used again.
class Transaction {
 public:
  Transaction() = default;
  virtual ~Transaction() = default;

  virtual void Put(const string& key, const string& value) = 0;
  virtual void Commit() = 0;

  DISABLE_COPY_AND_ASSIGN(Transaction);
};

/// A process may open one database many times, but not write to an LMDB that it opened to read.
class DB {
 public:
  DB() = default;
  virtual ~DB() = default;

  /// An empty database opens; its cursors are not valid().
  virtual void Open(const string& source, Mode mode) = 0;
  virtual void Close() = 0;
  /// The caller owns the results.
  virtual Cursor* NewCursor() = 0;
  virtual Transaction* NewTransaction() = 0;

  DISABLE_COPY_AND_ASSIGN(DB);
};

/// The caller owns the result. `backend` is "lmdb" or "leveldb".
DB* GetDB(DataParameter::DB backend);
DB* GetDB(const string& backend);

}  // namespace caffe::db
