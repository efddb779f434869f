#include "caffe/ops/expression/formula.hpp"

#include "caffe/layers/common_lowering.hpp"
#include "caffe/layers/formula_layer.hpp"

namespace caffe {

/// A bottom as it broadcasts to the shape of bottom 0.
static core::Expr BroadcastBottom(core::Lowering& layer, int index) {
  const core::Shape shape = layer.BottomShape(index), whole = layer.BottomShape();
  const core::Extent extent = core::Extent::Of(shape), domain = core::Extent::Of(whole);
  const bool broadcasts = extent.pixels == 1 && extent.Broadcast(domain) == domain;
  if (shape == whole || broadcasts) return core::BottomElements(layer, index);
  throw Error(layer.DescribeBottom(index), " but ", layer.DescribeBottom(),
              "; it needs the same shape, or one value for each item, for each channel, for each "
              "channel of each item, or for all");
}

static void LowerFormula(core::Lowering& layer) {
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
  std::map<string, core::Expr> variables;
  const auto declare = [&](const string& name, const core::Expr& value) {
    if (!variables.emplace(name, value).second)
      throw Error("the name \"", name, "\" is given twice");
  };
  for (int i = 0; i < layer.bottom_count(); ++i) declare(names[i], BroadcastBottom(layer, i));
  for (int i = 0; i < p.parameter_size(); ++i) {
    const FormulaParameter::Parameter& each = p.parameter(i);
    const core::Shape shape =
        each.channel_shared() ? core::Shape{} : core::Shape{layer.BottomShape().channels()};
    declare(each.name(), core::PerChannel(layer, layer.Param(i, shape, each.filler())));
  }
  core::SetTopElements(layer, core::ParseFormula(p.expression(), variables));
}

REGISTER_OP_LAYER(Formula, LowerFormula);

}  // namespace caffe
