// The passes, in the order in which they run. None needs a device but ChooseFormats.
#pragma once

#include "caffe/backend/kernel.hpp"
#include "caffe/graph/graph.hpp"

namespace caffe::core {

/// Makes the readers of a View that changes nothing, and that nobody outside sees, read its input.
void RemoveIdentities(Graph& graph);

/// Fusions that change the backward pass too: BatchNorm, Scale, Eltwise and ReLU become one op.
void FuseBeforeGradients(Graph& graph);

/// Appends the backward nodes, and turns each value's gradient ports into ports of its gradient.
void AddGradients(Graph& graph, const Blame& blame);

/// Fusions within one direction: a ReLU joins the op before it, and its gradient the bias's.
void FuseAfterGradients(Graph& graph);

/// Removes the nodes, and the optional results, on which no port depends.
void RemoveDeadCode(Graph& graph);

/// Gives each node a provider and each value a format, and puts a Convert wherever two disagree.
/// Views become aliases, or copies.
void ChooseFormats(Graph& graph, const Target& target, const Blame& blame);

/// The formats of a node's operands.
Signature SignatureOf(const Graph& graph, const Node& node);

}  // namespace caffe::core
