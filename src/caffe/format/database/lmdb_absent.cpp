#include "caffe/format/absent.hpp"
#include "caffe/format/database/db_folder.hpp"

namespace caffe::db {

DB* NewLmdb() { core::FailWithout("USE_LMDB", "an LMDB"); }

}  // namespace caffe::db
