// libcaffe_mpi.so: comm/mpi.hpp on the MPI that the build found.
#define OMPI_SKIP_MPICXX
#define MPICH_SKIP_MPICXX
#include <mpi.h>

#include <algorithm>
#include <cstdlib>
#include <mutex>
#include <set>
#include <vector>

#include "caffe/base/bfloat16.hpp"
#include "caffe/comm/mpi.hpp"
#include "caffe/error.hpp"

namespace caffe::core {
namespace {

/// MPI_THREAD_SERIALIZED, as every MPI offers it at full speed.
std::mutex mpi_mutex;

void CheckMpi(int status) {
  if (status == MPI_SUCCESS) return;
  char text[MPI_MAX_ERROR_STRING] = {};
  int length = 0;
  MPI_Error_string(status, text, &length);
  throw RankError("MPI failed: ", text);
}

/// MPI_Finalize waits for all ranks. One that has failed must not, and its launcher ends the rest.
void FinalizeOnSuccess(int status, void*) {
  const std::lock_guard lock(mpi_mutex);
  int finalized = 0;
  MPI_Finalized(&finalized);
  if (status == 0 && finalized == 0) MPI_Finalize();
}

void StartMpi() {
  int started = 0;
  int level = 0;
  MPI_Initialized(&started);
  if (started == 0) {
    CheckMpi(MPI_Init_thread(nullptr, nullptr, MPI_THREAD_SERIALIZED, &level));
    on_exit(FinalizeOnSuccess, nullptr);
  }
  MPI_Query_thread(&level);
  if (level < MPI_THREAD_SERIALIZED) {
    throw RankError("MPI was started without threads; ask MPI_Init_thread for at least ",
                    "MPI_THREAD_SERIALIZED");
  }
}

// NOLINTNEXTLINE(readability-non-const-parameter): MPI sets the signature.
void AddBf16(void* terms, void* sums, int* count, MPI_Datatype*) {
  const auto* from = static_cast<const HostBf16*>(terms);
  auto* to = static_cast<HostBf16*>(sums);
  for (int i = 0, end = *count; i < end; ++i) {
    to[i] = HostBf16(static_cast<float>(to[i]) + static_cast<float>(from[i]));
  }
}

class LinkedMpi final : public Mpi {
 public:
  LinkedMpi() {
    const std::lock_guard lock(mpi_mutex);
    StartMpi();
    for (MPI_Comm* comm : {&data_, &watch_}) {
      CheckMpi(MPI_Comm_dup(MPI_COMM_WORLD, comm));
      CheckMpi(MPI_Comm_set_errhandler(*comm, MPI_ERRORS_RETURN));
    }
    CheckMpi(MPI_Comm_rank(data_, &rank_));
    CheckMpi(MPI_Comm_size(data_, &size_));
    CheckMpi(MPI_Op_create(AddBf16, /*commute=*/1, &add_bf16_));
  }

  ~LinkedMpi() override {
    const std::lock_guard lock(mpi_mutex);
    int finalized = 0;
    MPI_Finalized(&finalized);
    if (finalized != 0 || !pending_.empty()) return;
    MPI_Op_free(&add_bf16_);
    MPI_Comm_free(&data_);
    MPI_Comm_free(&watch_);
  }

  int rank() const override { return rank_; }
  int size() const override { return size_; }

  void StartSum(void* values, size_t count, DType dtype) override {
    const MPI_Datatype type = dtype == DType::kF64    ? MPI_DOUBLE
                              : dtype == DType::kF32  ? MPI_FLOAT
                              : dtype == DType::kBF16 ? MPI_UINT16_T
                                                      : MPI_UINT8_T;
    const MPI_Op add = dtype == DType::kBF16 ? add_bf16_ : MPI_SUM;
    StartInParts(values, count, type, [&](void* part, int length, MPI_Request* request) {
      return MPI_Iallreduce(MPI_IN_PLACE, part, length, type, add, data_, request);
    });
  }

  void StartBroadcast(void* bytes, size_t count) override {
    StartInParts(bytes, count, MPI_BYTE, [&](void* part, int length, MPI_Request* request) {
      return MPI_Ibcast(part, length, MPI_BYTE, /*root=*/0, data_, request);
    });
  }

  bool Done() override {
    const std::lock_guard lock(mpi_mutex);
    int done = 1;
    if (pending_.empty()) return true;
    CheckMpi(MPI_Testall(static_cast<int>(pending_.size()), pending_.data(), &done,
                         MPI_STATUSES_IGNORE));
    if (done != 0) pending_.clear();
    return done != 0;
  }

  void SendToOthers(int32_t word) override {
    const std::lock_guard lock(mpi_mutex);
    const int32_t* kept = &*sent_.insert(word).first;
    for (int other = 0; other < size_; ++other) {
      MPI_Request request = MPI_REQUEST_NULL;
      if (other == rank_) continue;
      if (MPI_Isend(kept, 1, MPI_INT32_T, other, 0, watch_, &request) == MPI_SUCCESS) {
        MPI_Request_free(&request);
      }
    }
  }

  std::optional<Message> TryReceive() override {
    const std::lock_guard lock(mpi_mutex);
    int arrived = 0;
    MPI_Status status{};
    MPI_Iprobe(MPI_ANY_SOURCE, 0, watch_, &arrived, &status);
    if (arrived == 0) return std::nullopt;
    Message message{status.MPI_SOURCE, 0};
    MPI_Recv(&message.word, 1, MPI_INT32_T, message.sender, 0, watch_, MPI_STATUS_IGNORE);
    return message;
  }

 private:
  /// MPI counts in ints.
  template <typename Start>
  void StartInParts(void* values, size_t count, MPI_Datatype type, Start start) {
    constexpr size_t kLongest = size_t{1} << 27;
    const std::lock_guard lock(mpi_mutex);
    int element = 0;
    CheckMpi(MPI_Type_size(type, &element));
    for (size_t at = 0; at < count; at += kLongest) {
      CheckMpi(start(static_cast<std::byte*>(values) + at * element,
                     static_cast<int>(std::min(kLongest, count - at)),
                     &pending_.emplace_back(MPI_REQUEST_NULL)));
    }
  }

  MPI_Comm data_ = MPI_COMM_NULL, watch_ = MPI_COMM_NULL;
  MPI_Op add_bf16_ = MPI_OP_NULL;
  int rank_ = 0, size_ = 1;
  std::vector<MPI_Request> pending_;
  /// A send may read its word at any later time.
  std::set<int32_t> sent_;
};

}  // namespace
}  // namespace caffe::core

extern "C" caffe::core::Mpi* CaffeOpenMpi() { return new caffe::core::LinkedMpi(); }
