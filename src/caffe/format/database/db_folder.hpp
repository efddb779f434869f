// What the LMDB and LevelDB back ends have in common: a database is a folder.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <string>

#include "caffe/util/db.hpp"

namespace caffe::db {

/// As GetDB. They throw Error in a build without the library.
DB* NewLmdb();
DB* NewLevelDb();

/// Throws unless nothing, or an empty folder, is at `source`.
void RequireVacant(const string& source);

/// Checks that `source` suits `backend` and `mode`, and creates the folder if it has to. Returns a
/// key that is the same for every path to that folder, and differs after a fork.
string PrepareFolder(const string& source, DataParameter::DB backend, Mode mode);

/// Both libraries allow a process only one handle to a database, so its users share one.
template <typename Handle>
class SharedHandles {
 public:
  /// Calls `open` unless `key` is open already. Without `open`, the result may be null.
  static std::shared_ptr<Handle> Acquire(const string& key,
                                         const std::function<std::unique_ptr<Handle>()>& open) {
    static auto& self = *new SharedHandles;  // Never destroyed: a static may hold a handle.
    std::unique_lock lock(self.mutex_);
    auto found = self.entries_.find(key);
    if (found == self.entries_.end()) {
      if (!open) return nullptr;
      found = self.entries_.emplace(key, Entry{open()}).first;
    }
    ++found->second.users;
    lock.unlock();
    // It closes under the lock, so that opening again cannot overtake it.
    return {found->second.handle.get(), [found](Handle*) {
              const std::lock_guard closing(self.mutex_);
              if (--found->second.users == 0) self.entries_.erase(found);
            }};
  }

 private:
  struct Entry {
    std::unique_ptr<Handle> handle;
    int users = 0;
  };

  std::mutex mutex_;
  std::map<string, Entry> entries_;
};

}  // namespace caffe::db
