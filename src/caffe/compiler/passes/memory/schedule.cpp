#include "caffe/compiler/passes/memory/schedule.hpp"

#include <algorithm>
#include <map>
#include <optional>

#include "caffe/compiler/passes/memory/arena.hpp"
#include "caffe/ops/product/convolution.hpp"

namespace caffe::core {

ValueId MemoryOwner(const Graph& graph, ValueId id) {
  while (graph.value(id).alias_of != kAbsent) id = graph.value(id).alias_of;
  return id;
}

namespace {

/// For each lane, the last of its nodes that something involves; -1 if none.
struct VectorClock {
  VectorClock() { at.fill(-1); }
  void Merge(const VectorClock& other) {
    for (int lane = 0; lane < kLanes; ++lane) at[lane] = std::max(at[lane], other.at[lane]);
  }
  std::array<int, kLanes> at{};
};

/// Remembers which nodes last used each part of the arena.
class ArenaHistory {
 public:
  /// Records that `users` use the bytes [begin, end), and returns the nodes that last used any of
  /// them.
  VectorClock Assign(size_t begin, size_t end, const VectorClock& users) {
    for (const size_t edge : {begin, end}) {
      runs_.try_emplace(edge, std::prev(runs_.upper_bound(edge))->second);
    }
    VectorClock before;
    for (auto run = runs_.find(begin); run->first != end; run = runs_.erase(run)) {
      before.Merge(run->second);
    }
    runs_[begin] = users;
    return before;
  }

 private:
  std::map<size_t, VectorClock> runs_{{0, VectorClock()}};  // Each lasts until the next one starts.
};

class Scheduler {
 public:
  Scheduler(const Graph& graph, const ScheduleOptions& options)
      : graph_(graph), nodes_(graph.nodes()), options_(options), lifetimes_(graph.value_count()) {
    schedule_.slots.resize(nodes_.size());
    schedule_.offsets.resize(graph.value_count());
  }

  Schedule Run() {
    for (int i = 0; i < std::ssize(nodes_); ++i) {
      for (const ValueId id : Owners(nodes_[i].outputs)) lifetimes_[id].producer = i;
      for (const ValueId id : Owners(nodes_[i].inputs)) lifetimes_[id].last_reader = i;
    }
    if (options_.use_lanes) AssignLanes();
    for (int i = 0; i < std::ssize(nodes_); ++i) {
      for (const auto* operands : {&nodes_[i].inputs, &nodes_[i].outputs}) {
        for (const ValueId id : Owners(*operands))
          lifetimes_[id].users.at[schedule_.slots[i].lane] = i;
      }
    }
    PlaceAndOrder();
    return std::move(schedule_);
  }

 private:
  struct Lifetime {
    /// A value that is written through channel views has several writers; `producer` is the last.
    int producer = -1;
    int last_reader = -1;
    /// `writers` has only those that are already in order, since a view is read before the parts
    /// beside it are written.
    VectorClock writers, users;
    /// Once the value is placed in the arena, the nodes that used its memory before it.
    std::optional<VectorClock> previous_users;
  };

  static constexpr int kLeafLane = kLanes - 1;

  std::vector<ValueId> Owners(const std::vector<ValueId>& values) const {
    std::vector<ValueId> owners;
    for (const ValueId id : values) {
      if (id != kAbsent) owners.push_back(MemoryOwner(graph_, id));
    }
    return owners;
  }

  static bool IsLeaf(const Node& node) {
    return node.Is<InnerProductWeightGrad>() ||
           (node.Is<ConvolutionWeightGrad>() && !node.op.As<ConvolutionWeightGrad>().unrounded);
  }

