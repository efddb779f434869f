#include "caffe/compiler/passes/schedule.hpp"

#include <algorithm>
#include <map>
#include <optional>

#include "caffe/compiler/passes/arena.hpp"
#include "caffe/ops/product/convolution.hpp"

namespace caffe::core {

ValueId MemoryOwner(const Graph& graph, ValueId id) {
  while (graph.value(id).alias_of != kAbsent) id = graph.value(id).alias_of;
  return id;
}

namespace {

/// For each lane, the last of its nodes that something involves; -1 if none.
struct Clock {
  Clock() { at.fill(-1); }
  void Merge(const Clock& other) {
    for (int lane = 0; lane < kLanes; ++lane) at[lane] = std::max(at[lane], other.at[lane]);
  }
  std::array<int, kLanes> at{};
};

/// Remembers which nodes last used each part of the arena.
class Tenancy {
 public:
  /// Calls the range [begin, end) used by `users`, and returns those who used any of it before.
  Clock Paint(size_t begin, size_t end, const Clock& users) {
    for (const size_t edge : {begin, end}) {
      runs_.try_emplace(edge, std::prev(runs_.upper_bound(edge))->second);
    }
    Clock before;
    for (auto run = runs_.find(begin); run->first != end; run = runs_.erase(run)) {
      before.Merge(run->second);
    }
    runs_[begin] = users;
    return before;
  }

 private:
  std::map<size_t, Clock> runs_{{0, Clock()}};  // Each lasts until the next one starts.
};

class Scheduler {
 public:
  Scheduler(const Graph& graph, const ScheduleOptions& options)
      : graph_(graph), nodes_(graph.nodes()), options_(options), lives_(graph.value_count()) {
    schedule_.slots.resize(nodes_.size());
    schedule_.offsets.resize(graph.value_count());
  }

  Schedule Run() {
    for (int i = 0; i < std::ssize(nodes_); ++i) {
      for (const ValueId id : Owners(nodes_[i].outputs)) lives_[id].producer = i;
      for (const ValueId id : Owners(nodes_[i].inputs)) lives_[id].last_reader = i;
    }
    if (options_.use_lanes) AssignLanes();
    for (int i = 0; i < std::ssize(nodes_); ++i) {
      for (const auto* operands : {&nodes_[i].inputs, &nodes_[i].outputs}) {
        for (const ValueId id : Owners(*operands)) lives_[id].users.at[schedule_.slots[i].lane] = i;
      }
      for (const ValueId id : Owners(nodes_[i].outputs))
        lives_[id].writers.at[schedule_.slots[i].lane] = i;
    }
    PlaceAndOrder();
    return std::move(schedule_);
  }

 private:
  struct Life {
    /// A value that is written through windows has several writers; `producer` is the last.
    int producer = -1;
    int last_reader = -1;
    Clock writers, users;
    /// Once it has a place, those who used that before.
    std::optional<Clock> tenants;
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
    for (int i = 0; i < std::ssize(nodes_); ++i) {
      const Node& node = nodes_[i];
      if (i == 0 || node.backward != nodes_[i - 1].backward) tails.fill(-1);
      int& lane = schedule_.slots[i].lane;
      if (IsLeaf(node)) {
        lane = kLeafLane;
        continue;
      }
      lane = kLanes;
      for (const ValueId id : Owners(node.inputs)) {
        const int producer = lives_[id].producer;
        if (producer < 0) continue;
        const int from = schedule_.slots[producer].lane;
        if (from != kLeafLane && tails[from] == producer) lane = std::min(lane, from);
      }
      if (lane == kLanes) lane = static_cast<int>(std::ranges::min_element(tails) - tails.begin());
      tails[lane] = i;
    }
  }

  /// The node after which a value's memory is free. Whoever takes it next must wait for its users,
  /// so with lanes it rests for a while first; large tensors fill the GPU alone, and rest less.
  int ReleasePoint(ValueId id) const {
    const Life& life = lives_[id];
    const int last = std::max(life.producer, life.last_reader);
    const bool saved = !nodes_[life.producer].backward && nodes_[last].backward;
    if (saved && options_.keep_saved) return static_cast<int>(nodes_.size());
    if (!options_.use_lanes) return last;
    constexpr size_t kLarge = size_t{96} << 20;
    if (graph_.value(id).desc.bytes() < kLarge) return last + 8;
    return life.users.at[kLeafLane] == last ? last + 3 : last;
  }

  void PlaceAndOrder() {
    ArenaAllocator arena;
    Tenancy tenancy;
    std::multimap<int, ValueId> releases;
    std::vector<Clock> finished(nodes_.size());  // What is known to be done once each node is.
    std::array<Clock, kLanes> known;
    int first_of_direction = 0;
    for (int i = 0; i < std::ssize(nodes_); ++i) {
      if (nodes_[i].backward != nodes_[first_of_direction].backward) first_of_direction = i;
      Clock needs;
      for (const ValueId id : Owners(nodes_[i].inputs)) needs.Merge(lives_[id].writers);
      for (const ValueId id : Owners(nodes_[i].outputs)) {
        if (graph_.value(id).port != kNoPort) continue;
        Life& life = lives_[id];
        if (!life.tenants) {
          const size_t bytes = ArenaAllocator::Footprint(graph_.value(id).desc.bytes());
          const size_t offset = schedule_.offsets[id] = arena.Take(bytes);
          life.tenants = tenancy.Paint(offset, offset + bytes, life.users);
          releases.emplace(ReleasePoint(id), id);
        }
        needs.Merge(*life.tenants);
      }

      Schedule::Slot& slot = schedule_.slots[i];
      Clock& seen = known[slot.lane];
      for (int lane = 0; lane < kLanes; ++lane) {
        const int other = needs.at[lane];
        if (other <= seen.at[lane] || other < first_of_direction) continue;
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
  std::vector<Life> lives_;
  Schedule schedule_;
};

}  // namespace

Schedule MakeSchedule(const Graph& graph, const ScheduleOptions& options) {
  return Scheduler(graph, options).Run();
}

}  // namespace caffe::core
