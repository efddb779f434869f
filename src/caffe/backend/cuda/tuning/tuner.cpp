#include "caffe/backend/cuda/tuning/tuner.hpp"

#include <cublasLt.h>

#include <limits>
#include <map>
#include <mutex>
#include <set>
#include <utility>

#include "caffe/backend/cuda/tuning/engines.hpp"
#include "caffe/backend/cuda/tuning/tuning_cache.hpp"
#include "caffe/base/log.hpp"
#include "caffe/device/memory.hpp"
#include "caffe/error.hpp"
#include "caffe/ops/random.hpp"

namespace caffe::core::cuda {
namespace {

constexpr double kWorthTiming = 2e7;

constexpr double kNever = std::numeric_limits<double>::infinity();

bool IsTimed(const Target& target, double operations) {
  return operations >= kWorthTiming && !target.policy.deterministic;
}

/// Times kernels on operands of its own. Those are random, because zeros run faster than real data.
class KernelTimer {
 public:
  KernelTimer(const Target& target, const Signature& signature) {
    for (const TensorDesc& desc : signature.in) inputs_.push_back(Allocate(desc));
    for (const TensorDesc& desc : signature.out) outputs_.push_back(Allocate(desc));
    const Op fill = Fill{Fill::Kind::kUniform, -1, 2};
    for (size_t i = 0; i < inputs_.size(); ++i) {
      if (!IsReal(signature.in[i].dtype)) continue;
      Signature flat{{}, {{{signature.in[i].Whole().stored_count()}, signature.in[i].dtype}}};
      ChooseProvider(fill, target, flat)
          .make(fill, target, flat)
          .run({Device::kGpu, kMainStream, {}, {&inputs_[i], 1}, nullptr, nullptr});
    }
  }

  /// Returns the milliseconds that one run takes. A kernel that is far slower than `best` is
  /// measured only roughly.
  double Time(const Kernel& kernel, double best) {
    workspace_.Reserve(Device::kGpu, kernel.workspace_bytes);
    const auto run = [&](Stream stream) {
      kernel.run({Device::kGpu, stream, inputs_, outputs_, workspace_.data(), nullptr});
    };
    // The first run also loads the code, which takes well under 200 ms, or waits for its compiler.
    if (const double first = Elapsed([&] { run(kMainStream); });
        first > 2 * best + 200 && !kernel.engine.empty())
      return first;
    const double rough = Elapsed([&] { run(kMainStream); });
    if (rough > 1.3 * best + 0.05) return rough;

    // The kernel is timed in a CUDA graph, as it will later run. Otherwise the libraries' host time
    // would hide that of a short kernel.
    const int repeats = rough < 0.1 ? 8 : 2;
    const CapturedWork graph([&](Stream stream) {
      for (int i = 0; i < repeats; ++i) run(stream);
    });
    const auto replay = [&] { graph.Launch(); };
    replay();
    return std::min(Elapsed(replay), Elapsed(replay)) / repeats;
  }

 private:
  void* Allocate(const TensorDesc& desc) {
    return desc.present() ? memory_.emplace_back(Device::kGpu, desc.Whole().bytes()).data()
                          : nullptr;
  }

  double Elapsed(const std::function<void()>& work) {
    start_.Record();
    work();
    stop_.Record();
    return stop_.MillisecondsSince(start_);
  }

  std::vector<Buffer> memory_;
  std::vector<void*> inputs_, outputs_;
  Buffer workspace_;
  Event start_{/*timed=*/true}, stop_{/*timed=*/true};
};

/// Lists everything that the choice of kernel depends on. The names of the families stand for the
/// engine and the build.
std::string CacheKey(const std::string& problem, const Target& target, const Signature& signature,
                     const std::vector<Family>& families) {
  constexpr int kRevision = 7;  // Of our own kernels; a new one has them all timed again.
  std::string names;
  for (const Family& family : families) names += family.name + '/';
  const std::optional<CudnnVersion> cudnn = CudnnVersions();
  std::string key = Text(
      kRevision, ' ', CurrentGpuInfo().name, " code ", CompiledCapability(), " families ",
      std::hash<std::string>()(names), " workspace ", target.policy.workspace_mb,
      target.policy.deterministic ? " deterministic" : "", " cudnn ", cudnn ? cudnn->loaded : 0,
      " cublas ", cublasLtGetVersion(), ' ', PrecisionName(target.precision), ' ', problem);
  for (const auto* operands : {&signature.in, &signature.out}) {
    for (const TensorDesc& desc : *operands) key += Text(", ", desc);
  }
  return key;
}

/// The search for one problem's kernel.
class Search {
 public:
  Search(const std::string& key, const Target& target, const FamilyList& families)
      : key_(key), limit_(target.policy.workspace_bytes()), families_(families) {}

  std::optional<Kernel> First() const {
    std::optional<Kernel> first;
    ForEachKernel([&](const TuningCache::Choice&, const Kernel& kernel) {
      first = kernel;
      return false;
    });
    return first;
  }

  std::optional<Kernel> FromCache() const {
    const auto choice = TuningCache::Default().Find(key_);
    if (!choice) return std::nullopt;
    for (const Family& family : families_(choice->halvings)) {
      if (family.name != choice->family) continue;
      const std::vector<Candidate> candidates = family.list();
      if (choice->index >= std::ssize(candidates)) break;
      std::optional<Kernel> kernel = Build(family, candidates[choice->index]);
      if (kernel && kernel->note == choice->note && kernel->workspace_bytes <= limit_)
        return kernel;
    }
    return std::nullopt;
  }

