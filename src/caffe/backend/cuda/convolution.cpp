#include "caffe/backend/cuda/convolution.hpp"

#include <set>
#include <utility>

#include "caffe/backend/cuda/cudnn_graph.hpp"
#include "caffe/backend/cuda/depthwise.hpp"
#include "caffe/backend/cuda/hopper/candidates.hpp"
#include "caffe/backend/cuda/matmul.hpp"
#include "caffe/backend/cuda/patches.hpp"
#include "caffe/backend/cuda/planar.hpp"
#include "caffe/backend/cuda/small_images.hpp"
#include "caffe/backend/cuda/window_copy.hpp"
#include "caffe/error.hpp"

namespace caffe::core::cuda {
namespace {

using Problem = ConvolutionProblem;

std::vector<Candidate> ThroughCudnn(const Problem& p, const Target& target, Engines engines,
                                    bool channels_last = true) {
  CudnnGraph graph(channels_last);
  if (p.direction == Direction::kDataGrad) {
    graph.Convolve(p.direction, p.geometry, graph.Output(0, p.x), graph.Input(1, p.weights),
                   graph.Input(0, p.y));
    return graph.Candidates(target.precision, engines);
  }
  if (p.direction == Direction::kWeightGrad) {
    graph.Convolve(p.direction, p.geometry, graph.Input(0, p.x), graph.Output(0, p.weights),
                   graph.Input(1, p.y));
    return graph.Candidates(target.precision, engines);
  }
  const Epilogue& e = p.epilogue;
  int remaining = static_cast<int>(e.addend) + static_cast<int>(e.bias) + static_cast<int>(e.relu);
  const auto next = [&] {
    return remaining-- == 0 ? graph.Output(0, p.y) : graph.Virtual(p.y.shape);
  };
  CudnnGraph::Tensor value = next();
  graph.Convolve(p.direction, p.geometry, graph.Input(0, p.x), graph.Input(1, p.weights), value);
  const auto apply = [&](cudnnPointwiseMode_t mode, CudnnGraph::Tensor operand) {
    const CudnnGraph::Tensor result = next();
    graph.Pointwise(mode, std::exchange(value, result), operand, result);
  };
  if (e.addend) apply(CUDNN_POINTWISE_ADD, graph.Input(Convolution::kAddend, p.y));
  if (e.bias) {
    Shape per_channel(std::vector<int64_t>(p.y.shape.rank(), 1));
    per_channel[1] = p.y.shape[1];
    apply(CUDNN_POINTWISE_ADD, graph.Input(Convolution::kBias, {per_channel, p.y.dtype}));
  }
  if (e.relu) apply(CUDNN_POINTWISE_RELU_FWD, nullptr);
  return graph.Candidates(target.precision, engines);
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

std::vector<Candidate> ThroughPlanes(const Problem& p, const Target& target) {
  return Transform(
      ThroughCudnn(PlanarPart(p), target, Engines::kPrecompiled, /*channels_last=*/false),
      [=](const Kernel& inner) { return AroundPlanar(p, inner); });
}

std::vector<Family> LibraryFamilies(const Problem& p, const Target& target) {
  std::vector<Family> families;
  // The library does `inside` of the epilogue, and a pass the rest.
  const auto add = [&](const std::string& name, bool inside, int tries, const auto& through) {
    const Problem part = p.With(inside ? p.epilogue.Head() : Epilogue{});
    const Epilogue rest = inside ? p.epilogue.Tail() : p.epilogue;
    if (!rest.empty() && p.finished().layout.pitch != 0) return;  // The pass takes no window.
    const auto list = [=] {
      return Transform(through(part, target), [=](const Kernel& product) {
        return WithEpiloguePass(product, p.direction, rest, p.finished());
      });
    };
    families.push_back({part.epilogue.empty() ? name : "fused " + name, list, tries});
  };
  const bool headed = !p.epilogue.Head().empty();
  const auto add_cudnn = [&](const std::string& name, Engines engines, int tries) {
    const auto through = [engines](const Problem& part, const Target& on) {
      return ThroughCudnn(part, on, engines);
    };
    const bool fuses = headed && p.direction == Direction::kForward;
    if (fuses) add(name, true, tries, through);
    add(name, false, fuses ? std::max(tries / 2, 1) : tries, through);
  };

  const bool true_fp32 = target.precision == Precision::kFp32;
  if (p.geometry.is_product()) {
    add("cuBLASLt", true, 4, ThroughMatmul);
    // Only cuBLASLt leaves a result unrounded, or adds to it first. An addend that is below the
    // last digit of halves, as that of a folded BatchNorm's statistics is, would else be lost.
    const bool adds_halves = p.direction == Direction::kDataGrad && headed && IsHalf(p.x.dtype);
    if (adds_halves || p.weights.dtype != p.x.dtype) return families;
  }
  // For this shape cuDNN 9.14 has an NCHW engine that is off by 2e-4, and no note that says so.
  const bool inexact_on_planes = p.direction == Direction::kWeightGrad &&
                                 p.geometry.kernel == std::vector<int64_t>{5, 5} &&
                                 p.geometry.stride == std::vector<int64_t>{1, 1};
  if (true_fp32 && !inexact_on_planes && p.y.layout.pitch == 0)
    add("cuDNN on planes", false, 5, ThroughPlanes);
  add_cudnn("cuDNN", Engines::kPrecompiled, true_fp32 ? 2 : 8);
  // Compiling takes time for each shape in every process, so it is tried only for narrow groups,
  // where cuDNN's precompiled engines can be very slow.
  if (p.geometry.groups > 1 && p.weights.shape[1] < 32)
    add_cudnn("cuDNN compiled", Engines::kCompiledAtRunTime, 1);
  return families;
}

/// Our own come first: they take one launch, which is what counts where nothing is timed.
std::vector<Family> DirectFamilies(const Problem& p, const Target& target) {
  std::vector<Family> families = {{"Hopper", [=] { return hopper::Candidates(p); }}};
  std::ranges::move(LibraryFamilies(p, target), std::back_inserter(families));
  return families;
}

/// Runs `inner`, a kernel for the folded problem, on folded copies in the workspace.
Kernel AroundFold(const PatchFold& fold, Direction direction, const Kernel& inner) {
  const auto aligned = [](size_t bytes) {
    return static_cast<size_t>(RoundUp(static_cast<int64_t>(bytes), 256));
  };
  const size_t weights_at = aligned(fold.image().bytes());
  const size_t rest_at = weights_at + aligned(fold.weights().bytes());
  const auto run = [=](const Launch& launch) {
    auto* image = static_cast<std::byte*>(launch.workspace);
    void* const weights = image + weights_at;
    std::vector<void*> inputs(launch.inputs.begin(), launch.inputs.end());
    Launch folded = launch;
    folded.inputs = inputs;
    folded.workspace = image + rest_at;
    fold.FoldImage(launch.in(0), inputs[0] = image, launch.stream);
    if (direction == Direction::kForward) {
      fold.FoldWeights(launch.in(1), inputs[1] = weights, launch.stream);
      inner.run(folded);
    } else {
      folded.outputs = {&weights, 1};
      inner.run(folded);
      fold.UnfoldWeights(weights, launch.out(), launch.stream);
    }
  };
  return {run, rest_at + inner.workspace_bytes, inner.note};
}

std::vector<Family> FoldedFamilies(const Problem& p, const Target& target) {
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
    if (fold.image().shape.count() > std::min<int64_t>(2 * p.y.shape.count(), INT32_MAX)) continue;
    const Problem folded{p.direction, fold.geometry(), fold.image(), fold.weights(),
                         p.y,         p.epilogue};
    std::ranges::move(
        Transform(DirectFamilies(folded, target), Text(patch[0], 'x', patch[1], " patches, "),
                  [=](const Kernel& kernel) { return AroundFold(fold, folded.direction, kernel); }),
        std::back_inserter(families));
  }
  return families;
}

/// A kernel of ours that does the whole epilogue, and the same followed by a pass that does.
std::vector<Candidate> DepthwiseCandidates(const Problem& p) {
  std::vector<Candidate> candidates = {[=] { return Depthwise3x3(p); }};
  if (p.epilogue.Tail().empty()) return candidates;
  candidates.emplace_back([=] {
    return WithEpiloguePass(*Depthwise3x3(p.With({})), p.direction, p.epilogue, p.finished());
  });
  return candidates;
}

/// Runs `inner`, a kernel for a dense y, on a copy of the window in the workspace.
Kernel AroundWindow(const Problem& p, const Kernel& inner) {
  const auto rest_at = static_cast<size_t>(RoundUp(static_cast<int64_t>(p.y.bytes()), 256));
  const auto run = [=](const Launch& launch) {
    std::vector<void*> inputs(launch.inputs.begin(), launch.inputs.end());
    Launch dense = launch;
    dense.inputs = inputs;
    dense.workspace = static_cast<std::byte*>(launch.workspace) + rest_at;
    if (p.direction == Direction::kForward) {
      dense.outputs = {&launch.workspace, 1};
      inner.run(dense);
      return CopyIntoWindow(p.y, launch.out(), launch.workspace, launch.stream);
    }
    void*& dy = inputs[p.direction == Direction::kDataGrad ? 0 : 1];
    CopyOutOfWindow(p.y, std::exchange(dy, launch.workspace), launch.workspace, launch.stream);
    inner.run(dense);
  };
  return {run, rest_at + inner.workspace_bytes, inner.note};
}

std::vector<Family> WindowFamilies(const Problem& p, const Target& target) {
  Problem dense = p;
  dense.y.layout.pitch = 0;
  std::vector<Family> families = DirectFamilies(p, target);
  for (Family& copied : Transform(FamiliesFor(dense, target), "copied, ",
                                  [=](const Kernel& kernel) { return AroundWindow(p, kernel); })) {
    copied.tries = 1;
    families.push_back(std::move(copied));
  }
  return families;
}

}  // namespace

std::vector<Family> FamiliesFor(const ConvolutionProblem& problem, const Target& target) {
  if (problem.y.layout.pitch != 0) return WindowFamilies(problem, target);
  if (Depthwise3x3(problem.With({})))
    return {{"depthwise", [=] { return DepthwiseCandidates(problem); }}};
  std::vector<Family> families = {{"small images", [=] { return SmallImageCandidates(problem); }}};
  std::ranges::move(FoldedFamilies(problem, target), std::back_inserter(families));
  std::ranges::move(DirectFamilies(problem, target), std::back_inserter(families));
  return families;
}

}  // namespace caffe::core::cuda
