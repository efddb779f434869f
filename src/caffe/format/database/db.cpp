#include "caffe/util/db.hpp"

#include <sys/stat.h>
#include <unistd.h>

#include <boost/algorithm/string/case_conv.hpp>
#include <filesystem>

#include "caffe/format/database/db_folder.hpp"
#include "caffe/format/file/file.hpp"

namespace caffe::db {

DB* GetDB(DataParameter::DB backend) {
  return backend == DataParameter::LMDB ? NewLmdb() : NewLevelDb();
}

DB* GetDB(const string& backend) {
  DataParameter::DB parsed{};
  if (!DataParameter::DB_Parse(boost::to_upper_copy(backend), &parsed)) {
    throw Error("the database backend is \"", backend, "\"; use lmdb or leveldb");
  }
  return GetDB(parsed);
}

void RequireVacant(const string& source) {
  if (source.empty()) throw FileError("cannot create a database: its name is empty");
  core::RejectZeroByte(source);
  std::error_code ignored;
  if (!std::filesystem::exists(source, ignored)) return;
  if (std::filesystem::is_directory(source, ignored) && std::filesystem::is_empty(source, ignored))
    return;
  throw FileError("cannot create the database ", source,
                  ": it exists; remove it or choose another name");
}

string PrepareFolder(const string& source, DataParameter::DB backend, Mode mode) {
  const bool lmdb = backend == DataParameter::LMDB;
  const string place = Text("cannot open the ", lmdb ? "LMDB " : "LevelDB ", source, ": ");
  if (source.empty()) throw FileError("cannot open a database: its source is not set");
  core::RejectZeroByte(source);
  if (mode == NEW) RequireVacant(source);
  if (mode != READ && mkdir(source.c_str(), ACCESSPERMS) != 0 && errno != EEXIST) {
    throw FileError("cannot create the database ", source, ": ", core::SystemReason(errno));
  }

  struct stat folder {};
  if (stat(source.c_str(), &folder) != 0) {
    const int code = errno;
    throw FileError(place, core::SystemReason(code),
                    code == ENOENT ? core::HintForMissing(source) : "");
  }
  if (!S_ISDIR(folder.st_mode)) throw FileError(place, "it is a file; name the database's folder");
  if (access(source.c_str(), X_OK) != 0) throw FileError(place, core::SystemReason(errno));

  const auto holds = [&](const char* file) {
    return access(Text(source, '/', file).c_str(), F_OK) == 0;
  };
  const char* own = lmdb ? "data.mdb" : "CURRENT";
  if (!holds(own)) {
    if (holds(lmdb ? "CURRENT" : "data.mdb")) {
      throw FileError(place, lmdb ? "it is a LevelDB; use `backend: LEVELDB` or --backend=leveldb"
                                  : "it is an LMDB; use `backend: LMDB` or --backend=lmdb");
    }
    if (mode == READ) throw FileError(place, "the folder holds no database: ", own, " is missing");
  }
  return Text(getpid(), ':', folder.st_dev, ':', folder.st_ino);
}

}  // namespace caffe::db
