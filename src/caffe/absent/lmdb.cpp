#include "caffe/absent/absent.hpp"
#include "caffe/io/db_folder.hpp"

namespace caffe::db {

DB* NewLmdb() { core::FailWithout("USE_LMDB", "an LMDB"); }

}  // namespace caffe::db
