// The ops that a layer is lowered to, before any pass, for caffe.onnx to translate.
#include <deque>

#include "binding.hpp"
#include "caffe/detection/ops/regions.hpp"
#include "caffe/layers/common_lowering.hpp"
#include "caffe/model/layer_origins.hpp"
#include "caffe/ops/elementwise.hpp"
#include "caffe/ops/expression/formula.hpp"
#include "caffe/ops/expression/instructions.hpp"
#include "caffe/ops/movement/gather.hpp"
#include "caffe/ops/movement/movement.hpp"
#include "caffe/ops/movement/reverse.hpp"
#include "caffe/ops/movement/shuffle.hpp"
#include "caffe/ops/movement/transpose.hpp"
#include "caffe/ops/normalization/layer_norm.hpp"
#include "caffe/ops/normalization/unit_length.hpp"
#include "caffe/ops/pooling/interpolate.hpp"
#include "caffe/ops/pooling/stochastic_pooling.hpp"
#include "caffe/ops/product/attention.hpp"
#include "caffe/ops/product/im2col.hpp"
#include "caffe/ops/product/mat_mul.hpp"
#include "caffe/ops/quantize.hpp"
#include "caffe/ops/random.hpp"
#include "caffe/ops/recurrent.hpp"
#include "caffe/ops/reduce.hpp"

namespace caffe::python {
namespace {

using core::ValueId;

/// Rows of a primitive's name, its arguments' rows, and a constant's value or an operand's id. Then
/// the row of each root.
py::tuple ListInstructions(const vector<core::Expr>& roots) {
#define CAFFE_NAME(name, arity, value) #name,
  static constexpr std::array kNames = {"Operand", "Constant", "WithDerivative",
                                        CAFFE_PRIMITIVES(CAFFE_NAME)};
#undef CAFFE_NAME
  const core::Instructions code(roots);
  py::list rows;
  for (const core::Instruction& each : code.list) {
    vector<int> arguments(each.arguments.begin(), each.arguments.end());
    std::erase(arguments, -1);
    const bool is_operand = each.primitive == core::Primitive::kOperand;
    rows.append(py::make_tuple(kNames.at(static_cast<size_t>(each.primitive)), arguments,
                               is_operand ? py::cast(each.operand.id) : py::cast(each.constant)));
  }
  return py::make_tuple(rows, code.results);
}

/// The fields of an op that its meaning depends on. An op that is not listed shows none.
class Attributes {
 public:
  explicit Attributes(const core::Op& op) : op_(op) {
    SetElementwise();
    SetMovement();
    SetWindows();
    SetReductions();
    SetProducts();
  }

  py::dict fields;

 private:
  template <typename T>
  const T* If() const {
    return op_.Is<T>() ? &op_.As<T>() : nullptr;
  }
  template <typename T>
  Attributes& Set(const char* name, const T& value) {
    fields[name] = value;
    return *this;
  }
  static vector<int64_t> Sizes(const core::Extent& e) { return {e.batch, e.channels, e.pixels}; }
  static vector<int64_t> Sizes(const core::ClassAxes& a) { return {a.outer, a.classes, a.inner}; }

  void SetElementwise() {
    if (const auto* op = If<core::Linear>()) Set("scale", op->scale).Set("shift", op->shift);
    if (const auto* op = If<core::WeightedSum>())
      Set("weights", vector<double>{op->weight_a, op->weight_b});
    if (const auto* op = If<core::Quantize>())
      Set("scale", op->grid.scale).Set("zero_point", op->grid.zero_point);
    if (const auto* op = If<core::Fill>()) Set("uniform", op->kind == core::Fill::Kind::kUniform);
    if (const auto* op = If<core::Region>()) {
      vector<vector<int64_t>> extents;
      bool plain = op->outputs.size() == 1 && op->outputs.front().extent == op->domain;
      for (const core::Operand& input : op->inputs) {
        extents.push_back(Sizes(input.extent));
        plain = plain && input.offset == 0;
      }
      Set("domain", Sizes(op->domain)).Set("extents", extents).Set("plain", plain);
      Set("code", ListInstructions(core::ValuesOf(op->outputs)));
    }
  }

