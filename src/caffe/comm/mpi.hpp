#pragma once

#include <cstdint>
#include <memory>
#include <optional>

#include "caffe/base/tensor_desc.hpp"

namespace caffe::core {

/// What the ranks use of MPI. libcaffe_mpi.so implements it, so that only a job under mpirun loads
/// MPI and its many libraries. Any thread may call it. Failures are thrown as RankError.
class Mpi {
 public:
  struct Message {
    int sender;
    int32_t word;
  };

  /// Starts MPI unless the program has, and waits for all ranks. With `one_host`, it keeps Open
  /// MPI to shared memory.
  static std::unique_ptr<Mpi> Open(bool one_host);
  virtual ~Mpi() = default;

  virtual int rank() const = 0;
  virtual int size() const = 0;

  /// Each works in place, on host memory.
  virtual void StartSum(void* values, size_t count, DType dtype) = 0;
  virtual void StartBroadcast(void* bytes, size_t count) = 0;
  /// Moves on what has been started, and says whether all of it is done.
  virtual bool Done() = 0;
  /// Polls until Done.
  void Wait();

  /// The watchdogs' messages, which have a communicator of their own. Neither call waits or throws.
  virtual void SendToOthers(int32_t word) = 0;
  virtual std::optional<Message> TryReceive() = 0;
};

}  // namespace caffe::core

extern "C" caffe::core::Mpi* CaffeOpenMpi();
