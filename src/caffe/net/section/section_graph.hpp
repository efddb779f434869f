// Lowers consecutive layers into one graph, and connects its values to their blobs.
#pragma once

#include <map>
#include <set>
#include <tuple>
#include <unordered_map>

#include "caffe/compiler/passes/graph.hpp"
#include "caffe/net/section/execution_context.hpp"

namespace caffe::core {

/// What a graph is built for: layers [first, last], and how they are to run.
struct SectionRequest {
  int first, last;
  bool backward = false;
  bool lean = false;
};

struct SectionPorts {
  std::vector<Port> ports;
  /// The layers and tops whose data, and the layers and bottoms whose diffs, a lean pass drops.
  std::vector<std::pair<int, int>> dropped_data, dropped_diffs;
  /// Whether a layer has asked for the ranks, so that the graph serves only with the present ones.
  bool depends_on_ranks = false;
};

class SectionGraph {
 public:
  SectionGraph(const ExecutionContext& context, const SectionRequest& request);

  Graph graph;
  SectionPorts ports;

 private:
  class LayerLowering;
  struct Write {
    ValueId value;
    int layer, index;
  };

  PortId AddPort(Port port);
  PortId DiffPort(const BlobBase* blob, int layer);
  bool ReadLater(const BlobBase* blob) const;
  ValueId ReadBottom(int layer, int index);
  ValueId ReadParam(int layer, int index, const Shape& shape);
  void WriteTop(int layer, int index, ValueId value);
  void ConnectData();
  void ConnectSeeds();

  const ExecutionContext& context_;
  SectionRequest request_;

  std::unordered_map<const BlobBase*, ValueId> values_;  // Each blob's latest.
  std::unordered_map<const BlobBase*, PortId> diff_ports_;
  std::set<const BlobBase*> inputs_;
  std::set<const BlobBase*> has_gradient_;  // Some layer propagates to the blob.
  std::set<ValueId> propagated_to_;
  std::unordered_multimap<const Storage*, PortId> input_ports_;
  std::unordered_map<const Storage*, Write> first_writes_, last_writes_, param_writes_;
  std::map<std::tuple<const Storage*, const Storage*, std::vector<int64_t>>, ValueId> params_;
  std::unordered_map<const Storage*, PortId> param_diff_ports_;
  ValueId key_ = kAbsent;
};

}  // namespace caffe::core
