#pragma once

#include <map>
#include <string>
#include <string_view>

#include "caffe/ops/expression/expr.hpp"

namespace caffe::core {

/// Parses text such as "x * tanh(softplus(x))", whose grammar is in docs/reference/layers.md.
/// A mistake is an Error that gives its column, counted from 1.
Expr ParseFormula(std::string_view text, const std::map<std::string, Expr>& variables);

}  // namespace caffe::core
