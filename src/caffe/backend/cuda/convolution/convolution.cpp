#include "caffe/backend/cuda/convolution/convolution.hpp"

#include <numeric>
#include <set>
#include <utility>

#include "caffe/backend/cuda/convolution/batch_parts.hpp"
#include "caffe/backend/cuda/convolution/depthwise.hpp"
#include "caffe/backend/cuda/convolution/few_channels.hpp"
#include "caffe/backend/cuda/convolution/nested_launch.hpp"
#include "caffe/backend/cuda/convolution/small_images.hpp"
#include "caffe/backend/cuda/convolution/space_to_depth.hpp"
#include "caffe/backend/cuda/convolution/widening.hpp"
#include "caffe/backend/cuda/kernels/channel_view_copy.hpp"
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
  matmul.left_pitch = (p.direction == Direction::kForward ? p.x : p.y).layout.pitch;
  if (p.direction != Direction::kWeightGrad) matmul.result_pitch = p.finished().layout.pitch;
  if (p.direction == Direction::kWeightGrad && p.x.layout.pitch != 0) return {};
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

/// A family that only some problems gain from is not worth its compiler's time for a small one.
Family CompiledIfLarge(const std::string& name, const Problem& p,
                       std::vector<Candidate> (*candidates)(const Problem&)) {
  constexpr double kWorthCompiling = 5e8;
  return {name, [=] { return candidates(p); }, p.operations() >= kWorthCompiling ? 4 : 0, "",
          /*compiles=*/true};
}

