#include "caffe/format/file/twin_file.hpp"

#include <sys/file.h>

#include <filesystem>

#include "caffe/base/log.hpp"
#include "caffe/format/file/file.hpp"
#include "caffe/format/file/staged_file.hpp"

namespace caffe::core {

TwinFile::TwinFile(const std::string& path)
    : path_(path), target_(std::filesystem::absolute(FollowLinks(path))), owner_(getpid()) {
  RemoveAbandonedFiles(target_);
}

TwinFile::~TwinFile() { Discard(); }

void TwinFile::Discard() {
  if (!twin_.empty() && owner_ == getpid()) unlink(twin_.c_str());
  twin_.clear();
}

bool TwinFile::Reusable() const {
  const auto identity = [](const struct stat& file) {
    return std::tuple(file.st_ino, file.st_size, file.st_mtim.tv_sec, file.st_mtim.tv_nsec);
  };
  struct stat now {};
  if (twin_.empty() || owner_ != getpid() || stat(target_.c_str(), &now) != 0 ||
      identity(now) != identity(published_)) {
    return false;
  }
  // A reader may still hold it, or a user may have linked to it, from when it had the name.
  const OpenFile twin(twin_, O_WRONLY);
  return twin.fd() >= 0 && fstat(twin.fd(), &now) == 0 && now.st_nlink == 1 &&
         (flock(twin.fd(), LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK);
}

bool TwinFile::Prepare() {
  if (Reusable()) return true;
  Discard();
  owner_ = getpid();
  twin_ = TemporaryBeside(target_);
  std::error_code failure;
  std::filesystem::copy_file(target_, twin_, failure);
  if (failure) FailToWrite(path_, failure.value());
  return false;
}

void TwinFile::RequireRoom(int64_t bytes) const {
  const OpenFile twin(twin_, O_RDWR);
  struct stat before {};
  if (twin.fd() < 0 || fstat(twin.fd(), &before) != 0) FailToWrite(path_, errno);
  if (const int code = posix_fallocate(twin.fd(), before.st_size, bytes);
      code != 0 && code != EOPNOTSUPP) {
    FailToWrite(path_, code);
  }
  if (ftruncate(twin.fd(), before.st_size) != 0) FailToWrite(path_, errno);
}

void TwinFile::Swap() {
  const OpenFile twin(twin_, O_WRONLY);
  if (twin.fd() < 0 || !twin.Sync() || fstat(twin.fd(), &published_) != 0) {
    FailToWrite(path_, errno);
  }
  const std::string next = TemporaryBeside(target_);
  const bool linked = link(target_.c_str(), next.c_str()) == 0;
  if (!linked) {
    LOG_FIRST_N(WARNING, 1) << "Each change of " << Printable(path_)
                            << " copies it, as no link to it can be made: " << SystemReason(errno);
  }
  if (rename(twin_.c_str(), target_.c_str()) != 0) {
    const int code = errno;
    unlink(next.c_str());
    FailToWrite(path_, code);
  }
  twin_ = linked ? next : "";
  SyncFolderOf(target_);
}

}  // namespace caffe::core
