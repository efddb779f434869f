// Convolutions through cuDNN. Only this folder knows the library.
#include <array>
#include <utility>

#include "caffe/backend/cuda/convolution/nested_launch.hpp"
#include "caffe/backend/cuda/cudnn/graph.hpp"
#include "caffe/backend/cuda/tuning/engines.hpp"

namespace caffe::core::cuda {
namespace {

std::vector<Candidate> ThroughCudnn(const ConvolutionProblem& p, const Target& target,
                                    Engines engines, bool channels_last = true) {
  CudnnGraph graph(channels_last);
  if (p.direction == Direction::kDataGrad) {
    graph.Convolve(p.direction, p.geometry, graph.Output(0, p.x), graph.Input(1, p.weights),
                   graph.Input(0, p.y));
    return graph.Candidates(target, engines);
  }
  if (p.direction == Direction::kWeightGrad) {
    graph.Convolve(p.direction, p.geometry, graph.Input(0, p.x), graph.Output(0, p.weights),
                   graph.Input(1, p.y));
    return graph.Candidates(target, engines);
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
  return graph.Candidates(target, engines);
}

/// In true fp32, cuDNN is faster for many shapes in Caffe's own layout, NCHW, even with a transpose
/// on either side.
std::vector<Candidate> ThroughPlanes(ConvolutionProblem p, const Target& target) {
  for (TensorDesc* desc : {&p.x, &p.weights, &p.y}) *desc = desc->Plain(desc->dtype);
  std::array<TensorDesc, 3> plain = {p.x, p.weights, p.y};  // Two inputs, then the output.
  if (p.direction == Direction::kDataGrad) std::swap(plain[0], plain[2]);
  if (p.direction == Direction::kWeightGrad) std::swap(plain[1], plain[2]);
  const auto on_copies = [plain](NestedLaunch& nested) {
    const Launch& launch = nested.launch;
    const auto native = [&](int i) { return plain[i].ChannelsLast(plain[i].dtype); };
    for (int i = 0; i < 2; ++i) {
      ConvertTensor(Device::kGpu, native(i), launch.in(i), plain[i],
                    nested.inputs[i] = nested.scratch[i], /*accumulate=*/false, launch.stream);
    }
    nested.outputs[0] = nested.scratch[2];
    nested.run_inner();
    ConvertTensor(Device::kGpu, plain[2], nested.scratch[2], native(2), launch.out(),
                  /*accumulate=*/false, launch.stream);
  };
  return Transform(
      ThroughCudnn(p, target, Engines::kPrecompiled, /*channels_last=*/false),
      [=](const Kernel& inner) {
        return WrapKernel(inner, {plain[0].bytes(), plain[1].bytes(), plain[2].bytes()}, on_copies);
      });
}

std::vector<Family> CudnnFamilies(const ConvolutionProblem& p, const Target& target) {
  std::vector<Family> families;
  const bool true_fp32 = target.precision == Precision::kFp32;
  // For this shape cuDNN 9.14 has an NCHW engine that is off by 2e-4, and no note that says so.
  const bool inexact_on_planes = p.direction == Direction::kWeightGrad &&
                                 p.geometry.kernel == std::vector<int64_t>{5, 5} &&
                                 p.geometry.stride == std::vector<int64_t>{1, 1};
  if (true_fp32 && !inexact_on_planes && !p.HasView()) {
    families.push_back({"cuDNN on planes",
                        WithRestOfEpilogue(p, /*does_head=*/false,
                                           [target](const ConvolutionProblem& part) {
                                             return ThroughPlanes(part, target);
                                           }),
                        5, "cuDNN"});
  }

  const auto add = [&](const std::string& name, Engines engines, int tries) {
    const auto through = [=](const ConvolutionProblem& part) {
      return ThroughCudnn(part, target, engines);
    };
    if (p.direction == Direction::kForward && !p.epilogue.Head().empty()) {
      families.push_back({"fused " + name, WithRestOfEpilogue(p, true, through), tries, "cuDNN"});
      tries = std::max(tries / 2, 1);
    }
    families.push_back({name, WithRestOfEpilogue(p, false, through), tries, "cuDNN"});
  };
  add("cuDNN", Engines::kPrecompiled, true_fp32 ? 2 : 8);
  // Compiling takes time for each shape in every process, so it is tried only for narrow groups,
  // where cuDNN's precompiled engines can be very slow. Groups of one channel are not among them.
  if (p.geometry.groups > 1 && p.weights.shape[1] > 1 && p.weights.shape[1] < 32)
    add("cuDNN compiled", Engines::kCompiledAtRunTime, 1);
  return families;
}

const bool kCudnnRegistered = [] {
  OptionalKernels::Get().cudnn = CudnnFamilies;
  OptionalKernels::Get().cudnn_versions = [] {
    return CudnnVersion{CUDNN_VERSION, cudnnGetVersion()};
  };
  return true;
}();

}  // namespace
}  // namespace caffe::core::cuda
