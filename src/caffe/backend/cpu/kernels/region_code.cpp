#include "caffe/backend/cpu/kernels/region_code.hpp"

#include <algorithm>

namespace caffe::core::cpu {

using CodeStep = RegionCode::Step;
using StepForm = RegionCode::Form;

// A dozen such rows stay in the first-level cache.
constexpr int64_t kRegionRowLanes = 512;

static CodeStep UnaryStep(StepForm form, int argument, int result) {
  return {form, {}, {argument, argument, argument, argument}, result};
}

CodeStep StepOf(const Instruction& instruction, int slot) {
  const auto& [a, b, c] = instruction.arguments;
  return {StepForm::kPrimitive, instruction.primitive, {a, b < 0 ? a : b, c < 0 ? a : c, a}, slot};
}

RegionCode::RegionCode(const Region& op, const Signature& signature, const Indexer& at)
    : domain(op.domain),
      at(at),
      row_pixels(std::clamp<int64_t>(kRegionRowLanes / at.block, 1, at.pixels)),
      periodic(kChunk % at.block == 0),
      period(periodic ? kChunk : row_pixels * at.block),
      operands(signature) {
  std::vector<int> present;
  std::vector<Expr> values;
  for (int k = 0; k < std::ssize(op.outputs); ++k) {
    if (!signature.has_out(k)) continue;
    present.push_back(k);
    values.push_back(op.outputs[k].value);
  }
  const Instructions code(values);
  instructions = code.list;
  offsets.resize(instructions.size(), -1);
  ListSteps(code.results);

  std::vector<Result> whole;
  for (size_t j = 0; j < present.size(); ++j) {
    const Region::Output& output = op.outputs[present[j]];
    if (output.summed)
      steps.push_back(UnaryStep(Form::kSum, code.results[j], static_cast<int>(sums.size())));
    auto& kind = output.summed ? sums : output.extent == domain ? whole : side_results;
    kind.push_back({present[j], code.results[j], output.extent});
  }
  AddStores(std::move(whole));
  PlaceRows();
}

bool RegionCode::Varies(int instruction) const {
  return instruction >= std::ssize(instructions) ||
         (instructions[instruction].extent == domain &&
          instructions[instruction].primitive != Primitive::kConstant);
}

void RegionCode::ListSteps(const std::vector<int>& results) {
  std::vector<int> uses(instructions.size());
  for (const int result : results) ++uses[result];
  for (const Instruction& each : instructions) {
    for (const int argument : each.arguments) {
      if (argument >= 0) ++uses[argument];
    }
  }
  // Gives `step` the work of the one that computes its first argument, if that is a `primitive`.
  const auto absorb = [&](Step& step, Primitive primitive, Form form) {
    const auto [first, b, c, unused] = step.arguments;
    if (step.form != Form::kPrimitive || instructions[first].primitive != primitive ||
        uses[first] != 1 || !Varies(first)) {
      return;
    }
    const auto earlier = std::ranges::find(steps, first, &Step::result);
    if (earlier->form != Form::kPrimitive) return;
    const std::array<int, 3>& inner = instructions[first].arguments;
    step.form = form;
    step.arguments = {inner[0], inner[1] < 0 ? inner[0] : inner[1], b,
                      step.primitive == Primitive::kSelect ? c : inner[0]};
    steps.erase(earlier);
  };
  for (int i = 0; i < std::ssize(instructions); ++i) {
    const Instruction& each = instructions[i];
    if (!Varies(i)) continue;
    if (each.primitive == Primitive::kOperand) {
      tensors.push_back({i, false, each.operand.id, each.operand.offset});
      continue;
    }
    Step step = StepOf(each, i);
    const auto absorb_either = [&](Primitive primitive, Form form) {
      if (instructions[step.arguments[1]].primitive == primitive && Varies(step.arguments[1]))
        std::swap(step.arguments[0], step.arguments[1]);
      absorb(step, primitive, form);
    };
    if (each.primitive == Primitive::kAdd) {
      absorb_either(Primitive::kMultiply, Form::kMultiplyAdd);
    } else if (each.primitive == Primitive::kMultiply) {
      absorb_either(Primitive::kSigmoid, Form::kGate);
    } else if (each.primitive == Primitive::kSelect) {
      absorb(step, Primitive::kLess, Form::kSelectLess);
      absorb(step, Primitive::kLessEqual, Form::kSelectLessEqual);
    }
    steps.push_back(step);
  }
}

// An output may be an input's memory, so none is written until the inputs' rows have been read.
void RegionCode::AddStores(std::vector<Result> whole) {
  const auto new_slot = [&] {
    offsets.push_back(-1);
    return static_cast<int>(offsets.size()) - 1;
  };
  const auto is_tensor = [&](int slot) {
    return std::ranges::find(tensors, slot, &Tensor::slot) != tensors.end();
  };
  for (Result& result : whole) {
    if (!is_tensor(result.instruction)) continue;
    steps.push_back(UnaryStep(Form::kCopy, result.instruction, new_slot()));
    result.instruction = steps.back().result;
  }
  std::vector<bool> late(offsets.size());
  for (size_t s = steps.size(); s-- > 0;) {
    if (steps[s].form != Form::kSum) late[steps[s].result] = true;
    if (std::ranges::any_of(steps[s].arguments, is_tensor)) break;
  }
  for (const Result& result : whole) {
    int slot = result.instruction;
    if (!late[slot] || is_tensor(slot)) {
      steps.push_back(UnaryStep(Form::kCopy, slot, new_slot()));
      slot = steps.back().result;
    }
    tensors.push_back({slot, true, result.output, 0});
  }
}

// A row whose value is dead serves again, even for the step that reads it last.
void RegionCode::PlaceRows() {
  const auto allocate = [&](int64_t lanes) {
    return std::exchange(floats, floats + RoundUp(lanes, kChunk));
  };
  for (int i = 0; i < std::ssize(instructions); ++i) {
    if (!Varies(i)) offsets[i] = allocate(period);
  }
  std::vector<const Step*> last_reader(offsets.size());
  for (const Step& step : steps) {
    for (const int slot : step.arguments) last_reader[slot] = &step;
  }
  std::vector<int64_t> unused;
  for (const Step& step : steps) {
    for (const int slot : step.arguments) {
      if (last_reader[slot] != &step || !Varies(slot) || offsets[slot] < 0) continue;
      unused.push_back(offsets[slot]);
      last_reader[slot] = nullptr;
    }
    if (step.form == Form::kSum ||
        std::ranges::find(tensors, step.result, &Tensor::slot) != tensors.end()) {
      continue;
    }
    if (unused.empty()) unused.push_back(allocate(row_pixels * at.block));
    offsets[step.result] = unused.back();
    unused.pop_back();
  }
  for (Tensor& tensor : tensors) {
    tensor.codes =
        (tensor.is_output ? operands.out : operands.in)[tensor.operand].dtype == DType::kU8;
    if (tensor.codes) offsets[tensor.slot] = allocate(row_pixels * at.block);
  }
}

void RegionCode::Total(const double* tables, int64_t count, int64_t image_tables,
                       std::span<void* const> outputs) const {
  for (const Result& sum : sums) {
    std::vector<double> totals(sum.extent.count());
    const int64_t channel_step = IndexIn(sum.extent, 0, 1);
    for (int64_t table = 0; table < count; ++table) {
      const double* terms = tables + table * table_size();
      double* row = totals.data() + IndexIn(sum.extent, table / image_tables, 0);
      for (int64_t c = 0; c < at.channels; ++c) row[c * channel_step] += terms[c];
    }
    std::ranges::copy(totals, static_cast<float*>(outputs[sum.output]));
    tables += at.channels;
  }
}

}  // namespace caffe::core::cpu
