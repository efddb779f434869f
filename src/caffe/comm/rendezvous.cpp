#include "caffe/comm/rendezvous.hpp"

#include <unistd.h>

#include "caffe/error.hpp"

namespace caffe::core {

Rendezvous::Rendezvous(const RankPlace& place, bool need_mpi) : place_(place), watchdog_(place) {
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
    watchdog_.During(
        [&] { place_.job = Text(AllGather(std::hash<std::string>()(NewJobName()))[0]); });
  } else if (!place.one_host()) {
    if (place.address.empty()) {
      throw RankError("these ranks are on several hosts, and cannot find each other; set ",
                      "NCCL_COMM_ID to HOST:PORT, a free port of rank 0's host, or use MPI");
    }
    tcp_ = TcpLinks::Open(place);
  }
  table_.emplace(place_.job, place.size);
  table_->Register(place.rank, getpid());
  watchdog_.Use(*table_);
}

std::string Rendezvous::AllGatherBytes(const std::string& note) {
  if (tcp_) return tcp_->AllGather(note);
  if (!mpi_) return table_->AllGather(place_.rank, note);
  // Each rank adds its own note to zeros.
  std::string all(place_.size * note.size(), '\0');
  all.replace(place_.rank * note.size(), note.size(), note);
  mpi_->StartSum(all.data(), all.size(), DType::kU8);
  mpi_->Wait();
  return all;
}

}  // namespace caffe::core