  void SetMovement() {
    if (const auto* op = If<core::Concat>()) Set("axis", op->axis).Set("sizes", op->sizes);
    if (const auto* op = If<core::Reverse>()) Set("axis", op->axis);
    if (const auto* op = If<core::Slice>()) Set("axis", op->axis);
    if (const auto* op = If<core::Tile>()) Set("outer", op->outer).Set("tiles", op->tiles);
    if (const auto* op = If<core::ShuffleChannels>()) Set("groups", op->groups);
    if (const auto* op = If<core::Transpose>())
      Set("from", op->from.dims()).Set("order", op->order);
    if (const auto* op = If<core::Interpolate>()) {
      const core::Interpolate::Positions& at = op->positions;
      Set("axis", op->axis).Set("first", op->first).Set("sources", op->sources);
      Set("positions", vector<double>{at.shift, at.numerator / at.denominator, at.offset});
      Set("filter", static_cast<int>(op->filter)).Set("cubic_coefficient", op->cubic_coefficient);
      Set("stretch", op->stretch).Set("exclude_outside", op->exclude_outside);
    }
  }

  void SetGeometry(const core::ConvGeometry& g) {
    Set("kernel", g.kernel).Set("stride", g.stride).Set("pad", g.pad).Set("dilation", g.dilation);
    Set("groups", g.groups);
  }

  void SetGeometry(const core::PoolGeometry& g) {
    SetGeometry(core::ConvGeometry{{g.rows.kernel, g.columns.kernel},
                                   {g.rows.stride, g.columns.stride},
                                   {g.rows.pad, g.columns.pad},
                                   {1, 1}});
  }

  void SetWindows() {
    if (const auto* op = If<core::Convolution>()) SetGeometry(op->geometry);
    if (const auto* op = If<core::ConvolutionDataGrad>()) SetGeometry(op->geometry);
    if (const auto* op = If<core::InnerProduct>()) Set("transposed", op->transposed);
    if (const auto* op = If<core::AveragePool>()) SetGeometry(op->geometry);
    if (const auto* op = If<core::ExpectedPool>()) SetGeometry(op->geometry);
    if (const auto* op = If<core::MaxPool>())
      Set("public_argmax", op->public_argmax).SetGeometry(op->geometry);
    if (const auto* op = If<core::RoiMaxPool>()) Set("scale", op->scale);
    if (const auto* op = If<core::Im2col>()) {
      core::ConvGeometry geometry;
      for (const core::Im2col::Axis& axis : std::span(op->axes, op->rank)) {
        geometry.kernel.push_back(axis.kernel);
        geometry.stride.push_back(axis.stride);
        geometry.pad.push_back(axis.pad);
        geometry.dilation.push_back(axis.dilation);
      }
      SetGeometry(geometry);
    }
  }

  void SetProducts() {
    if (const auto* op = If<core::MatMul>())
      Set("transposed", vector<bool>{op->transpose_a, op->transpose_b});
    if (const auto* op = If<core::Attention>()) {
      Set("heads", op->heads).Set("scale", op->scale);
      Set("window", op->window).Set("shift", op->shift);
    }
    if (const auto* op = If<core::QuantizeWeights>())
      Set("bits", op->bits).Set("scales", op->scales);
    if (const auto* op = If<core::Recurrence>()) Set("cell", static_cast<int>(op->cell));
  }

  void SetReductions() {
    if (const auto* op = If<core::LayerNorm>())
      Set("epsilon", op->epsilon).Set("centred", op->centred);
    if (const auto* op = If<core::Normalize>())
      Set("statistics", static_cast<int>(op->statistics)).Set("epsilon", op->epsilon);
    if (const auto* op = If<core::Moments>())
      Set("domain", Sizes(op->domain)).Set("kept", Sizes(op->kept));
    if (const auto* op = If<core::Lrn>())
      Set("size", op->size).Set("alpha", op->alpha).Set("beta", op->beta).Set("k", op->k);
    if (const auto* op = If<core::Softmax>()) Set("axes", Sizes(op->axes));
    if (const auto* op = If<core::UnitLength>())
      Set("axes", Sizes(op->axes)).Set("epsilon", op->epsilon);
    if (const auto* op = If<core::Reduce>()) {
      Set("rows", op->rows).Set("term", static_cast<int>(op->term)).Set("sum_factor", op->factor);
      Set("mean_factor", static_cast<float>(op->factor * static_cast<double>(op->length)));
    }
    if (const auto* op = If<core::TopK>()) {
      Set("axes", Sizes(op->axes)).Set("k", op->k).Set("prefer_first", op->prefer_first);
      Set("positions", op->positions).Set("values", op->values);
    }
  }

