#include "caffe/absent/absent.hpp"
#include "caffe/io/db_folder.hpp"

namespace caffe::db {

DB* NewLevelDb() { core::FailWithout("USE_LEVELDB", "a LevelDB"); }

}  // namespace caffe::db
