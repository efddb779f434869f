// The passes, in the order in which they run. None needs a device but ChooseFormats.
#pragma once

#include "caffe/backend/kernel.hpp"
#include "caffe/compiler/passes/graph.hpp"

namespace caffe::core {

struct ConvGeometry;

/// Makes the readers of a View that changes nothing, and that nobody outside sees, read its input.
void RemoveIdentities(Graph& graph);

/// Moves Transposes from images to tokens past the ops that follow, until they cancel. Inner
/// products over tokens thereby become 1x1 convolutions, and fuse as those do.
void SinkTransposes(Graph& graph);

/// Fusions that change the backward pass too: BatchNorm, Scale, Eltwise and ReLU become one op.
void FuseBeforeGradients(Graph& graph);

/// Writes each Normalize across ranks as regions, which is the only way in which it can run.
void ExpandAcrossRanks(Graph& graph);

/// Writes each Quantize as a region that rounds real numbers, for graphs that do not UseInt8.
void ExpandQuantize(Graph& graph);

/// Whether a region reads or writes the bytes of UseInt8, which products of real numbers cannot.
bool HasCodes(const Graph& graph, const Node& node);

/// A channel shuffle takes in the Concat before it and the Slice after it.
void FuseShuffles(Graph& graph);

/// A max pool joins the BatchNorm in training before it.
void FusePoolsIntoNormalize(Graph& graph);

/// Whether a fold is worth it for a 1x1 convolution with so many input channels and this result.
using FoldingPays = std::function<bool(const ConvGeometry&, int64_t inputs, const Shape& result)>;

/// Folds BatchNorms that use the batch's statistics into the 1x1 convolutions before them.
void FoldBatchStatistics(Graph& graph, const FoldingPays& pays);

/// A global average pool of a 1x1 convolution's result becomes that convolution of its pooled
/// input.
void PoolBeforeProducts(Graph& graph);

/// Writes global average pools as regions, and each Normalize that can then fuse with a region.
void ExpandIntoRegions(Graph& graph);

/// Appends the backward nodes, and turns each value's gradient ports into ports of its gradient.
void AddGradients(Graph& graph, const Blame& blame);

/// Where a value has several readers, their convolutions' data gradients add up its gradient.
void ChainDataGradients(Graph& graph);

/// Fusions within one direction: a ReLU joins the op before it, and its gradient the bias's.
void FuseAfterGradients(Graph& graph);

/// A part of FuseAfterGradients: the ReLUs and biases before a Concat get one BiasGrad.
void HoistGatesAboveSlices(Graph& graph);

/// The gradients of a ReLU and a bias join that of the LRN after them.
void FuseGatesIntoLrn(Graph& graph);

/// A softmax loss stores no probabilities that only its gradient would read.
void RecomputeProbabilities(Graph& graph);

/// A residual sum and its ReLU join the convolution before them.
void FuseShortcuts(Graph& graph);

/// Convolutions take the sums that BatchNorms and biases need, and the ReLUs' gradients.
void FuseSumsIntoConvolutions(Graph& graph);

/// Convolution::kSums of that node, which is added if need be. Absent if the node cannot take them.
ValueId TakeSumsInConvolution(Graph& graph, Node& node);

/// Whether a value stems from a convolution, and so is of that op's type already.
bool FollowsConvolution(const Uses& uses, ValueId value);

/// The BatchNorms after Concats of channels get their sums from those of the parts.
void ShareChannelSums(Graph& graph);

/// Writes each Moments as regions. With `raw_sums`, those of a product's result take one sweep.
void ExpandMoments(Graph& graph, bool raw_sums);

/// Writes the sums, ReLUs and biases' gradients that are next to a region as regions too.
void JoinElementwiseOpsToRegions(Graph& graph);

/// Regions compute the values between them in place of reading them. With `recompute`, several may
/// compute the same one, in both directions, where that moves less memory. With `keep_by_image`,
/// values for each image are stored, since a product's region would compute them for each pixel.
void InlineRegions(Graph& graph, bool recompute, bool keep_by_image);

/// Regions over the same tensors become one.
void MergeRegions(Graph& graph);

/// A region becomes the epilogue of the convolution whose result it reads. With `by_image`, it may
/// read values for each image.
void FuseRegionsIntoProducts(Graph& graph, bool by_image);

/// The 1x1 convolution, with or without an epilogue, that alone reads a value, as its image.
Node* SolePointwiseReader(const Uses& uses, ValueId image);

bool IsGlobalPool(const Graph& graph, const Node& pool);

/// A region becomes the prologue of the 1x1 convolution that reads its result.
void FusePrologues(Graph& graph);
/// The same for a region that gives codes, and an Int8Convolution.
void FuseInt8Prologues(Graph& graph);

/// A data gradient takes in the 1x1 convolution or the stride that gives its addend, and a
/// Normalize the Gram of its result.
void JoinProducts(Graph& graph);

/// A depthwise convolution joins the 1x1 one after it, where the CPU has a kernel for the pair.
void FuseSeparableConvolutions(Graph& graph);

/// Activation checkpointing: cuts the forward pass into segments, and has the backward pass compute
/// the values inside each again, from those between them.
void CheckpointActivations(Graph& graph);

/// Removes the nodes, and the optional results, on which no port depends.
void RemoveDeadCode(Graph& graph);

/// Gives each node a provider and each value a format, and puts a Convert wherever two disagree.
/// Views become aliases, or copies, and so does a Transpose that a layout can stand for. If the
/// ports are `editable` between the two directions, each converts them for itself.
void ChooseFormats(Graph& graph, const Target& target, bool editable, const Blame& blame);

/// Removes the Concats and Slices of channels whose parts can be channel views of the whole.
void PlaceInChannelViews(Graph& graph);

/// Removes the Concats and Slices whose parts are each one range of the whole's memory.
void PlaceInContiguousViews(Graph& graph);

/// Removes the taps whose values the forward pass does not store, and serves the open ones.
void CopyTappedValues(Graph& graph, const Target& target);

/// The formats of a node's operands.
Signature SignatureOf(const Graph& graph, const Node& node);

}  // namespace caffe::core
