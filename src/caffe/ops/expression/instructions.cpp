#include "caffe/ops/expression/instructions.hpp"

#include <algorithm>
#include <bit>
#include <map>
#include <tuple>
#include <unordered_map>
#include <utility>

namespace caffe::core {

Instructions::Instructions(const std::vector<Expr>& roots) {
  std::unordered_map<const void*, int> visited;
  std::map<std::tuple<Primitive, std::array<int, 3>, Operand, uint64_t>, int> numbers;
  const std::function<int(const Expr&)> visit = [&](const Expr& node) {
    if (node.primitive() == Primitive::kWithDerivative) return visit(node.arguments().front());
    if (const auto found = visited.find(node.identity()); found != visited.end())
      return found->second;
    Instruction next{.primitive = node.primitive(),
                     .operand = node.operand(),
                     .constant = node.constant(),
                     .extent = node.operand().extent};
    for (size_t i = 0; i < node.arguments().size(); ++i) {
      next.arguments[i] = visit(node.arguments()[i]);
      next.extent = next.extent.Broadcast(list[next.arguments[i]].extent);
    }
    const auto [entry, added] = numbers.try_emplace(
        {next.primitive, next.arguments, next.operand, std::bit_cast<uint64_t>(next.constant)},
        static_cast<int>(list.size()));
    if (added) list.push_back(next);
    return visited[node.identity()] = entry->second;
  };
  std::ranges::transform(roots, std::back_inserter(results), visit);
}

std::vector<Operand> Instructions::Operands() const {
  std::vector<Operand> operands;
  for (const Instruction& each : list) {
    if (each.primitive == Primitive::kOperand) operands.push_back(each.operand);
  }
  return operands;
}

std::vector<int> Instructions::AssignRegisters(
    const std::function<bool(const Instruction&)>& pinned) const {
  constexpr int kNever = -1;
  std::vector<int> last_use(list.size());
  for (int i = 0; i < std::ssize(list); ++i) {
    for (const int argument : list[i].arguments) {
      if (argument >= 0) last_use[argument] = pinned(list[argument]) ? kNever : i;
    }
  }
  for (const int result : results) last_use[result] = kNever;

  std::vector<int> registers(list.size()), unused;
  int count = 0;
  for (int i = 0; i < std::ssize(list); ++i) {
    if (unused.empty() || pinned(list[i])) unused.push_back(count++);
    registers[i] = unused.back();
    unused.pop_back();
    for (const int argument : list[i].arguments) {
      if (argument < 0 || last_use[argument] != i) continue;
      unused.push_back(registers[argument]);
      last_use[argument] = kNever;
    }
  }
  return registers;
}

}  // namespace caffe::core
