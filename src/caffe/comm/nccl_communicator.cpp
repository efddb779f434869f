// Ranks on GPUs.
#include "caffe/base/environment.hpp"
#include "caffe/base/scope_guards.hpp"
#include "caffe/comm/communicator.hpp"
#include "caffe/error.hpp"
#include "caffe/user_config.hpp"

#ifdef USE_NCCL

#include <dlfcn.h>
#include <nccl.h>

#include <cstdlib>
#include <future>
#include <set>
#include <utility>

#include "caffe/base/log.hpp"
#include "caffe/base/random.hpp"
#include "caffe/comm/rendezvous.hpp"
#include "caffe/device/cpus.hpp"
#include "caffe/device/memory.hpp"

namespace caffe::core {
namespace {

/// NCCL is hundreds of megabytes, so it is loaded only for a job with ranks. By its name first:
/// that finds the copy that PyTorch may already have loaded.
class NcclLibrary {
 public:
  static const NcclLibrary& Get() {
    static const NcclLibrary library;
    return library;
  }

  void Check(ncclResult_t status) const {
    if (status == ncclSuccess) return;
    throw DeviceError("NCCL failed: ", GetErrorString(status), ". ", GetLastError(nullptr));
  }

 private:
  static void* Load() {
    void* library = dlopen("libnccl.so.2", RTLD_NOW);
    if (library == nullptr) library = dlopen(CAFFE_NCCL_LIBRARY, RTLD_NOW);
    if (library == nullptr) throw DeviceError("ranks on GPUs need NCCL: ", dlerror());
    return library;
  }

  template <typename Function>
  Function* Find(const char* name) const {
    void* function = dlsym(library_, name);
    if (function == nullptr) throw DeviceError("ranks on GPUs need a newer NCCL: ", dlerror());
    return reinterpret_cast<Function*>(function);
  }

  void* library_ = Load();

 public:
// NOLINTBEGIN(bugprone-macro-parentheses): the argument is a name.
#define CAFFE_NCCL_FUNCTION(name) \
  decltype(&nccl##name) name = Find<decltype(nccl##name)>("nccl" #name)
  // NOLINTEND(bugprone-macro-parentheses)
  CAFFE_NCCL_FUNCTION(GetVersion);
  CAFFE_NCCL_FUNCTION(GetErrorString);
  CAFFE_NCCL_FUNCTION(GetLastError);
  CAFFE_NCCL_FUNCTION(GetUniqueId);
  CAFFE_NCCL_FUNCTION(CommInitRank);
  CAFFE_NCCL_FUNCTION(CommDestroy);
  CAFFE_NCCL_FUNCTION(AllReduce);
  CAFFE_NCCL_FUNCTION(Broadcast);
#undef CAFFE_NCCL_FUNCTION
};

ncclDataType_t NcclType(DType dtype) {
  if (dtype == DType::kF64) return ncclFloat64;
  if (dtype == DType::kF32) return ncclFloat32;
  if (dtype == DType::kBF16) return ncclBfloat16;
  return dtype == DType::kF16 ? ncclFloat16 : ncclUint8;
}

void SetDefault(const char* name, const std::string& value) {
  setenv(name, value.c_str(), /*replace=*/0);
}

/// Hides NCCL_COMM_ID from NCCL while the result lives. Given that variable, NCCL would meet at its
/// address itself, which works only within rank 0's subnet, and waits only a minute for rank 0.
auto HideCommId() {
  const std::string address = GetEnv("NCCL_COMM_ID");
  unsetenv("NCCL_COMM_ID");
  return ScopeExit([address] {
    if (!address.empty()) SetDefault("NCCL_COMM_ID", address);
  });
}

class NcclCommunicator final : public Communicator {
 public:
  explicit NcclCommunicator(const RankPlace& place)
      : Communicator(place.rank, place.size, Device::kGpu), rendezvous_(place, /*need_mpi=*/false) {
    *ended_.data<uint64_t>() = 0;
    rendezvous_.watchdog().Use(*ended_.data<uint64_t>());
    UnbindThread();  // OMP_PROC_BIND puts the main threads of all ranks on the same core.
    rendezvous_.watchdog().During([&] {
      Configure(place);
      const auto hidden = HideCommId();
      ncclUniqueId id{};
      if (rank() == 0) nccl_.Check(nccl_.GetUniqueId(&id));
      nccl_.Check(nccl_.CommInitRank(&comm_, size(), rendezvous_.AllGather(id)[0], rank()));
    });
    rendezvous_.UnlinkTable();
  }

  ~NcclCommunicator() override {
    try {
      Synchronize();
    } catch (const DeviceError&) {
      return;  // The GPU has failed, or CUDA has shut down.
    }
    // ncclCommDestroy lets the last sends out, but may wait for ranks that keep their communicator
    // for longer, so it gets a thread and a few seconds.
    std::packaged_task destroy([call = nccl_.CommDestroy, comm = comm_] { call(comm); });
    const std::future<void> destroyed = destroy.get_future();
    std::thread(std::move(destroy)).detach();
    destroyed.wait_for(std::chrono::seconds(3));
  }

  Stream Follow(Stream stream) override {
    event_.Record(stream);
    event_.Block(stream_.get());
    return stream_.get();
  }

