#pragma once

#include <lmdb.h>

#include "caffe/util/db.hpp"

namespace caffe::db {

class LMDB : public DB {
 public:
  void Open(const string& source, Mode mode) override;
  void Close() override { environment_.reset(); }
  Cursor* NewCursor() override;
  Transaction* NewTransaction() override;

  class Environment;

 private:
  std::shared_ptr<Environment> environment_;
  Mode mode_ = READ;
};

}  // namespace caffe::db
