#pragma once

#include <map>

#include "caffe/ops/expression/expr.hpp"

namespace caffe::core {

/// Reverse-mode differentiation. `seeds` are the gradients of `roots`. Gives that of each operand
/// on which the roots depend, before any sum over the axes along which the operand broadcasts.
std::map<Operand, Expr> Gradients(const std::vector<Expr>& roots, const std::vector<Expr>& seeds);

}  // namespace caffe::core
