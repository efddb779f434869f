#include "caffe/comm/rendezvous.hpp"

#include <unistd.h>

#include "caffe/error.hpp"

namespace caffe::core {

Meeting::Meeting(const RankPlace& place, bool need_mpi)
    : place_(place), watchdog_(place, RankTimeout()) {
  if (need_mpi && !place.has_mpi) {
    throw RankError("ranks on CPUs talk over MPI, so mpirun must start them; ",
                    "others need GPU mode");
  }
  if (need_mpi || place.job.empty()) {
    watchdog_.During([&] { mpi_ = Mpi::Open(place.one_host()); });
    if (mpi_->rank() != place.rank || mpi_->size() != place.size) {
      throw RankError("this is rank ", place.rank, " of ", place.size, ", but MPI takes it for ",
                      mpi_->rank(), " of ", mpi_->size(),
                      "; the launcher must belong to the MPI that Caffe was built with");
    }
    watchdog_.Use(*mpi_);
    place_.job = Broadcast(Board::kNcclId, NewJobName());
  }
  board_.emplace(place_.job, place.size);
  board_->Seat(place.rank, getpid());
  watchdog_.Use(*board_);
}

std::vector<std::string> Meeting::Gather(Board::Note note, const std::string& text) {
  constexpr size_t kBytes = Board::kNoteBytes;
  std::string all(place_.size * kBytes, '\0');
  watchdog_.During([&] {
    if (mpi_) {
      text.copy(&all[place_.rank * kBytes], kBytes);
      mpi_->StartSum(all.data(), all.size(), DType::kU8);
      return mpi_->Wait();
    }
    board_->Post(place_.rank, note, text);
    for (int rank = 0; rank < place_.size; ++rank) {
      board_->Read(rank, note).copy(&all[rank * kBytes], kBytes);
    }
  });
  std::vector<std::string> texts;
  texts.reserve(place_.size);
  for (int rank = 0; rank < place_.size; ++rank) texts.push_back(all.substr(rank * kBytes, kBytes));
  return texts;
}

std::string Meeting::Broadcast(Board::Note note, const std::string& text) {
  return Gather(note, text)[0];
}

}  // namespace caffe::core
