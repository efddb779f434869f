#pragma once

#include <leveldb/db.h>
#include <leveldb/write_batch.h>

#include "caffe/util/db.hpp"

namespace caffe::db {

class LevelDB : public DB {
 public:
  void Open(const string& source, Mode mode) override;
  void Close() override { store_.reset(); }
  Cursor* NewCursor() override;
  Transaction* NewTransaction() override;

  class Store;

 private:
  std::shared_ptr<Store> store_;
  Mode mode_ = READ;
};

}  // namespace caffe::db
