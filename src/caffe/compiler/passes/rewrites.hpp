// Which of the passes that only make a graph faster are run.
#pragma once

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
  /// Lets convolutions use parts of a Concat in place. CAFFE_SKIP_PASSES calls this `windows`.
  bool channel_views = false;
  /// Only for the tuned CPU back end.
  bool separable = false;
  bool recompute = false;
  bool epilogue_regions = false;
  /// Whether the back end has a kernel for Moments, which then stays as it is.
  bool moments_kernel = false;
  /// Whether a softmax loss stores them despite `recompute`, since exponentials cost more there.
  bool keep_probabilities = false;
  /// Only where nodes run one at a time. CAFFE_SKIP_PASSES calls this `views`.
  bool contiguous_views = false;
};

/// Runs the chosen passes that precede differentiation. `backward` tells whether that will follow.
void RewriteBeforeGradients(Graph& graph, const Rewrites& rewrites, bool backward);
/// Runs the chosen passes for a graph that has all its gradients, if any, and holds no dead code.
void RewriteAfterGradients(Graph& graph, const Rewrites& rewrites);
/// Runs the chosen passes for a graph whose formats have been chosen.
void RewriteAfterFormats(Graph& graph, const Rewrites& rewrites);

}  // namespace caffe::core
