// Which of the passes that only make a graph faster are run.
#pragma once

#include "caffe/compiler/passes/folding.hpp"
#include "caffe/compiler/passes/passes.hpp"

namespace caffe::core {

struct Rewrites {
  /// What pays on `target`, less the passes that $CAFFE_SKIP_PASSES names. Throws Error if it names
  /// one that does not exist.
  static Rewrites For(const Target& target);

  bool fuse = false;
  bool pooled_normalize = false;
  bool gated_lrn = false;
  bool shortcuts = false;
  bool chained_gradients = false;
  bool epilogue_sums = false;
  /// Empty for never.
  FoldingPays fold_batch;
  /// Lets kernels use the parts of a Concat in place. CAFFE_SKIP_PASSES calls this `windows`.
  bool channel_views = false;
  /// Only for the tuned CPU back end.
  bool separable = false;
  bool recompute = false;
  bool epilogue_regions = false;
  /// Also lets a product's regions read values for each image, and joins products.
  bool prologues = false;
  /// Whether the back end has a kernel for Moments, which then stays as it is.
  bool moments_kernel = false;
  /// Whether a softmax loss stores them despite `recompute`, since exponentials cost more there.
  bool keep_probabilities = false;
  /// Only where nodes run one at a time. CAFFE_SKIP_PASSES calls this `views`.
  bool contiguous_views = false;
  bool tokens = false;
  bool int8 = false;
  /// Whether regions may take a variance from sums of raw squares, which in fp32 are exact enough
  /// only for 16-bit values.
  bool raw_moments = false;
  /// Whether `prologues` includes those of int8 convolutions.
  bool int8_prologues = false;
};

struct PassOptions {
  bool backward;
  /// As for ChooseFormats.
  bool editable;
  /// As for FoldIntoWeights.
  PortId first_new_port;
  /// Whether to run CheckpointActivations.
  bool checkpoints = false;
};

/// Takes a lowered graph through all passes, until each node has a provider and each value a
/// format. Returns what was folded into weights.
std::vector<Folding> RunPasses(Graph& graph, const Target& target, const Rewrites& rewrites,
                               const PassOptions& options, const Blame& blame);

}  // namespace caffe::core
