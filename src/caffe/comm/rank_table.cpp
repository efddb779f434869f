#include "caffe/comm/rank_table.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <thread>

#include "caffe/error.hpp"

namespace caffe::core {
namespace {

class BoardLock {
 public:
  explicit BoardLock(int file) : file_(file) { flock(file_, LOCK_EX); }
  BoardLock(const BoardLock&) = delete;
  BoardLock& operator=(const BoardLock&) = delete;
  ~BoardLock() { flock(file_, LOCK_UN); }

 private:
  int file_;
};

}  // namespace

Board::Board(const std::string& job, int size)
    : name_(Text("/doppio-", geteuid(), '-', std::hex, std::hash<std::string>()(job))),
      size_(size) {
  const auto refuse = [&](int code) {
    throw RankError("the ranks of a host meet in /dev/shm", name_, ": ", std::strerror(code));
  };
  const int file = shm_open(name_.c_str(), O_RDWR | O_CREAT, S_IRUSR | S_IWUSR);
  if (file < 0) refuse(errno);
  file_ = {new int(file), [](const int* held) {
             close(*held);
             delete held;
           }};
  struct stat status = {};
  if (fstat(file, &status) != 0 || status.st_uid != geteuid()) refuse(EPERM);

  const BoardLock lock(file);
  const size_t bytes = size * sizeof(Place);
  if (const int code = posix_fallocate(file, 0, static_cast<off_t>(bytes)); code != 0) refuse(code);
  void* memory = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  if (memory == MAP_FAILED) refuse(errno);
  seats_ = {static_cast<Place*>(memory), [bytes](Place* seats) { munmap(seats, bytes); }};
  ClearIfAbandoned();
}

void Board::ClearIfAbandoned() {
  for (int rank = 0; rank < size_; ++rank) {
    if (process(rank) != nullptr && process(rank)->state() != ProcessId::State::kGone) return;
  }
  std::memset(static_cast<void*>(seats_.get()), 0, size_ * sizeof(Place));
}

void Board::Seat(int rank, int pid) {
  const BoardLock lock(*file_);
  Place& seat = seats_[rank];
  const ProcessId newcomer = ProcessId::Of(pid);
  if (seat.taken && seat.process.pid == pid) return;
  if (seat.taken) {
    throw RankError("processes ", seat.process.pid, " and ", pid, " are both rank ", rank,
                    "; each needs a rank of its own");
  }
  seat.process = newcomer;
  seat.size = size_;
  seat.taken = true;
}

const ProcessId* Board::process(int rank) const {
  return seats_[rank].taken ? &seats_[rank].process : nullptr;
}

void Board::Post(int rank, Note note, std::string_view text) {
  std::ranges::copy(text.substr(0, kNoteBytes), seats_[rank].notes[note].begin());
  seats_[rank].posted[note] = true;
}

std::string Board::Read(int rank, Note note) const {
  const Place& seat = seats_[rank];
  while (!seat.posted[note]) std::this_thread::sleep_for(std::chrono::milliseconds(1));
  if (seat.size != size_) {
    throw RankError("rank ", rank, " counts ", seat.size, " ranks, but this one counts ", size_);
  }
  return {seat.notes[note].begin(), seat.notes[note].end()};
}

void Board::Unlink() {
  if (linked_.exchange(false)) shm_unlink(name_.c_str());
}

}  // namespace caffe::core
