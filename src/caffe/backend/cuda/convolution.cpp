#include "caffe/backend/cuda/convolution.hpp"

#include <set>

#include "caffe/backend/cuda/bias.hpp"
#include "caffe/backend/cuda/cudnn_graph.hpp"
#include "caffe/backend/cuda/depthwise.hpp"
#include "caffe/backend/cuda/formats.hpp"
#include "caffe/backend/cuda/matmul.hpp"
#include "caffe/backend/cuda/patches.hpp"
#include "caffe/backend/cuda/planar.hpp"
#include "caffe/error.hpp"

namespace caffe::core::cuda {
namespace {

using Problem = ConvolutionProblem;

/// A 1x1 convolution that visits every pixel is a matrix product.
bool IsProduct(const Problem& p) {
  return p.geometry.groups == 1 && p.weights.shape.pixels() == 1 &&
         p.x.shape.pixels() == p.y.shape.pixels() &&
         std::ranges::count(p.geometry.pad, 0) == p.geometry.rank();
}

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
  const auto result = [&](bool last) {
    return last ? graph.Output(0, p.y) : graph.Virtual(p.y.shape);
  };
  CudnnGraph::Tensor value = result(!p.has_epilogue());
  graph.Convolve(p.direction, p.geometry, graph.Input(0, p.x), graph.Input(1, p.weights), value);
  if (p.bias) {
    Shape per_channel(std::vector<int64_t>(p.y.shape.rank(), 1));
    per_channel[1] = p.y.shape[1];
    const CudnnGraph::Tensor biased = result(!p.relu);
    graph.Pointwise(CUDNN_POINTWISE_ADD, value, graph.Input(2, {per_channel, p.y.dtype}), biased);
    value = biased;
  }
  if (p.relu) graph.Pointwise(CUDNN_POINTWISE_RELU_FWD, value, nullptr, result(true));
  return graph.Candidates(target.precision, engines);
}

std::vector<Candidate> ThroughMatmul(const Problem& p, const Target& target) {
  const int64_t pixels = p.y.shape.batch() * p.y.shape.pixels();
  const int64_t in = p.x.shape[1];
  const int64_t out = p.y.shape[1];
  if (p.direction == Direction::kForward) {
    return MatmulCandidates({pixels, out, in, {0, false}, {1, true}, p.bias, p.relu}, target);
  }
  if (p.direction == Direction::kDataGrad)
    return MatmulCandidates({pixels, in, out, {0, false}, {1, false}}, target);
  return MatmulCandidates({out, in, pixels, {1, true}, {0, false}}, target);
}

std::vector<Candidate> ThroughPlanes(const Problem& p, const Target& target) {
  return Transform(
      ThroughCudnn(PlanarPart(p), target, Engines::kPrecompiled, /*channels_last=*/false),
      [=](const Kernel& inner) {
        const Kernel product = AroundPlanar(p, inner);
        return p.has_epilogue() ? WithBiasPass(product, p.y, p.relu) : product;
      });
}

std::vector<Family> DirectFamilies(const Problem& p, const Target& target) {
  std::vector<Family> families;
  const auto add_cudnn = [&](const std::string& name, Engines engines, int tries) {
    families.push_back({name, [=] { return ThroughCudnn(p, target, engines); }, tries});
    if (!p.has_epilogue()) return;
    const auto list = [=] {
      return Transform(ThroughCudnn(p.WithoutEpilogue(), target, engines),
                       [=](const Kernel& product) { return WithBiasPass(product, p.y, p.relu); });
    };
    families.push_back({name + ", then bias", list, std::max(tries / 2, 1)});
  };
  if (IsProduct(p)) families.push_back({"cuBLASLt", [=] { return ThroughMatmul(p, target); }, 4});
  const bool true_fp32 = target.precision == Precision::kFp32;
  if (true_fp32)
    families.push_back({"cuDNN on planes", [=] { return ThroughPlanes(p, target); }, 5});
  add_cudnn("cuDNN", Engines::kPrecompiled, true_fp32 ? 2 : 8);
  // Compiling takes time for each shape in every process, so it is tried only for narrow groups,
  // where cuDNN's precompiled engines can be very slow.
  if (p.geometry.groups > 1 && p.weights.shape[1] < 32)
    add_cudnn("cuDNN compiled", Engines::kCompiledAtRunTime, 1);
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
      g.dilation != std::vector<int64_t>{1, 1} || target.precision == Precision::kFp32) {
    return {};
  }
  std::vector<Family> families;
  for (const auto& patch : std::set<std::array<int64_t, 2>>{
           {g.stride[0], g.stride[1]}, {g.stride[0], g.kernel[1]}, {g.kernel[0], g.kernel[1]}}) {
    const PatchFold fold(g, p.x, p.y, patch);
    // Beyond the size of the result, writing the patches out costs more than it can save.
    if (fold.image().shape.count() > std::min<int64_t>(2 * p.y.shape.count(), INT32_MAX)) continue;
    const Problem folded{p.direction, fold.geometry(), fold.image(), fold.weights(),
                         p.y,         p.bias,          p.relu};
    for (const Family& inner : DirectFamilies(folded, target)) {
      families.push_back({Text(patch[0], 'x', patch[1], " patches, ", inner.name),
                          [=] {
                            return Transform(inner.list(), [=](const Kernel& kernel) {
                              return AroundFold(fold, folded.direction, kernel);
                            });
                          },
                          inner.tries});
    }
  }
  return families;
}

