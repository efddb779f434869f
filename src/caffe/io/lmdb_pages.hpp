// LMDB trusts its file: a page that points outside it ends the process with SIGBUS. These functions
// read `data.mdb` first. Each returns what is wrong with it, or nothing.
#pragma once

#include <string>

namespace caffe::db {

/// Looks only at what LMDB uses, unchecked, to open the file.
std::string FindLmdbHeaderFault(const std::string& file);

/// Whether all pages of the open file that hold records are inside it and well formed. This reads
/// the whole tree. Hold a transaction meanwhile, so that no writer reuses them.
std::string FindLmdbPageFault(int fd);

}  // namespace caffe::db