  std::optional<Kernel> Autotune(KernelTimer timer) const {
    const std::vector<Kernel> compiling = StartCompiling(families_(0));
    std::optional<Kernel> winner;
    TuningCache::Choice won;
    double best = kNever;
    std::exception_ptr out_of_memory;
    ForEachKernel([&](const TuningCache::Choice& choice, const Kernel& kernel) {
      try {
        const double time = timer.Time(kernel, best);
        VLOG(1) << key_ << ": #" << choice.index << ' ' << kernel.note << ", "
                << (kernel.workspace_bytes >> 20) << " MiB, " << time << " ms";
        if (time < best) std::tie(best, winner, won) = std::tie(time, kernel, choice);
      } catch (const OutOfGpuMemory&) {
        out_of_memory = std::current_exception();
      } catch (const DeviceError& error) {
        VLOG(1) << key_ << ": " << kernel.note << " does not run: " << error.what();
        Synchronize();  // Throws if the fault outlasts that one kernel.
      }
      return true;
    });
    if (out_of_memory && !winner) std::rethrow_exception(out_of_memory);
    // With more memory free, another might have won.
    if (winner && !out_of_memory) TuningCache::Default().Add(key_, won);
    return winner;
  }

 private:
  static std::optional<Kernel> Build(const Family& family, const Candidate& candidate) {
    std::optional<Kernel> kernel = candidate();
    if (!kernel) return std::nullopt;
    kernel->note = family.name + ' ' + kernel->note;
    if (!family.engine.empty()) kernel->engine = family.engine;
    return kernel;
  }

  /// Visits the kernels whose workspace is within the limit, until `visit` returns false. If a
  /// family's first kernel is over the limit, the family is tried again on parts of the batch.
  template <typename Visit>
  void ForEachKernel(Visit visit) const {
    constexpr int kMostTooLarge = 4;  // cuDNN has hundreds, and takes its time to build each.
    std::set<std::string> over_limit;
    for (int halvings = 0; halvings == 0 || !over_limit.empty(); ++halvings) {
      const std::set<std::string> again = std::exchange(over_limit, {});
      for (const Family& family : families_(halvings)) {
        if (halvings > 0 && !again.contains(family.name)) continue;
        const std::vector<Candidate> candidates = family.list();
        int tried = 0;
        int too_large = 0;
        for (int i = 0;
             i < std::ssize(candidates) && tried < family.tries && too_large < kMostTooLarge; ++i) {
          const std::optional<Kernel> kernel = Build(family, candidates[i]);
          if (!kernel) continue;
          if (kernel->workspace_bytes > limit_) {
            if (tried == 0) over_limit.insert(family.name);
            ++too_large;
            continue;
          }
          ++tried;
          if (!visit({family.name, i, halvings, kernel->note}, *kernel)) return;
        }
      }
    }
  }

  const std::string& key_;
  size_t limit_;
  const FamilyList& families_;
};

}  // namespace

std::vector<Kernel> StartCompiling(const std::vector<Family>& families) {
  std::vector<Kernel> kernels;
  for (const Family& family : families) {
    if (!family.compiles) continue;
    const std::vector<Candidate> candidates = family.list();
    for (int i = 0; i < std::min<int64_t>(std::ssize(candidates), family.tries); ++i) {
      if (std::optional<Kernel> kernel = candidates[i]()) kernels.push_back(std::move(*kernel));
    }
  }
  return kernels;
}

bool NeedsTuning(const std::string& problem, const Target& target, const Signature& signature,
                 double operations, const FamilyList& families) {
  return IsTimed(target, operations) &&
         !TuningCache::Default().Find(CacheKey(problem, target, signature, families(0)));
}

Kernel Tune(const std::string& problem, const Target& target, const Signature& signature,
            double operations, const FamilyList& families) {
  const std::string key = CacheKey(problem, target, signature, families(0));
  // Layers of one shape, and the plans of one net, share a kernel for as long as any holds it.
  thread_local std::map<std::pair<int, std::string>, std::weak_ptr<const Kernel>> alive;
  std::erase_if(alive, [](const auto& entry) { return entry.second.expired(); });
  const std::pair place(CurrentGpu(), key);
  std::shared_ptr<const Kernel> shared = alive[place].lock();
  if (!shared) {
    const Search search(key, target, families);
    const bool timed = IsTimed(target, operations);
    std::optional<Kernel> kernel = timed ? search.FromCache() : search.First();
    if (!kernel && timed) kernel = search.Autotune(KernelTimer(target, signature));
    if (!kernel) {
      throw DeviceError("no GPU kernel of engine ", EngineName(target.policy.engine),
                        " can run this problem: ", key);
    }
    // Two threads' nets may come to share it, and a library's kernel sets attributes as it runs.
    kernel->run = [run = std::move(kernel->run),
                   mutex = std::make_shared<std::mutex>()](const Launch& launch) {
      const std::scoped_lock lock(*mutex);
      run(launch);
    };
    alive[place] = shared = std::make_shared<const Kernel>(std::move(*kernel));
  }
  Kernel borrowed = *shared;
  borrowed.run = [shared](const Launch& launch) { shared->run(launch); };
  return borrowed;
}

std::vector<Candidate> Transform(std::vector<Candidate> candidates,
                                 const std::function<Kernel(const Kernel&)>& wrap) {
  for (Candidate& candidate : candidates) {
    candidate = [wrap, build = candidate]() -> std::optional<Kernel> {
      std::optional<Kernel> kernel = build();
      return kernel ? std::optional(wrap(*kernel)) : std::nullopt;
    };
  }
  return candidates;
}

std::vector<Family> Transform(std::vector<Family> families, const std::string& prefix,
                              const std::function<Kernel(const Kernel&)>& wrap) {
  for (Family& family : families) {
    family.name.insert(0, prefix);
    family.list = [wrap, list = family.list] { return Transform(list(), wrap); };
  }
  return families;
}

}  // namespace caffe::core::cuda
