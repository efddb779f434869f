#include "caffe/format/absent.hpp"
#include "caffe/format/database/db_folder.hpp"

namespace caffe::db {

DB* NewLevelDb() { core::FailWithout("USE_LEVELDB", "a LevelDB"); }

}  // namespace caffe::db