  /// Nothing waits for a weight's gradient, so those fill the gaps from a lane of their own. Any
  /// other node continues the lane of a node that it reads from, unless a sibling already has, in
  /// which case it starts a branch on the lane that has been idle longest.
  void AssignLanes() {
    std::array<int, kLeafLane> tails{};
    std::vector<int> producers(graph_.value_count(), -1);
    for (int i = 0; i < std::ssize(nodes_); ++i) {
      const Node& node = nodes_[i];
      if (i == 0 || node.backward != nodes_[i - 1].backward) tails.fill(-1);
      int& lane = schedule_.slots[i].lane;
      lane = IsLeaf(node) ? kLeafLane : kLanes;
      for (const ValueId id : IsLeaf(node) ? std::vector<ValueId>() : Owners(node.inputs)) {
        const int producer = producers[id];
        if (producer < 0) continue;
        const int from = schedule_.slots[producer].lane;
        if (from != kLeafLane && tails[from] == producer) lane = std::min(lane, from);
      }
      if (lane == kLanes) lane = static_cast<int>(std::ranges::min_element(tails) - tails.begin());
      if (lane != kLeafLane) tails[lane] = i;
      for (const ValueId id : Owners(node.outputs)) producers[id] = i;
    }
  }

  /// The node after which a value's memory may be reused. The next value there must wait for this
  /// one's users, so with several lanes the reuse is delayed by a few nodes. The delay is shorter
  /// for large tensors, whose kernels fill the GPU alone.
  int ReleasePoint(ValueId id) const {
    const Lifetime& lifetime = lifetimes_[id];
    const int last = std::max(lifetime.producer, lifetime.last_reader);
    const bool saved = !nodes_[lifetime.producer].backward && nodes_[last].backward;
    if (saved && options_.keep_saved) return static_cast<int>(nodes_.size());
    if (!options_.use_lanes) return last;
    constexpr size_t kLarge = size_t{96} << 20;
    if (graph_.value(id).desc.bytes() < kLarge) return last + 8;
    return lifetime.users.at[kLeafLane] == last ? last + 3 : last;
  }

  void PlaceAndOrder() {
    ArenaAllocator arena;
    ArenaHistory history;
    std::multimap<int, ValueId> releases;
    std::vector<VectorClock> finished(
        nodes_.size());  // What is known to be done once each node is.
    std::array<VectorClock, kLanes> known;
    int first_of_direction = 0;
    for (int i = 0; i < std::ssize(nodes_); ++i) {
      if (nodes_[i].backward != nodes_[first_of_direction].backward) first_of_direction = i;
      VectorClock needs;
      for (const ValueId id : Owners(nodes_[i].inputs)) needs.Merge(lifetimes_[id].writers);
      for (const ValueId id : Owners(nodes_[i].outputs)) {
        if (graph_.value(id).port != kNoPort) continue;
        Lifetime& lifetime = lifetimes_[id];
        if (!lifetime.previous_users) {
          const size_t bytes = ArenaAllocator::Footprint(graph_.value(id).desc.bytes());
          const size_t offset = schedule_.offsets[id] = arena.Take(bytes);
          lifetime.previous_users = history.Assign(offset, offset + bytes, lifetime.users);
          releases.emplace(ReleasePoint(id), id);
        }
        needs.Merge(*lifetime.previous_users);
      }

      Schedule::Slot& slot = schedule_.slots[i];
      for (const ValueId id : Owners(nodes_[i].outputs)) lifetimes_[id].writers.at[slot.lane] = i;
      VectorClock& seen = known[slot.lane];
      for (int lane = 0; lane < kLanes; ++lane) {
        const int other = needs.at[lane];
        if (lane == slot.lane || other <= seen.at[lane] || other < first_of_direction) continue;
        slot.after.push_back(other);
        seen.Merge(finished[other]);
      }
      seen.at[slot.lane] = i;
      finished[i] = seen;

      for (auto due = releases.begin(); due != releases.end() && due->first <= i;
           due = releases.erase(due)) {
        arena.Give(schedule_.offsets[due->second],
                   ArenaAllocator::Footprint(graph_.value(due->second).desc.bytes()));
      }
    }
    schedule_.arena_bytes = arena.size();
  }

  const Graph& graph_;
  const std::vector<Node>& nodes_;
  ScheduleOptions options_;
  std::vector<Lifetime> lifetimes_;
  Schedule schedule_;
};

}  // namespace

Schedule MakeSchedule(const Graph& graph, const ScheduleOptions& options) {
  return Scheduler(graph, options).Run();
}

}  // namespace caffe::core
