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
  bool windows = false;
  /// Only for the tuned CPU back end.
  bool separable = false;
  bool recompute = false;
  bool epilogue_regions = false;
};

/// The chosen passes, in their order, for a graph that will get gradients if `backward`,
void RewriteBeforeGradients(Graph& graph, const Rewrites& rewrites, bool backward);
/// for one that has them or never will, and holds no dead code,
void RewriteAfterGradients(Graph& graph, const Rewrites& rewrites);
/// and for one that has its formats.
void RewriteAfterFormats(Graph& graph, const Rewrites& rewrites);

}  // namespace caffe::core
