// The passes, in the order in which they run. None needs a device but ChooseFormats.
#pragma once

#include "caffe/backend/kernel.hpp"
#include "caffe/compiler/passes/graph.hpp"

namespace caffe::core {

struct ConvGeometry;

/// Makes the readers of a View that changes nothing, and that nobody outside sees, read its input.
void RemoveIdentities(Graph& graph);

/// Fusions that change the backward pass too: BatchNorm, Scale, Eltwise and ReLU become one op.
void FuseBeforeGradients(Graph& graph);

/// A max pool joins the BatchNorm in training before it.
void FusePoolsIntoNormalize(Graph& graph);

/// Whether a fold is worth it for a 1x1 convolution with so many input channels and this result.
using FoldingPays = std::function<bool(const ConvGeometry&, int64_t inputs, const Shape& result)>;

/// Folds BatchNorms that use the batch's statistics into the 1x1 convolutions before them.
void FoldBatchStatistics(Graph& graph, const FoldingPays& pays);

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

/// A residual sum and its ReLU join the convolution before them.
void FuseShortcuts(Graph& graph);

/// Convolutions take the sums that BatchNorms and biases need, and the ReLUs' gradients.
void FuseSumsIntoConvolutions(Graph& graph);

/// A depthwise convolution joins the 1x1 one after it, where the CPU has a kernel for the pair.
void FuseSeparableConvolutions(Graph& graph);

/// Removes the nodes, and the optional results, on which no port depends.
void RemoveDeadCode(Graph& graph);

/// Gives each node a provider and each value a format, and puts a Convert wherever two disagree.
/// Views become aliases, or copies.
void ChooseFormats(Graph& graph, const Target& target, const Blame& blame);

/// Removes the Concats and Slices of channels whose parts can be windows of the whole.
void PlaceInWindows(Graph& graph);

/// The formats of a node's operands.
Signature SignatureOf(const Graph& graph, const Node& node);

}  // namespace caffe::core