Kernel TuneConvolution(const Problem& p, const Target& target, const Signature& signature) {
  const std::string problem = Text("convolution ", static_cast<int>(p.direction), " stride ",
                                   Shape(p.geometry.stride), " pad ", Shape(p.geometry.pad),
                                   " dilation ", Shape(p.geometry.dilation), p.relu ? " relu" : "");
  const double operations =
      2 * static_cast<double>(p.y.shape.count()) * static_cast<double>(p.weights.shape.count(1));
  return Tune(problem, target, signature, operations, FamiliesFor(p, target));
}

template <typename OpT>
bool ChooseImages(const OpT& op, const Target& target, Signature& signature) {
  for (auto* operands : {&signature.in, &signature.out}) {
    for (TensorDesc& desc : *operands) desc = desc.ChannelsLast(target.compute());
  }
  return op.geometry.rank() >= 1 && op.geometry.rank() <= 3 && !AnyEmpty(signature);
}

Kernel MakeForward(const Convolution& op, const Target& target, const Signature& s) {
  return TuneConvolution({Direction::kForward, op.geometry, s.in[0], s.in[1], s.out[0],
                          s.in[Convolution::kBias].present(), op.relu},
                         target, s);
}

Kernel MakeDataGrad(const ConvolutionDataGrad& op, const Target& target, const Signature& s) {
  return TuneConvolution({Direction::kDataGrad, op.geometry, s.out[0], s.in[1], s.in[0]}, target,
                         s);
}

Kernel MakeWeightGrad(const ConvolutionWeightGrad& op, const Target& target, const Signature& s) {
  return TuneConvolution({Direction::kWeightGrad, op.geometry, s.in[0], s.out[0], s.in[1]}, target,
                         s);
}

const bool kConvolutionProvided =
    Provide<Convolution>(Backend::kCuda, ChooseImages<Convolution>, MakeForward) &&
    Provide<ConvolutionDataGrad>(Backend::kCuda, ChooseImages<ConvolutionDataGrad>, MakeDataGrad) &&
    Provide<ConvolutionWeightGrad>(Backend::kCuda, ChooseImages<ConvolutionWeightGrad>,
                                   MakeWeightGrad);

}  // namespace

std::vector<Family> FamiliesFor(const ConvolutionProblem& problem, const Target& target) {
  if (std::optional<Kernel> kernel = Depthwise3x3(problem)) {
    return {
        {"depthwise", [kernel] { return std::vector<Candidate>{[kernel] { return kernel; }}; }}};
  }
  std::vector<Family> families = FoldedFamilies(problem, target);
  std::ranges::move(DirectFamilies(problem, target), std::back_inserter(families));
  return families;
}

}  // namespace caffe::core::cuda
