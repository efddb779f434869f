// Lanes and the arena, on graphs that never run.
#include <gtest/gtest.h>

#include <random>

#include "caffe/compiler/passes/memory/arena.hpp"
#include "caffe/compiler/passes/memory/schedule.hpp"
#include "caffe/ops/elementwise.hpp"
#include "caffe/ops/product/convolution.hpp"

namespace caffe::core {
namespace {

/// Nodes read one to three earlier values. Some values are views, some have ports, and some are
/// large enough to be released at once.
Graph RandomSchedulingGraph(unsigned seed) {
  std::mt19937 random(seed);
  Graph graph(DType::kF32);
  std::vector<ValueId> values = {graph.AddInput({8}, 0)};
  constexpr int kNodes = 80;
  for (int i = 0; i < kNodes; ++i) {
    std::vector<ValueId> inputs(1 + random() % 3);
    for (ValueId& input : inputs) {
      const size_t reach = random() % 4 == 0 ? values.size() : std::min<size_t>(values.size(), 5);
      input = values[values.size() - 1 - random() % reach];
    }
    const bool backward = i >= kNodes / 2;
    const Op op = backward && random() % 4 == 0 ? Op(InnerProductWeightGrad{}) : Op(WeightedSum{});
    const auto size = static_cast<int64_t>(1 + random() % 4) << (random() % 2 == 0 ? 25 : 8);
    values.push_back(graph.AddNode(op, inputs, {{{size}}}).front());
    graph.nodes().back().backward = backward;
    if (random() % 8 == 0) graph.value(values.back()).port = i + 1;
    if (random() % 6 == 0) {  // A second node writes a window of the same value.
      const ValueId window =
          graph.AddNode(WeightedSum{}, {values[random() % (values.size() - 1)]}, {{{8}}}).front();
      graph.nodes().back().backward = backward;
      graph.value(window).alias_of = values.back();
    }
    if (random() % 8 == 0) {
      values.push_back(graph.AddValue({.desc = {{size}, DType::kF32}, .alias_of = values.back()}));
    }
  }
  return graph;
}

/// result[later][earlier] says whether the schedule makes `earlier` finish before `later` starts.
std::vector<std::vector<bool>> OrderOf(const Graph& graph, const Schedule& schedule) {
  const size_t count = graph.nodes().size();
  std::vector<std::vector<bool>> order(count, std::vector<bool>(count));
  for (size_t later = 0; later < count; ++later) {
    for (size_t earlier = 0; earlier < later; ++earlier) {
      const Schedule::Slot& slot = schedule.slots[later];
      if (slot.lane != schedule.slots[earlier].lane &&
          std::ranges::count(slot.after, earlier) == 0 &&
          graph.nodes()[later].backward == graph.nodes()[earlier].backward) {
        continue;
      }
      order[later][earlier] = true;
      for (size_t k = 0; k < earlier; ++k) order[later][k] = order[later][k] || order[earlier][k];
    }
  }
  return order;
}

struct ValueAccess {
  std::vector<int> writers, readers;
};

std::vector<ValueAccess> AccessesOf(const Graph& graph) {
  std::vector<ValueAccess> accesses(graph.value_count());
  for (int i = 0; i < std::ssize(graph.nodes()); ++i) {
    accesses[MemoryOwner(graph, graph.nodes()[i].outputs[0])].writers.push_back(i);
    for (const ValueId input : graph.nodes()[i].inputs)
      accesses[MemoryOwner(graph, input)].readers.push_back(i);
  }
  return accesses;
}

void ExpectNoRace(const Graph& graph, const ScheduleOptions& options) {
  const Schedule schedule = MakeSchedule(graph, options);
  const auto order = OrderOf(graph, schedule);
  const auto accesses = AccessesOf(graph);
  const auto end = [&](ValueId id) { return schedule.offsets[id] + graph.value(id).desc.bytes(); };
  const auto all_follow = [&](const std::vector<int>& later, const std::vector<int>& earlier) {
    return std::ranges::all_of(later, [&](int node) {
      return std::ranges::all_of(earlier, [&](int other) -> bool { return order[node][other]; });
    });
  };
  for (ValueId a = 0; a < graph.value_count(); ++a) {
    const auto& [writers, readers] = accesses[a];
    if (writers.empty()) continue;
    ASSERT_TRUE(all_follow(readers, writers)) << "value " << a;
    if (graph.value(a).port != kNoPort) continue;
    ASSERT_LE(end(a), schedule.arena_bytes);
    const bool saved = !graph.nodes()[writers[0]].backward && !readers.empty() &&
                       graph.nodes()[readers.back()].backward;
    for (ValueId b = a + 1; b < graph.value_count(); ++b) {
      const std::vector<int>& next = accesses[b].writers;
      if (next.empty() || graph.value(b).port != kNoPort) continue;
      if (end(a) <= schedule.offsets[b] || end(b) <= schedule.offsets[a]) continue;
      ASSERT_TRUE(all_follow(next, writers) && all_follow(next, readers))
          << "values " << a << " and " << b;
      ASSERT_FALSE(saved && options.keep_saved) << "value " << a;
    }
  }
}

TEST(Schedule, OrdersEveryTwoNodesThatTouchTheSameMemory) {
  for (unsigned seed = 0; seed < 40; ++seed) {
    SCOPED_TRACE(seed);
    ExpectNoRace(RandomSchedulingGraph(seed),
                 {.use_lanes = seed % 4 != 0, .keep_saved = seed % 3 == 0});
  }
}

TEST(Schedule, AChainNeedsTwoBuffersAndOneLane) {
  Graph graph(DType::kF32);
  ValueId value = graph.AddInput({1024}, 0);
  for (int i = 0; i < 50; ++i) value = graph.AddNode(Linear{2}, {value}, {{{1024}}}).front();
  EXPECT_EQ(MakeSchedule(graph, {}).arena_bytes, 2 * 4096);
  for (const Schedule::Slot& slot : MakeSchedule(graph, {.use_lanes = true}).slots)
    EXPECT_EQ(slot.lane, 0);
}

TEST(Schedule, SiblingsRunSideBySide) {
  Graph graph(DType::kF32);
  const ValueId stem = graph.AddNode(Linear{2}, {graph.AddInput({8}, 0)}, {{{8}}}).front();
  const ValueId left = graph.AddNode(Linear{3}, {stem}, {{{8}}}).front();
  const ValueId right = graph.AddNode(Linear{4}, {stem}, {{{8}}}).front();
  graph.AddNode(WeightedSum{}, {left, right}, {{{8}}});
  const auto order = OrderOf(graph, MakeSchedule(graph, {.use_lanes = true}));
  EXPECT_FALSE(order[2][1]);
  EXPECT_TRUE(order[3][1] && order[3][2]);
}

TEST(ArenaAllocator, JoinsNeighbouringGaps) {
  ArenaAllocator arena;
  for (size_t i = 0; i < 4; ++i) EXPECT_EQ(arena.Take(256), i * 256);
  for (const size_t offset : {0, 512, 256}) arena.Give(offset, 256);
  EXPECT_EQ(arena.Take(768), 0);
  arena.Give(768, 256);
  EXPECT_EQ(arena.Take(512), 768);
  EXPECT_EQ(arena.size(), 1280);
}

}  // namespace
}  // namespace caffe::core