/// The families that run the problem as it is. Where nothing is timed, the first usable one is
/// taken.
std::vector<Family> DirectFamilies(const Problem& p, const Target& target, Engine engine) {
  const OptionalKernels& optional = OptionalKernels::Get();
  if (MayHangCudnn(p)) engine = Engine::kCaffe;
  const bool ours = engine != Engine::kCudnn;
  std::vector<Family> families;
  // In tf32, one product on tensor cores does what would take those three.
  if (ours && optional.hopper != nullptr && target.precision != Precision::kTf32) {
    if (!p.prologue && !p.sparse_addend) {
      families.push_back({.name = "Hopper",
                          .list = [=] { return optional.hopper(p); },
                          .compiles = p.fused_region != nullptr});
    }
    if (!p.joined.present()) families.push_back(CompiledIfLarge("halo", p, optional.halo));
  }
  if (p.fused()) return families;
  if (p.geometry.is_product() && (ours || NeedsMorePrecisionThanCudnn(p))) {
    const auto through = [target](const Problem& part) { return ThroughMatmul(part, target); };
    families.push_back({p.epilogue.Head().empty() ? "cuBLASLt" : "fused cuBLASLt",
                        WithRestOfEpilogue(p, /*does_head=*/true, through), 4, "cuBLASLt"});
  }
  // cuDNN's fp32 uses no tensor cores, and timing it on a large problem takes seconds.
  constexpr double kLarge = 1e10;
  if (ours && target.precision == Precision::kFp32 && p.operations() > kLarge &&
      std::min(p.weights.shape[1], p.weights.shape[0] / p.geometry.groups) >= 32 &&
      optional.hopper != nullptr && !optional.hopper(p).empty()) {
    engine = Engine::kCaffe;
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
      g.dilation != std::vector<int64_t>{1, 1} || p.weights.dtype != p.x.dtype || p.prologue ||
      (p.direction == Direction::kWeightGrad && !p.epilogue.empty())) {
    return {};
  }
  std::vector<Family> families;
  const bool fp32 = target.precision == Precision::kFp32;
  std::set<std::array<int64_t, 2>> patches = {
      {g.stride[0], g.stride[1]}, {g.stride[0], g.kernel[1]}, {g.kernel[0], g.kernel[1]}};
  if (fp32) patches.insert({g.kernel[0], 1});
  for (const auto& patch : patches) {
    // The zeros that pad the weights would turn an infinite neighbour into NaN.
    const bool padded = g.kernel[0] % patch[0] != 0 || g.kernel[1] % patch[1] != 0;
    if (padded && fp32 && p.direction == Direction::kForward) continue;
    const SpaceToDepth to_depth(g, p.x, p.y, patch);
    // Beyond the size of the result, writing the patches out costs more than it can save.
    if (to_depth.image().shape.count() > std::min(2 * p.y.shape.count(), kMostGpuElements))
      continue;
    const Problem rearranged{p.direction, to_depth.geometry(), to_depth.image(), to_depth.weights(),
                             p.y,         p.epilogue,          p.fused_region};
    std::vector<Family> direct = DirectFamilies(rearranged, target, engine);
    std::erase_if(direct, [](const Family& family) { return family.name == "halo"; });
    Append(families, Transform(std::move(direct), Text(patch[0], 'x', patch[1], " patches, "),
                               [=](const Kernel& kernel) {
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
    candidates.emplace_back([=] { return MakeDepthwise(p, tile); });
  if (p.epilogue.Tail().empty()) return candidates;
  const Problem bare = p.With({});
  candidates.emplace_back([=] {
    return WithEpiloguePass(MakeDepthwise(bare, DepthwiseTilings(bare).front()), p.direction,
                            p.epilogue, p.finished());
  });
  return candidates;
}

std::vector<Family> AllFamilies(const Problem& p, const Target& target, Engine engine) {
  std::vector<Family> families;
  if (engine != Engine::kCudnn) {
    if (!DepthwiseTilings(p.With({})).empty())
      families.push_back(
          {.name = "depthwise", .list = [=] { return DepthwiseCandidates(p); }, .compiles = true});
    families.push_back(CompiledIfLarge("few channels", p, FewChannelCandidates));
    if (!p.fused()) families.push_back({"small images", [=] { return SmallImageCandidates(p); }});
  }
  Append(families, SpaceToDepthFamilies(p, target, engine));
  Append(families, DirectFamilies(p, target, engine));
  if (engine != Engine::kCudnn) Append(families, WidenedFamilies(p, target));
  return families;
}

/// Runs `inner`, a kernel for dense images, on copies of the channel views in the workspace.
Kernel WithDenseCopies(const Problem& p, const Kernel& inner) {
  // The two inputs, then the result.
  std::array<TensorDesc, 3> operands = {p.x, p.weights, p.y};
  if (p.direction == Direction::kDataGrad) std::swap(operands[0], operands[2]);
  if (p.direction == Direction::kWeightGrad) std::swap(operands[1], operands[2]);
  std::vector<size_t> bytes;
  bytes.reserve(operands.size());
  for (const TensorDesc& desc : operands)
    bytes.push_back(desc.layout.pitch != 0 ? desc.bytes() : 0);
  return WrapKernel(inner, bytes, [=](NestedLaunch& nested) {
    const Launch& launch = nested.launch;
    for (int i = 0; i < 2; ++i) {
      if (bytes[i] == 0) continue;
      nested.inputs[i] = nested.scratch[i];
      CopyOutOfChannelView(operands[i], launch.in(i), nested.scratch[i], launch.stream);
    }
    if (bytes[2] == 0) return nested.run_inner();
    nested.outputs[0] = nested.scratch[2];
    nested.run_inner();
    CopyIntoChannelView(operands[2], launch.out(), nested.scratch[2], launch.stream);
  });
}

/// For the kernels that cannot work on a problem's channel views, or only slowly.
std::vector<Family> CopyingFamilies(const Problem& p, const Target& target, Engine engine) {
  if (p.fused()) return {};
  Problem dense = p;
  dense.x.layout.pitch = dense.y.layout.pitch = 0;
  std::vector<Family> families = AllFamilies(dense, target, engine);
  std::erase_if(families, [](const Family& family) {
    return family.name == "Hopper" || family.name == "halo" || family.name == "portable";
  });
  for (Family& family : families) family.tries = std::min(family.tries, 1);
  return Transform(std::move(families), "copied, ",
                   [=](const Kernel& kernel) { return WithDenseCopies(p, kernel); });
}

}  // namespace

CandidateList WithRestOfEpilogue(const Problem& p, bool does_head, const CandidatesFor& product) {
  const Problem part = p.With(does_head ? p.epilogue.Head() : Epilogue{});
  const Epilogue rest = does_head ? p.epilogue.Tail() : p.epilogue;
  return [=] {
    return Transform(product(part), [=](const Kernel& kernel) {
      return WithEpiloguePass(kernel, p.direction, rest, p.finished());
    });
  };
}

std::vector<Family> FamiliesFor(const Problem& problem, const Target& target, int halvings) {
  if (halvings > 0) {
    if (problem.fused()) return {};
    const std::optional<Problem> part = BatchPart(problem, halvings);
    if (!part) return {};
    return Transform(FamiliesFor(*part, target), "", [problem, part](const Kernel& kernel) {
      return InParts(problem, *part, kernel);
    });
  }
  const Engine engine = EngineFor(problem, target);
  if (problem.joined.present() || problem.sparse_addend)
    return DirectFamilies(problem, target, engine);
  std::vector<Family> families = AllFamilies(problem, target, engine);
  if (problem.HasView()) Append(families, CopyingFamilies(problem, target, engine));
  return families;
}

}  // namespace caffe::core::cuda
