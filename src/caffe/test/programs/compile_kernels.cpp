// Usage: compile_kernels NET...
// Plans each net for an H100 in bf16, for training and for inference, and compiles every step's
// generated kernel with NVRTC, in its first tiling. Neither needs a GPU. With
// `--minloglevel=0 --v=1` it lists the steps.
#include <atomic>

#include "caffe/backend/cuda/attention/attention.hpp"
#include "caffe/backend/cuda/convolution/depthwise.hpp"
#include "caffe/backend/cuda/convolution/few_channels.hpp"
#include "caffe/backend/cuda/hopper/kernels.hpp"
#include "caffe/backend/cuda/int8/sources.hpp"
#include "caffe/backend/cuda/normalization/layer_norm.hpp"
#include "caffe/backend/cuda/recurrence/persistent.hpp"
#include "caffe/backend/cuda/region/source.hpp"
#include "caffe/caffe.hpp"
#include "caffe/compiler/passes/rewrites.hpp"
#include "caffe/net/executor.hpp"
#include "caffe/net/section/section_graph.hpp"
#include "caffe/ops/normalization/layer_norm.hpp"
#include "caffe/ops/product/attention.hpp"

namespace caffe::core::cuda {
namespace {

constexpr int kCapability = 90, kMultiprocessors = 132;

std::optional<KernelSource> ConvolutionSource(const ConvolutionProblem& p) {
  if (const auto tilings = DepthwiseTilings(p); !tilings.empty())
    return DepthwiseSource(p, tilings.front());
  if (std::optional<KernelSource> source = FewChannelSource(p)) return source;
  if (p.direction == Direction::kWeightGrad) return hopper::HaloGradSource(p);
  const std::vector<KernelSource> sources = hopper::HaloSources(p, kMultiprocessors);
  return sources.empty() ? std::nullopt : std::optional(sources.front());
}

std::optional<KernelSource> SourceOf(const Op& op, const Signature& signature) {
  if (op.Is<Region>()) return PassSource(GeneratePass(op.As<Region>(), signature));
  if (op.Is<LayerNorm>() || op.Is<Grad<LayerNorm>>())
    return LayerNormSource(signature.in[0], !op.Is<LayerNorm>());
  if (op.Is<Recurrence>() || op.Is<Grad<Recurrence>>()) {
    const bool backward = !op.Is<Recurrence>();
    const Recurrence& cell = backward ? op.As<Grad<Recurrence>>().forward : op.As<Recurrence>();
    return PersistentRecurrenceSource(
        {backward, cell.gates(), static_cast<int>(cell.width), 32, 16}, DType::kBF16);
  }
  if (op.Is<Convolution>() || op.Is<ConvolutionDataGrad>() || op.Is<ConvolutionWeightGrad>() ||
      op.Is<FusedProduct>() || op.Is<FusedPrologue>() || op.Is<StridedAddend>()) {
    return ConvolutionSource(ProblemOf(op, signature));
  }
  return std::nullopt;
}

/// Adds the net's kernels, by their text.
void ListKernels(const string& file, Phase phase, map<string, KernelSource>& kernels) {
  Net<float> net(file, phase);
  const ExecutionContext& context = net.executor().context();
  const bool backward = phase == TRAIN;
  SectionGraph section(context, {0, context.last_layer(), backward, Keeps::kPinned});
  const Target target{Device::kGpu, DType::kF32, Precision::kBf16};
  RunPasses(section.graph, target, Rewrites::For(target),
            {backward, /*editable=*/false, static_cast<PortId>(section.ports.ports.size())},
            [](int /*layer*/) { throw; });
  for (const Node& node : section.graph.nodes()) {
    const Signature signature = SignatureOf(section.graph, node);
    VLOG(1) << context.layers[node.layer]->param().name() << ": " << node.op.name() << " of "
            << signature.in[0] << " and " << signature.in.size() - 1 << " more";
    if (node.provider->backend != Backend::kCuda) continue;
    vector<KernelSource> sources;
    if (node.Is<Attention>() || node.Is<Grad<Attention>>())
      sources = AttentionSources(node.op, target, signature);
    const bool prologue = node.Is<FusedPrologue>();
    if ((prologue ? node.op.As<FusedPrologue>().product : node.op).Is<Int8Convolution>()) {
      sources = int8::SourcesOf(node.op, signature);
      if (const auto source = int8::HopperSourceOf(node.op, signature)) sources.push_back(*source);
    } else if (const auto source = SourceOf(node.op, signature)) {
      sources.push_back(*source);
    }
    for (const KernelSource& source : sources) kernels.emplace(source.code + source.kernel, source);
  }
}

/// Returns how many do not compile.
int CompileAll(const map<string, KernelSource>& kernels) {
  std::atomic<int> failures = 0;
#pragma omp parallel
#pragma omp single
  for (const auto& entry : kernels) {
    const KernelSource* source = &entry.second;
#pragma omp task
    try {
      CompileKernel(*source, kCapability, {});
    } catch (const Error& error) {
      LOG(ERROR) << error.what();
      ++failures;
    }
  }
  return failures;
}

}  // namespace
}  // namespace caffe::core::cuda

int main(int argc, char** argv) {
  FLAGS_logtostderr = true;
  FLAGS_minloglevel = google::WARNING;
  caffe::GlobalInit(&argc, &argv);
  try {
    std::map<std::string, caffe::core::cuda::KernelSource> kernels;
    for (int i = 1; i < argc; ++i) {
      for (const caffe::Phase phase : {caffe::TRAIN, caffe::TEST})
        caffe::core::cuda::ListKernels(argv[i], phase, kernels);
    }
    const int failures = caffe::core::cuda::CompileAll(kernels);
    std::cout << kernels.size() - failures << " of " << kernels.size() << " kernels compile\n";
    return kernels.empty() || failures > 0 ? 1 : 0;
  } catch (const std::exception& error) {
    LOG(ERROR) << error.what();
    return 1;
  }
}
