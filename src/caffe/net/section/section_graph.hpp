// Lowers consecutive layers into one graph, and connects its values to their blobs.
#pragma once

#include <map>
#include <set>
#include <tuple>
#include <unordered_map>

#include "caffe/compiler/passes/graph.hpp"
#include "caffe/net/section/forward_record.hpp"

namespace caffe::core {

/// What a graph is built for: layers [first, last], and how they are to run.
struct SectionRequest {
  int first, last;
  bool backward = false;
  Keeps keeps = Keeps::kAll;

  /// Whether the program leaves blobs out.
  bool lean() const { return keeps != Keeps::kAll; }
};

struct SectionPorts {
  struct Dropped {
    Port port;
    /// Of the top whose data it is, or of the bottom whose diff it is.
    int index;
    /// The number that `port` has as a tap.
    PortId tap = kNoPort;
  };

  std::vector<Port> ports;
  /// What a lean program does not write, unless through a tap.
  std::vector<Dropped> dropped_data, dropped_diffs;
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