  void StartSum(void* values, size_t count, DType dtype) override {
    if (direct_.active && (direct_.exchanges++ > 0 || !direct_.first_has_vote)) {
      rendezvous_.AllGather(Vote{});
    }
    CheckExchange(
        nccl_.AllReduce(values, values, count, NcclType(dtype), ncclSum, comm_, stream_.get()));
  }

  void StartBroadcast(void* bytes, size_t count) override {
    CheckExchange(
        nccl_.Broadcast(bytes, bytes, count, ncclUint8, /*root=*/0, comm_, stream_.get()));
  }

  void Finish(Stream stream) override {
    event_.Record(stream_.get());
    event_.Block(stream);
  }

  void Watch(const std::function<void()>& launch) override {
    const uint64_t wait = rendezvous_.watchdog().BeginWait();
    try {
      launch();
    } catch (...) {
      rendezvous_.watchdog().EndWait(wait);
      throw;
    }
    Poke(Device::kGpu, ended_.data(), &wait, sizeof(wait));
  }

  int LaunchDirectly(const std::function<void()>& enqueue, bool proposed) override {
    direct_ = {.active = true, .first_has_vote = proposed};
    const ScopeExit end([this] { direct_ = {}; });
    enqueue();
    return direct_.exchanges;
  }

  std::optional<uint64_t> ProposeGraph(uint64_t work, int exchanges) override {
    uint64_t digest = 0;
    for (const Vote& vote : rendezvous_.AllGather(Vote{work, exchanges})) {
      if (vote.exchanges != exchanges) return std::nullopt;
      digest = DeriveKey(digest, vote.work);
    }
    return digest;
  }

 private:
  /// The hosts vote once on each exchange that some rank might capture, unless an agreed graph
  /// covers it. So votes pair up however differently the ranks cut their steps into launches. They
  /// do not wait for the GPUs. A rank that launches directly votes with zeros.
  struct Vote {
    uint64_t work = 0;
    int64_t exchanges = 0;
  };
  struct DirectLaunch {
    bool active = false, first_has_vote = false;
    int exchanges = 0;
  };

  /// NCCL reads its settings from the environment, where the user's own stay.
  void Configure(const RankPlace& place) {
    // The buckets come from cudaMalloc, whose memory is not safe to register with NCCL.
    SetDefault("NCCL_GRAPH_REGISTER", "0");
    if (place.one_host()) {
      SetDefault("NCCL_SOCKET_IFNAME", "lo");
      SetDefault("NCCL_RAS_ENABLE", "0");
    } else if (TcpLinks* tcp = rendezvous_.tcp()) {
      // NCCL would take a host's first interface, which need not lead to the other hosts.
      const TcpLinks::Route route = tcp->AgreeOnRoute();
      if (std::getenv("NCCL_SOCKET_IFNAME") == nullptr) {
        SetDefault("NCCL_SOCKET_IFNAME", '=' + route.interface);
        SetDefault("NCCL_SOCKET_FAMILY", route.ipv6 ? "AF_INET6" : "AF_INET");
      }
    }
    const auto gpus = rendezvous_.AllGather(std::hash<std::string>()(CurrentGpuInfo().uuid));
    if (std::set(gpus.begin(), gpus.end()).size() == gpus.size()) return;
    // NCCL refuses two ranks on one GPU, unless it takes them for two hosts.
    const std::string prefix = "doppio-rank-";
    const bool inherited = GetEnv("NCCL_HOSTID").starts_with(prefix);
    setenv("NCCL_HOSTID", Text(prefix, rank()).c_str(), /*replace=*/inherited ? 1 : 0);
    SetDefault("NCCL_IB_DISABLE", "1");
    SetDefault("NCCL_NET", "Socket");
    LOG_IF(WARNING, rank() == 0) << "Several ranks share one GPU. That is slow, as they take turns "
                                    "on it and talk through sockets; it is meant for testing.";
  }

  void CheckExchange(ncclResult_t status) const {
    // If another rank is the cause, the watchdog needs a moment to name it.
    if (status != ncclSuccess) std::this_thread::sleep_for(std::chrono::seconds(2));
    nccl_.Check(status);
  }

  const NcclLibrary& nccl_ = NcclLibrary::Get();
  Buffer ended_ = Buffer::Pinned(sizeof(uint64_t));
  Rendezvous rendezvous_;
  std::shared_ptr<CUstream_st> stream_ = MakeStream(/*urgent=*/true);
  Event event_;
  ncclComm_t comm_ = nullptr;
  DirectLaunch direct_;
};

}  // namespace

std::unique_ptr<Communicator> JoinOverNccl(const RankPlace& place) {
  return std::make_unique<NcclCommunicator>(place);
}

int CompiledNcclVersion() { return NCCL_VERSION_CODE; }

int LoadedNcclVersion() {
  int version = 0;
  NcclLibrary::Get().Check(NcclLibrary::Get().GetVersion(&version));
  return version;
}

}  // namespace caffe::core

#else

std::unique_ptr<caffe::core::Communicator> caffe::core::JoinOverNccl(const RankPlace&) {
  throw RankError("ranks on GPUs need a build with USE_NCCL");
}

int caffe::core::CompiledNcclVersion() { return 0; }
int caffe::core::LoadedNcclVersion() { throw DeviceError("this build has no NCCL"); }

#endif  // USE_NCCL
