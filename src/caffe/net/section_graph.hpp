// Lowers consecutive layers into one graph, and ties its values to their blobs.
#pragma once

#include <map>
#include <set>
#include <tuple>
#include <unordered_map>

#include "caffe/compiler/passes/graph.hpp"
#include "caffe/net/executor.hpp"

namespace caffe::core {

/// What a graph is built for.
struct SectionRequest {
  int first, last;
  /// The backward pass covers layers [backward_first, last]; none if that is empty.
  int backward_first;
  bool lean = false;
  /// The forward half only computes again what the backward half needs: it writes to no blob.
  bool recompute = false;

  bool backward() const { return backward_first <= last; }
};

/// What a PortId stands for.
struct Port {
  enum class Kind { kData, kDiff, kParam, kParamDiff, kKey, kFolded };
  Kind kind;
  int layer = 0;
  /// The blob of kData and kDiff. Parameters go by layer and index, as users may replace them.
  const BlobBase* blob = nullptr;
  int param = 0;
  /// For an input that the section overwrites: the layer and top that first do so.
  std::optional<std::pair<int, int>> shadow;
  /// For kParamDiff: whether another port of the section adds to the same memory.
  bool contended = false;
  Storage* folded = nullptr;
};

struct SectionPorts {
  std::vector<Port> ports;
  /// The layers and tops whose data, and the layers and bottoms whose diffs, a lean pass drops.
  std::vector<std::pair<int, int>> dropped_data, dropped_diffs;
};

class SectionGraph {
 public:
  SectionGraph(const Executor& net, const SectionRequest& request);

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
  void TieData();
  void TieSeeds();

  const Executor& net_;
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
