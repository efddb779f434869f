#include "caffe/backend/cuda/tuner.hpp"

#include <glog/logging.h>

#include <limits>
#include <map>

#include "caffe/backend/cuda/libraries.hpp"
#include "caffe/backend/cuda/tuning_cache.hpp"
#include "caffe/device/memory.hpp"
#include "caffe/error.hpp"
#include "caffe/ops/random.hpp"

namespace caffe::core::cuda {
namespace {

constexpr double kWorthTiming = 2e7;
constexpr size_t kMostWorkspace = size_t{1} << 30;
constexpr double kNever = std::numeric_limits<double>::infinity();

/// Operands to time kernels on. They are random, because zeros run faster than real data.
class Track {
 public:
  Track(const Target& target, const Signature& signature) {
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

  /// Milliseconds a run; a rough figure will do for a kernel that is far slower than `best`.
  double Time(const Kernel& kernel, double best) {
    workspace_.Reserve(Device::kGpu, kernel.workspace_bytes);
    const auto run = [&](Stream stream) {
      kernel.run({Device::kGpu, stream, inputs_, outputs_, workspace_.data(), nullptr});
    };
    // The first run also loads the code, which takes well under 200 ms.
    if (const double first = Elapsed([&] { run(kMainStream); }); first > 2 * best + 200)
      return first;
    const double rough = Elapsed([&] { run(kMainStream); });
    if (rough > 1.3 * best + 0.05) return rough;

    // As a graph, as it will run: the libraries' host time would hide that of a short kernel.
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

std::string CacheKey(const std::string& problem, const Target& target, const Signature& signature) {
  // The number in front changes whenever the families or their order do.
  std::string key = Text("3 ", CurrentGpuInfo().name, " cudnn ", cudnnGetVersion(), " cublas ",
                         cublasLtGetVersion(), ' ', PrecisionName(target.precision), ' ', problem);
  for (const auto* operands : {&signature.in, &signature.out}) {
    for (const TensorDesc& desc : *operands) key += Text(", ", desc);
  }
  return key;
}

std::optional<Kernel> Build(const Family& family, const Candidate& candidate) {
  std::optional<Kernel> kernel = candidate();
  if (!kernel || kernel->workspace_bytes > kMostWorkspace) return std::nullopt;
  kernel->note = family.name + ' ' + kernel->note;
  return kernel;
}

std::optional<Kernel> Recall(const std::string& key, const std::vector<Family>& families) {
  const auto choice = TuningCache::Default().Find(key);
  for (const Family& family : families) {
    if (!choice || family.name != choice->family) continue;
    const std::vector<Candidate> candidates = family.list();
    if (choice->index < std::ssize(candidates)) return Build(family, candidates[choice->index]);
  }
  return std::nullopt;
}

std::optional<Kernel> First(const std::vector<Family>& families) {
  for (const Family& family : families) {
    for (const Candidate& candidate : family.list()) {
      if (auto kernel = Build(family, candidate)) return kernel;
    }
  }
  return std::nullopt;
}

std::optional<Kernel> Race(const std::string& key, Track track,
                           const std::vector<Family>& families) {
  std::optional<Kernel> winner;
  TuningCache::Choice choice;
  double best = kNever;
  for (const Family& family : families) {
    const std::vector<Candidate> candidates = family.list();
    for (int i = 0, tried = 0; i < std::ssize(candidates) && tried < family.tries; ++i) {
      std::optional<Kernel> kernel = Build(family, candidates[i]);
      if (!kernel) continue;
      ++tried;
      try {
        const double time = track.Time(*kernel, best);
        VLOG(1) << key << ": #" << i << ' ' << kernel->note << ", "
                << (kernel->workspace_bytes >> 20) << " MiB, " << time << " ms";
        if (time >= best) continue;
        best = time;
        winner = std::move(kernel);
        choice = {family.name, i};
      } catch (const DeviceError& error) {
        VLOG(1) << key << ": " << kernel->note << " does not run: " << error.what();
        Synchronize();  // Throws if the fault outlasts that one kernel.
      }
    }
  }
  if (winner) TuningCache::Default().Add(key, choice);
  return winner;
}

}  // namespace

Kernel Tune(const std::string& problem, const Target& target, const Signature& signature,
            double operations, const std::vector<Family>& families) {
  const std::string key = CacheKey(problem, target, signature);
  // Layers of one shape, and the plans of one net, share a kernel for as long as any holds it.
  thread_local std::map<std::pair<int, std::string>, std::weak_ptr<const Kernel>> alive;
  std::erase_if(alive, [](const auto& entry) { return entry.second.expired(); });
  std::weak_ptr<const Kernel>& known = alive[{CurrentGpu(), key}];
  std::shared_ptr<const Kernel> shared = known.lock();
  if (!shared) {
    std::optional<Kernel> kernel =
        operations < kWorthTiming ? First(families) : Recall(key, families);
    if (!kernel) kernel = Race(key, Track(target, signature), families);
    if (!kernel) throw DeviceError("no GPU kernel can run this problem: ", key);
    known = shared = std::make_shared<const Kernel>(std::move(*kernel));
  }
  return {[shared](const Launch& launch) { shared->run(launch); }, shared->workspace_bytes,
          shared->note};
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