  const core::Op& op_;
};

/// The graph's first values are the bottoms.
class RecordingLowering : public core::Lowering {
 public:
  RecordingLowering(core::Graph& graph, const LayerParameter& param,
                    const vector<BlobBase*>& bottoms, const vector<BlobBase*>& tops)
      : Lowering(graph, param, 0, bottoms, tops), top_values(tops.size(), core::kAbsent) {
    for (int i = 0; i < bottom_count(); ++i) graph.AddInput(BottomShape(i), core::kNoPort);
  }

  ValueId Bottom(int index) override { return index; }
  ValueId Param(int index, const core::Shape& shape, const FillerParameter&) override {
    return blob_values.emplace_back(index, graph_.AddInput(shape, core::kNoPort)).second;
  }
  void UpdateParam(int, ValueId) override {}
  ValueId RandomKey() override { return core::kAbsent; }
  void SetTop(int index, ValueId value) override { top_values[index] = value; }
  void ShareTop(int index, const core::Shape& shape) override {
    SetTop(index, Emit(core::View{}, {Bottom(0)}, shape));
  }

  vector<std::pair<int, ValueId>> blob_values;
  vector<ValueId> top_values;
};

/// Null unless the layer's ops are all that it computes.
const core::Lowerable* OpsOf(const Layer<float>& layer) {
  const auto* ops = dynamic_cast<const core::Lowerable*>(&layer);
  return ops != nullptr && core::IsBuiltin(typeid(layer)) && ops->lowers() ? ops : nullptr;
}

/// For bottoms of any shapes. It changes neither the layer nor its `tops`.
py::dict LowerLayer(const LayerRef& layer, const vector<vector<int>>& bottom_shapes,
                    const vector<BlobRef>& tops) {
  const core::Lowerable* ops = OpsOf(*layer.get());
  if (ops == nullptr) throw Error("it is not an op layer");
  std::deque<Blob<float>> shaped;
  vector<BlobBase*> bottom_blobs, top_blobs;
  for (const vector<int>& shape : bottom_shapes)
    bottom_blobs.push_back(&shaped.emplace_back(shape));
  for (const BlobRef& top : tops) top_blobs.push_back(top.get());
  core::Graph graph(core::DType::kF32);
  RecordingLowering lowering(graph, layer->layer_param(), bottom_blobs, top_blobs);
  ops->Lower(lowering);

  py::list shapes, nodes;
  for (ValueId id = 0; id < graph.value_count(); ++id) shapes.append(lowering.shape(id).dims());
  for (const core::Node& node : graph.nodes()) {
    nodes.append(
        py::make_tuple(node.op.name(), node.inputs, node.outputs, Attributes(node.op).fields));
  }
  return py::dict(py::arg("shapes") = shapes, py::arg("ops") = nodes,
                  py::arg("blobs") = lowering.blob_values, py::arg("tops") = lowering.top_values);
}

}  // namespace

void BindOps(py::module_& module) {
  module.def("is_builtin_layer_type", &core::IsBuiltinLayerType);
  module.def("is_op_layer", [](const string& serialized) {
    const auto param = Parsed<LayerParameter>(serialized);
    return OpsOf(*LayerRegistry<float>::CreateLayer(param)) != nullptr;
  });
  module.def("lower_layer", &LowerLayer);
  module.def("parse_formula", [](const string& text, const vector<string>& names) {
    std::map<string, core::Expr> variables;
    for (int id = 0; id < std::ssize(names); ++id)
      variables.emplace(names[id], core::Expr(core::Operand{id}));
    return ListInstructions({core::ParseFormula(text, variables)});
  });
}

}  // namespace caffe::python
