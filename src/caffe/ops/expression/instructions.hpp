// Expressions as straight-line code, which is what kernels run or translate.
#pragma once

#include <array>

#include "caffe/ops/expression/expr.hpp"

namespace caffe::core {

struct Instruction {
  Primitive primitive;
  /// Earlier instructions, or -1.
  std::array<int, 3> arguments = {-1, -1, -1};
  Operand operand;
  double constant = 0;
  /// What its operands broadcast to. It can be hoisted out of loops over the other axes.
  Extent extent;
};

struct Instructions {
  /// Computes what is equal once, and leaves out what only differentiation needs.
  explicit Instructions(const std::vector<Expr>& roots);

  std::vector<Operand> Operands() const;
  /// Gives each instruction a register. One whose value is dead serves again, unless `pinned`.
  std::vector<int> AssignRegisters(const std::function<bool(const Instruction&)>& pinned) const;

  std::vector<Instruction> list;
  /// The instruction of each root.
  std::vector<int> results;
};

}  // namespace caffe::core
