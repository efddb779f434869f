#include "caffe/backend/cuda/convolution/convolution.hpp"

#include <numeric>
#include <set>
#include <utility>

#include "caffe/backend/cuda/convolution/batch_parts.hpp"
#include "caffe/backend/cuda/convolution/channel_view_copy.hpp"
#include "caffe/backend/cuda/convolution/depthwise.hpp"
#include "caffe/backend/cuda/convolution/nested_launch.hpp"
#include "caffe/backend/cuda/convolution/small_images.hpp"
#include "caffe/backend/cuda/convolution/space_to_depth.hpp"
#include "caffe/backend/cuda/convolution/widening.hpp"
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

/// cuDNN can neither keep a result in fp32, nor add to a data gradient before it rounds to 16 bits.
/// An addend below the last digit of a 16-bit float would be lost, and the term from a folded
/// BatchNorm's statistics is that small.
bool NeedsMorePrecisionThanCudnn(const Problem& p) {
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

/// The families that run the problem as it is. Where nothing is timed, the first usable one is
/// taken.
std::vector<Family> DirectFamilies(const Problem& p, const Target& target, Engine engine) {
  const OptionalKernels& optional = OptionalKernels::Get();
  if (MayHangCudnn(p)) engine = Engine::kCaffe;
  const bool ours = engine != Engine::kCudnn;
  std::vector<Family> families;
  if (ours && optional.hopper != nullptr)
    families.push_back({"Hopper", [=] { return optional.hopper(p); }});
  if (p.fused_region) return families;
  if (p.geometry.is_product() && (ours || NeedsMorePrecisionThanCudnn(p))) {
    const auto through = [target](const Problem& part) { return ThroughMatmul(part, target); };
    families.push_back({p.epilogue.Head().empty() ? "cuBLASLt" : "fused cuBLASLt",
                        WithRestOfEpilogue(p, /*does_head=*/true, through), 4, "cuBLASLt"});
  }
  if (engine != Engine::kCaffe && !NeedsMorePrecisionThanCudnn(p))
    Append(families, optional.cudnn(p, target));
  if (ours) {
    families.push_back({"narrow", [=] { return portable::NarrowCandidates(p, target); }});
    families.push_back({"portable", [=] { return portable::TiledCandidates(p, target); }});
  }
  return families;
}

/// Runs `inner`, a kernel for the space-to-depth problem, on rearranged copies in the workspace.
Kernel WithSpaceToDepth(const SpaceToDepth& to_depth, Direction direction, const Kernel& inner) {
  return WrapKernel(
      inner, {to_depth.image().bytes(), to_depth.weights().bytes()}, [=](NestedLaunch& nested) {
        const Launch& launch = nested.launch;
        void* const weights = nested.scratch[1];
        to_depth.RearrangeImage(launch.in(0), nested.inputs[0] = nested.scratch[0], launch.stream);
        if (direction == Direction::kForward) {
          to_depth.RearrangeWeights(launch.in(1), nested.inputs[1] = weights, launch.stream);
          return nested.run_inner();
        }
        nested.outputs[0] = weights;
        nested.run_inner();
        to_depth.RestoreWeights(weights, launch.out(), launch.stream);
      });
}

std::vector<Family> SpaceToDepthFamilies(const Problem& p, const Target& target, Engine engine) {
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
    const SpaceToDepth to_depth(g, p.x, p.y, patch);
    // Beyond the size of the result, writing the patches out costs more than it can save.
    if (to_depth.image().shape.count() > std::min(2 * p.y.shape.count(), kMostGpuElements))
      continue;
    const Problem rearranged{p.direction, to_depth.geometry(), to_depth.image(), to_depth.weights(),
                             p.y,         p.epilogue,          p.fused_region};
    Append(families,
           Transform(DirectFamilies(rearranged, target, engine),
                     Text(patch[0], 'x', patch[1], " patches, "), [=](const Kernel& kernel) {
                       return WithSpaceToDepth(to_depth, rearranged.direction, kernel);
                     }));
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
             return WithEpiloguePass(widening.WrapKernel(kernel), p.direction, rest, p.finished());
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
    if (!p.fused_region)
      families.push_back({"small images", [=] { return SmallImageCandidates(p); }});
  }
  Append(families, SpaceToDepthFamilies(p, target, engine));
  Append(families, DirectFamilies(p, target, engine));
  if (engine != Engine::kCudnn) Append(families, WidenedFamilies(p, target));
  return families;
}

/// Runs `inner`, a kernel for a dense y, on a dense copy of the channel view y in the workspace.
Kernel WithDenseCopy(const Problem& p, const Kernel& inner) {
  return WrapKernel(inner, {p.y.bytes()}, [=](NestedLaunch& nested) {
    const Launch& launch = nested.launch;
    void* const dense = nested.scratch[0];
    if (p.direction == Direction::kForward) {
      nested.outputs[0] = dense;
      nested.run_inner();
      return CopyIntoChannelView(p.y, launch.out(), dense, launch.stream);
    }
    void*& dy = nested.inputs[p.direction == Direction::kDataGrad ? 0 : 1];
    CopyOutOfChannelView(p.y, std::exchange(dy, dense), dense, launch.stream);
    nested.run_inner();
  });
}

std::vector<Family> ChannelViewFamilies(const Problem& p, const Target& target, Engine engine) {
  Problem dense = p;
  dense.y.layout.pitch = 0;
  std::vector<Family> families = DirectFamilies(p, target, engine);
  for (Family& copied : Transform(DenseFamilies(dense, target, engine), "copied, ",
                                  [=](const Kernel& kernel) { return WithDenseCopy(p, kernel); })) {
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
    if (!rest.empty() && p.finished().layout.pitch != 0)
      return {};  // The pass cannot write a view.
    return Transform(product(part), [=](const Kernel& kernel) {
      return WithEpiloguePass(kernel, p.direction, rest, p.finished());
    });
  };
}

std::vector<Family> FamiliesFor(const Problem& problem, const Target& target, int halvings) {
  if (halvings > 0) {
    if (problem.fused_region) return {};
    const std::optional<Problem> part = BatchPart(problem, halvings);
    if (!part) return {};
    return Transform(FamiliesFor(*part, target), "", [problem, part](const Kernel& kernel) {
      return InParts(problem, *part, kernel);
    });
  }
  const Engine engine = EngineFor(problem, target);
  return problem.y.layout.pitch != 0 ? ChannelViewFamilies(problem, target, engine)
                                     : DenseFamilies(problem, target, engine);
}

}  // namespace caffe::core::cuda
