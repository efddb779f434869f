#include "caffe/ops/expression/region.hpp"

#include <algorithm>
#include <unordered_map>

#include "caffe/error.hpp"
#include "caffe/ops/expression/derivatives.hpp"
#include "caffe/ops/movement/movement.hpp"

namespace caffe::core {

std::vector<Expr> ValuesOf(const std::vector<Region::Output>& outputs) {
  std::vector<Expr> values;
  std::ranges::transform(outputs, std::back_inserter(values), &Region::Output::value);
  return values;
}

static std::vector<Region::Output> WithOperands(std::vector<Region::Output> outputs,
                                                const std::function<int(const Operand&)>& id_of) {
  const auto rename = [&](const Expr& node) -> std::optional<Expr> {
    if (node.primitive() != Primitive::kOperand) return std::nullopt;
    Operand operand = node.operand();
    operand.id = id_of(operand);
    return Expr(operand);
  };
  const std::vector<Expr> values = Substitute(ValuesOf(outputs), rename);
  for (size_t k = 0; k < outputs.size(); ++k) outputs[k].value = values[k];
  return outputs;
}

std::pair<Region, std::vector<ValueId>> Region::Of(const Extent& domain,
                                                   std::vector<Output> outputs) {
  Region region{domain};
  std::vector<ValueId> values;
  std::map<Operand, int> positions;
  // Kernels take a sum to run along some axis, which a batch of one may not have.
  for (Output& output : outputs) output.summed = output.summed && output.extent != domain;
  region.outputs = WithOperands(std::move(outputs), [&](const Operand& operand) {
    const auto [entry, added] = positions.try_emplace(operand, static_cast<int>(values.size()));
    if (added) {
      values.push_back(operand.id);
      region.inputs.push_back({entry->second, operand.extent, operand.offset});
    }
    return entry->second;
  });
  return {std::move(region), std::move(values)};
}

std::vector<Region::Output> Region::OutputsOver(const std::vector<ValueId>& values) const {
  return WithOperands(outputs, [&](const Operand& operand) { return values[operand.id]; });
}

bool Region::flat() const {
  const auto free = [&](const Extent& extent) { return extent == domain || extent == Extent{}; };
  return std::ranges::all_of(inputs, free, &Operand::extent) &&
         std::ranges::all_of(outputs, free, &Output::extent);
}

void Region::Differentiate(Tape& tape) const {
  if (!has_gradient) {
    throw Error("it has no gradient, but the loss depends on it; set propagate_down: false");
  }
  std::vector<Expr> roots, seeds;
  std::unordered_map<const void*, Expr> stored;  // Outputs are read, and not computed again.
  for (int k = 0; k < std::ssize(outputs); ++k) {
    const Output& output = outputs[k];
    if (!output.summed && !output.value.arguments().empty())
      stored.emplace(output.value.identity(), Expr({tape.out(k), output.extent}));
    if (tape.dy(k) == kAbsent) continue;
    roots.push_back(output.value);
    seeds.emplace_back(Operand{static_cast<int>(inputs.size()) + k, output.extent});
  }
  const auto in_graph = [&](const Expr& node) -> std::optional<Expr> {
    if (const auto found = stored.find(node.identity()); found != stored.end())
      return found->second;
    if (node.primitive() != Primitive::kOperand) return std::nullopt;
    Operand operand = node.operand();
    const int seed = operand.id - static_cast<int>(inputs.size());
    operand.id = seed >= 0 ? tape.dy(seed) : tape.in(operand.id);
    return Expr(operand);
  };

  for (const auto& [input, by_position] : Gradients(roots, seeds)) {
    if (!tape.Wants(input.id)) continue;
    const Expr gradient = Substitute({by_position}, in_graph).front();
    const bool whole = input.extent == domain;
    if (whole && domain.pixels > 1 && gradient.primitive() == Primitive::kOperand &&
        gradient.extent() == domain) {
      tape.Emit(View{}, {gradient.operand().id}, {input.id});
      continue;
    }
    auto [op, values] = Of(domain, {{gradient, input.extent, !whole, input.extent.pixels > 1}});
    tape.Emit(std::move(op), std::move(values), {input.id});
  }
}

void Moments::Differentiate(Tape& tape) const {
  Expr gradient;
  if (tape.dy(kMean) != kAbsent) gradient = Expr({tape.dy(kMean), kept}) * share();
  if (tape.dy(kVariance) != kAbsent) {
    const Expr centred = Expr({tape.in(0), domain}) - Expr({tape.out(kMean), kept});
    gradient = gradient + centred * (Expr({tape.dy(kVariance), kept}) * (2 * share()));
  }
  auto [op, values] = Region::Of(domain, {{gradient, domain, false, domain.pixels > 1}});
  tape.Emit(std::move(op), std::move(values), {0});
}

}  // namespace caffe::core
