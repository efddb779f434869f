#include "caffe/backend/cuda/convolution/convolution.hpp"

#include <numeric>
#include <set>
#include <utility>

#include "caffe/backend/cuda/convolution/batch_parts.hpp"
#include "caffe/backend/cuda/convolution/depthwise.hpp"
#include "caffe/backend/cuda/convolution/patches.hpp"
#include "caffe/backend/cuda/convolution/relay.hpp"
#include "caffe/backend/cuda/convolution/small_images.hpp"
#include "caffe/backend/cuda/convolution/widening.hpp"
#include "caffe/backend/cuda/convolution/window_copy.hpp"
#include "caffe/backend/cuda/matmul.hpp"
#include "caffe/backend/cuda/portable/kernels.hpp"
#include "caffe/backend/cuda/tuning/engines.hpp"
#include "caffe/base/log.hpp"
#include "caffe/error.hpp"

namespace caffe::core::cuda {
namespace {

using Problem = ConvolutionProblem;

void Append(std::vector<Family>& families, std::vector<Family> more) {
  std::ranges::move(more, std::back_inserter(families));
}

/// The user's choice goes before the layer's.
Engine EngineFor(const Problem& p, const Target& target) {
  const Engine chosen = target.policy.engine;
  const Engine asked = chosen != Engine::kAuto ? chosen : p.geometry.engine;
  if (OptionalKernels::Get().cudnn != nullptr) return asked;
  if (chosen == Engine::kCudnn)
    throw DeviceError("the engine is cudnn, but this build has USE_CUDNN off; use auto or caffe");
  if (asked == Engine::kCudnn) {
    LOG_FIRST_N(WARNING, 1) << "A layer asks for engine CUDNN, but this build has USE_CUDNN off; "
                            << "such layers run on engine CAFFE";
  }
  return Engine::kCaffe;
}

std::vector<Candidate> ThroughMatmul(const Problem& p, const Target& target) {
  const int64_t pixels = p.y.shape.batch() * p.y.shape.pixels();
  const int64_t in = p.x.shape[1];
  const int64_t out = p.y.shape[1];
  Matmul matmul{out, in, pixels, {1, true}, {0, false}};
  matmul.unrounded = p.weights.dtype != p.x.dtype;
  if (p.direction == Direction::kForward) {
    matmul = {pixels, out, in, {0, false}, {1, true}, p.epilogue.bias, p.epilogue.relu};
    if (p.epilogue.addend) matmul.addend = Convolution::kAddend;
  } else if (p.direction == Direction::kDataGrad) {
    matmul = {pixels, in, out, {0, false}, {1, false}};
    if (p.epilogue.addend) matmul.addend = ConvolutionDataGrad::kAddend;
  }
  (p.direction == Direction::kForward ? matmul.result_pitch : matmul.left_pitch) = p.y.layout.pitch;
  return MatmulCandidates(matmul, target);
}

/// cuDNN neither leaves a result unrounded, nor adds to a data gradient before it rounds. An addend
/// that is below the last digit of halves, as that of a folded BatchNorm's statistics is, would be
/// lost.
bool TooFineForCudnn(const Problem& p) {
  const bool adds_halves =
      p.direction == Direction::kDataGrad && p.epilogue.addend && IsHalf(p.x.dtype);
  return p.geometry.is_product() && (adds_halves || p.weights.dtype != p.x.dtype);
}

/// On Hopper, an engine of cuDNN 9.14 never returns from such a data gradient in tf32.
bool MayHangCudnn(const Problem& p) {
  if (p.direction != Direction::kDataGrad) return false;
  for (int axis = 0; axis < p.geometry.rank(); ++axis) {
    if (std::gcd(p.geometry.stride[axis], p.geometry.dilation[axis]) > 1) return true;
  }
  return false;
}

/// In the order that counts where nothing is timed.
std::vector<Family> DirectFamilies(const Problem& p, const Target& target, Engine engine) {
  const OptionalKernels& optional = OptionalKernels::Get();
  if (MayHangCudnn(p)) engine = Engine::kCaffe;
  const bool ours = engine != Engine::kCudnn;
  std::vector<Family> families;
  if (ours && optional.hopper != nullptr)
    families.push_back({"Hopper", [=] { return optional.hopper(p); }});
  if (p.hosted) return families;
  if (p.geometry.is_product() && (ours || TooFineForCudnn(p))) {
    const auto through = [target](const Problem& part) { return ThroughMatmul(part, target); };
    families.push_back({p.epilogue.Head().empty() ? "cuBLASLt" : "fused cuBLASLt",
                        WithRestOfEpilogue(p, /*does_head=*/true, through), 4, "cuBLASLt"});
  }
  if (engine != Engine::kCaffe && !TooFineForCudnn(p)) Append(families, optional.cudnn(p, target));
  if (ours) {
    families.push_back({"narrow", [=] { return portable::NarrowCandidates(p, target); }});
    families.push_back({"portable", [=] { return portable::TiledCandidates(p, target); }});
  }
  return families;
}

/// Runs `inner`, a kernel for the folded problem, on folded copies in the workspace.
Kernel AroundFold(const PatchFold& fold, Direction direction, const Kernel& inner) {
  return Around(inner, {fold.image().bytes(), fold.weights().bytes()}, [=](Relay& relay) {
    const Launch& launch = relay.launch;
    void* const weights = relay.scratch[1];
    fold.FoldImage(launch.in(0), relay.inputs[0] = relay.scratch[0], launch.stream);
    if (direction == Direction::kForward) {
      fold.FoldWeights(launch.in(1), relay.inputs[1] = weights, launch.stream);
      return relay.run_inner();
    }
    relay.outputs[0] = weights;
    relay.run_inner();
    fold.UnfoldWeights(weights, launch.out(), launch.stream);
  });
}

std::vector<Family> FoldedFamilies(const Problem& p, const Target& target, Engine engine) {
  const ConvGeometry& g = p.geometry;
  if (p.direction == Direction::kDataGrad || g.rank() != 2 || g.groups != 1 || p.x.shape[1] >= 8 ||
      g.dilation != std::vector<int64_t>{1, 1} || target.precision == Precision::kFp32 ||
      p.weights.dtype != p.x.dtype ||
      (p.direction == Direction::kWeightGrad && !p.epilogue.empty())) {
    return {};
  }
  std::vector<Family> families;
  for (const auto& patch : std::set<std::array<int64_t, 2>>{
           {g.stride[0], g.stride[1]}, {g.stride[0], g.kernel[1]}, {g.kernel[0], g.kernel[1]}}) {
    const PatchFold fold(g, p.x, p.y, patch);
    // Beyond the size of the result, writing the patches out costs more than it can save.
    if (fold.image().shape.count() > std::min(2 * p.y.shape.count(), kMostGpuElements)) continue;
    const Problem folded{p.direction, fold.geometry(), fold.image(), fold.weights(),
                         p.y,         p.epilogue,      p.hosted};
    Append(families,
           Transform(
               DirectFamilies(folded, target, engine), Text(patch[0], 'x', patch[1], " patches, "),
               [=](const Kernel& kernel) { return AroundFold(fold, folded.direction, kernel); }));
  }
  return families;
}

/// Only Hopper's kernels and cuBLASLt are fast enough to make up for the zeros.
std::vector<Family> WidenedFamilies(const Problem& p, const Target& target) {
  std::vector<Family> families;
  for (const Widening& widening : Widening::Of(p)) {
    std::vector<Family> wide = DirectFamilies(widening.wide(), target, Engine::kCaffe);
    std::erase_if(wide, [](const Family& family) {
      return family.name == "narrow" || family.name == "portable";
    });
    const Epilogue rest = widening.joins_pixels() ? p.epilogue.Tail() : Epilogue{};
    Append(families, Transform(std::move(wide), widening.name(), [=](const Kernel& kernel) {
             return WithEpiloguePass(widening.Around(kernel), p.direction, rest, p.finished());
           }));
  }
  return families;
}

/// A kernel of ours that does the whole epilogue, and the same followed by a pass that does.
std::vector<Candidate> DepthwiseCandidates(const Problem& p) {
  std::vector<Candidate> candidates;
  for (const DepthwiseTiling& tile : DepthwiseTilings(p))
    candidates.push_back(Built(MakeDepthwise(p, tile)));
  if (p.epilogue.Tail().empty()) return candidates;
  const Problem bare = p.With({});
  candidates.push_back(Built(WithEpiloguePass(MakeDepthwise(bare, DepthwiseTilings(bare).front()),
                                              p.direction, p.epilogue, p.finished())));
  return candidates;
}

std::vector<Family> DenseFamilies(const Problem& p, const Target& target, Engine engine) {
  std::vector<Family> families;
  if (engine != Engine::kCudnn) {
    if (!DepthwiseTilings(p.With({})).empty())
      families.push_back({"depthwise", [=] { return DepthwiseCandidates(p); }});
    if (!p.hosted) families.push_back({"small images", [=] { return SmallImageCandidates(p); }});
  }
  Append(families, FoldedFamilies(p, target, engine));
  Append(families, DirectFamilies(p, target, engine));
  if (engine != Engine::kCudnn) Append(families, WidenedFamilies(p, target));
  return families;
}

/// Runs `inner`, a kernel for a dense y, on a copy of the window in the workspace.
Kernel AroundWindow(const Problem& p, const Kernel& inner) {
  return Around(inner, {p.y.bytes()}, [=](Relay& relay) {
    const Launch& launch = relay.launch;
    void* const dense = relay.scratch[0];
    if (p.direction == Direction::kForward) {
      relay.outputs[0] = dense;
      relay.run_inner();
      return CopyIntoWindow(p.y, launch.out(), dense, launch.stream);
    }
    void*& dy = relay.inputs[p.direction == Direction::kDataGrad ? 0 : 1];
    CopyOutOfWindow(p.y, std::exchange(dy, dense), dense, launch.stream);
    relay.run_inner();
  });
}

std::vector<Family> WindowFamilies(const Problem& p, const Target& target, Engine engine) {
  Problem dense = p;
  dense.y.layout.pitch = 0;
  std::vector<Family> families = DirectFamilies(p, target, engine);
  for (Family& copied : Transform(DenseFamilies(dense, target, engine), "copied, ",
                                  [=](const Kernel& kernel) { return AroundWindow(p, kernel); })) {
    copied.tries = 1;
    families.push_back(std::move(copied));
  }
  return families;
}

}  // namespace

CandidateList WithRestOfEpilogue(const Problem& p, bool does_head, const CandidatesFor& product) {
  const Problem part = p.With(does_head ? p.epilogue.Head() : Epilogue{});
  const Epilogue rest = does_head ? p.epilogue.Tail() : p.epilogue;
  return [=]() -> std::vector<Candidate> {
    if (!rest.empty() && p.finished().layout.pitch != 0) return {};  // The pass takes no window.
    return Transform(product(part), [=](const Kernel& kernel) {
      return WithEpiloguePass(kernel, p.direction, rest, p.finished());
    });
  };
}

std::vector<Family> FamiliesFor(const Problem& problem, const Target& target, int halvings) {
  if (halvings > 0) {
    if (problem.hosted) return {};
    const std::optional<Problem> part = BatchPart(problem, halvings);
    if (!part) return {};
    return Transform(FamiliesFor(*part, target), "", [problem, part](const Kernel& kernel) {
      return InParts(problem, *part, kernel);
    });
  }
  const Engine engine = EngineFor(problem, target);
  return problem.y.layout.pitch != 0 ? WindowFamilies(problem, target, engine)
                                     : DenseFamilies(problem, target, engine);
}

}  // namespace caffe::core::cuda
