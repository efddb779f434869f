#include "caffe/comm/mpi.hpp"

#include <dlfcn.h>

#include <chrono>
#include <cstdlib>
#include <thread>

#include "caffe/base/companion.hpp"
#include "caffe/error.hpp"

namespace caffe::core {

std::unique_ptr<Mpi> Mpi::Open(bool one_host) {
  if (one_host) {
    // Otherwise each rank listens on every interface. The user's own settings stay.
    setenv("OMPI_MCA_pml", "ob1", /*replace=*/0);
    setenv("OMPI_MCA_btl", "self,vader", 0);
    setenv("OMPI_MCA_osc", "^ucx", 0);
  }
  // Global, because Open MPI's own plugins find its symbols that way.
  void* library = dlopen(CompanionPath("libcaffe_mpi.so").c_str(), RTLD_NOW | RTLD_GLOBAL);
  void* open = library != nullptr ? dlsym(library, "CaffeOpenMpi") : nullptr;
  if (open == nullptr) throw RankError("these ranks need a build with USE_MPI: ", dlerror());
  return std::unique_ptr<Mpi>(reinterpret_cast<decltype(&CaffeOpenMpi)>(open)());
}

void Mpi::Wait() {
  // Data moves only while MPI is called, so this sleeps only once a rank is plainly late.
  using Clock = std::chrono::steady_clock;
  const Clock::time_point late = Clock::now() + std::chrono::seconds(1);
  constexpr int kPollsBetweenNaps = 64;
  for (int64_t polls = 1; !Done(); ++polls) {
    if (polls % kPollsBetweenNaps == 0 && Clock::now() > late) {
      std::this_thread::sleep_for(std::chrono::microseconds(100));
    } else {
      std::this_thread::yield();
    }
  }
}

}  // namespace caffe::core
