#pragma once

#include <cstdint>

namespace caffe::db {

/// Whether every page that holds a record lies inside the open file `data.mdb`, of `file_size`
/// bytes. LMDB does not check this, and a read beyond the end of its mapped file is a SIGBUS.
/// This reads the whole tree, so ask only about a file that is shorter than its header says; that
/// alone proves nothing, since free pages at the end may never have been written.
bool HoldsAllRecordPages(int fd, uint64_t file_size, uint64_t page_size);

}  // namespace caffe::db
