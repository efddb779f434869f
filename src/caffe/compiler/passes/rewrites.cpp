#include "caffe/compiler/passes/rewrites.hpp"

#include <algorithm>
#include <cstdlib>
#include <map>
#include <sstream>
#include <utility>

#include "caffe/backend/cpu/features.hpp"
#include "caffe/error.hpp"
#include "caffe/ops/product/convolution.hpp"

namespace caffe::core {
namespace {

/// Counts time in bytes of memory traffic. The constants are an H100's; other cards with tensor
/// cores have about the same ratios.
FoldingPays BatchFoldingPays(const Target& target) {
  const bool half = IsHalf(target.compute());
  return [half](const ConvGeometry& geometry, int64_t inputs, const Shape& result) {
    constexpr double kOperationsPerElement = 340;
    constexpr double kSmallKernels = 150e6;
    constexpr int64_t kMostInputs = 320;  // The small kernels' work grows with the square.
    const auto narrow = static_cast<double>(inputs);
    const double product = 2 * narrow * narrow / kOperationsPerElement;
    const double saved = (half ? 6 : 5) * static_cast<double>(result.channels());
    const double added = std::max(narrow, product) + std::max(2 * narrow, product) +
                         (half ? 1 : 2) * narrow + (geometry.is_product() ? 0 : 4 * narrow);
    const auto pixels = static_cast<double>(result.batch() * result.pixels());
    return inputs <= kMostInputs && inputs % 8 == 0 && result.channels() % 8 == 0 &&
           (saved - added) * pixels * (half ? 2 : 4) > kSmallKernels;
  };
}

void SkipPass(Rewrites& rewrites, const std::string& name) {
  const std::map<std::string, bool*> switches = {{"fuse", &rewrites.fuse},
                                                 {"tokens", &rewrites.tokens},
                                                 {"int8", &rewrites.int8},
                                                 {"pooled_normalize", &rewrites.pooled_normalize},
                                                 {"gated_lrn", &rewrites.gated_lrn},
                                                 {"windows", &rewrites.channel_views},
                                                 {"shortcuts", &rewrites.shortcuts},
                                                 {"chained_gradients", &rewrites.chained_gradients},
                                                 {"separable", &rewrites.separable},
                                                 {"epilogue_sums", &rewrites.epilogue_sums},
                                                 {"recompute", &rewrites.recompute},
                                                 {"prologues", &rewrites.prologues},
                                                 {"views", &rewrites.contiguous_views},
                                                 {"epilogue_regions", &rewrites.epilogue_regions}};
  if (name == "fold_batch") {
    rewrites.fold_batch = nullptr;
  } else if (switches.contains(name)) {
    *switches.at(name) = false;
  } else {
    std::string known;
    for (const auto& entry : switches) known += entry.first + ", ";
    throw Error("CAFFE_SKIP_PASSES names \"", name, "\"; the passes are ", known, "and fold_batch");
  }
}

}  // namespace

Rewrites Rewrites::For(const Target& target) {
  Rewrites rewrites{.fuse = target.tuned, .tokens = target.tuned};
  if (target.tuned && target.device == Device::kGpu && target.real == DType::kF32) {
    rewrites.pooled_normalize = rewrites.gated_lrn = true;
    rewrites.int8 = rewrites.int8_prologues = true;
    rewrites.shortcuts = rewrites.chained_gradients = rewrites.recompute = true;
    rewrites.epilogue_sums = rewrites.channel_views = true;
    rewrites.raw_moments = rewrites.epilogue_regions = rewrites.prologues =
        IsHalf(target.compute());
    if (target.precision != Precision::kFp32) rewrites.fold_batch = BatchFoldingPays(target);
  }
  if (target.tuned && target.device == Device::kCpu && target.real == DType::kF32) {
    rewrites.shortcuts = rewrites.keep_probabilities = true;
    rewrites.int8 = CpuHasInt8();
    rewrites.separable = target.precision == Precision::kFp32;
    rewrites.recompute = rewrites.moments_kernel = CpuHasTunedKernels();
    rewrites.epilogue_regions = rewrites.contiguous_views = CpuHasTunedKernels();
    rewrites.prologues = rewrites.separable && CpuHasTunedKernels();
  }
  if (const char* skipped = std::getenv("CAFFE_SKIP_PASSES")) {
    std::istringstream names(skipped);
    for (std::string name; std::getline(names, name, ',');) SkipPass(rewrites, name);
  }
  return rewrites;
}

static void RewriteBeforeGradients(Graph& graph, const Rewrites& rewrites, bool backward) {
  if (backward || !rewrites.int8) ExpandQuantize(graph);
  if (rewrites.tokens) SinkTransposes(graph);
  if (rewrites.fuse) FuseBeforeGradients(graph);
  ExpandAcrossRanks(graph);
  if (rewrites.fuse) FuseShuffles(graph);
  if (rewrites.pooled_normalize) FusePoolsIntoNormalize(graph);
  if (rewrites.fold_batch && backward) FoldBatchStatistics(graph, rewrites.fold_batch);
  if (rewrites.recompute && backward) ExpandIntoRegions(graph);
}

static void RewriteAfterGradients(Graph& graph, const Rewrites& rewrites) {
  const bool inference = std::ranges::none_of(graph.nodes(), &Node::backward);
  if (rewrites.prologues && inference) PoolBeforeProducts(graph);
  // Without a backward pass, this runs only now, after normalisations were folded into weights.
  if (rewrites.recompute && inference) ExpandIntoRegions(graph);
  if (rewrites.recompute && !rewrites.keep_probabilities) RecomputeProbabilities(graph);
  if (rewrites.chained_gradients) ChainDataGradients(graph);
  if (rewrites.fuse) FuseAfterGradients(graph);
  if (rewrites.gated_lrn) FuseGatesIntoLrn(graph);
  if (rewrites.shortcuts) FuseShortcuts(graph);
  if (rewrites.separable) FuseSeparableConvolutions(graph);
  if (rewrites.epilogue_sums) FuseSumsIntoConvolutions(graph);
  if (rewrites.epilogue_sums) ShareChannelSums(graph);
  if (!rewrites.moments_kernel)
    ExpandMoments(graph, rewrites.epilogue_sums && rewrites.raw_moments);
  if (!rewrites.fuse) return;
  JoinElementwiseOpsToRegions(graph);
  InlineRegions(graph, rewrites.recompute, rewrites.prologues && inference);
  MergeRegions(graph);
  if (rewrites.epilogue_regions) FuseRegionsIntoProducts(graph, rewrites.prologues);
  if (rewrites.prologues) FusePrologues(graph);
  if (rewrites.prologues && rewrites.int8_prologues) FuseInt8Prologues(graph);
  if (rewrites.prologues) JoinProducts(graph);
}

std::vector<Folding> RunPasses(Graph& graph, const Target& target, const Rewrites& rewrites,
                               const PassOptions& options, const Blame& blame) {
  RemoveIdentities(graph);
  RewriteBeforeGradients(graph, rewrites, options.backward);
  if (options.backward) AddGradients(graph, blame);
  RemoveIdentities(graph);
  RemoveDeadCode(graph);
  std::vector<Folding> foldings;
  if (target.tuned && !options.backward) foldings = FoldIntoWeights(graph, options.first_new_port);
  if (rewrites.int8 && !options.backward) {
    const auto first_port = static_cast<PortId>(options.first_new_port + 2 * foldings.size());
    std::ranges::move(UseInt8(graph, target, first_port), std::back_inserter(foldings));
  }
  RewriteAfterGradients(graph, rewrites);
  if (options.checkpoints && !options.editable) CheckpointActivations(graph);
  ChooseFormats(graph, target, options.editable, blame);
  if (rewrites.channel_views) PlaceInChannelViews(graph);
  if (rewrites.contiguous_views) PlaceInContiguousViews(graph);
  CopyTappedValues(graph, target);
  return foldings;
}

}  // namespace caffe::core
