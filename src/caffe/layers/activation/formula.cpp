#include "caffe/ops/expression/formula.hpp"

#include "caffe/layers/formula_layer.hpp"
#include "caffe/net/lowering.hpp"

namespace caffe {

static void LowerFormula(Lowering& layer) {
  const FormulaParameter& p = layer.param().formula_param();
  vector<string> names(p.variable().begin(), p.variable().end());
  if (names.empty()) {
    names = {"x", "y", "z"};
    names.resize(std::min(3, layer.bottom_count()));
  }
  if (std::ssize(names) != layer.bottom_count()) {
    throw Error("there are ", p.variable_size(), " values of variable for ", layer.bottom_count(),
                " bottoms; give one for each");
  }
  std::map<string, Expr> variables;
  const auto declare = [&](const string& name, const Expr& value) {
    if (!variables.emplace(name, value).second)
      throw Error("the name \"", name, "\" is given twice");
  };
  for (int i = 0; i < layer.bottom_count(); ++i) declare(names[i], layer.Bottom(i));
  for (const FormulaParameter::Parameter& each : p.parameter())
    declare(each.name(), layer.Parameter(each.filler(), each.channel_shared()));
  layer.SetTop(0, core::ParseFormula(p.expression(), variables));
}

REGISTER_OP_LAYER_CLASS(Formula, LowerFormula);

}  // namespace caffe
