#pragma once

#include "caffe/backend/kernel.hpp"
#include "caffe/compiler/passes/graph.hpp"

namespace caffe::core {

/// Work that a graph needs done before it runs, but only when its parameters have changed.
struct Folding {
  /// It has two outputs.
  Op op;
  /// The op's operands. The inputs have the ports of parameters, and the outputs new ones, from
  /// which the graph reads. Absent inputs have no port.
  std::vector<Value> inputs, outputs;
  int layer;
};

/// For a graph without a backward pass: moves each Normalize that does not depend on its batch
/// into the weights and bias of the convolution or inner product before it. New ports are numbered
/// from `first_port`, in the order of the result.
std::vector<Folding> FoldIntoWeights(Graph& graph, PortId first_port);

/// For the same graphs, on the CPU: keeps what has been quantised in bytes, and multiplies those.
std::vector<Folding> UseInt8(Graph& graph, const Target& target, PortId first_port);

}  // namespace caffe::core
