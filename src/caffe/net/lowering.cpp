#include "caffe/net/lowering.hpp"

#include "caffe/net/describe_bottom.hpp"

#include <unordered_set>

#include "caffe/ops/movement/movement.hpp"

namespace caffe::core {

std::string Lowerable::DescribeBadLabel(double label, int classes) const {
  return Text("label ", label, " is out of range: it must be from 0 to ", std::max(classes, 0) - 1);
}

std::string Lowering::DescribeBottom(int index) const {
  return core::DescribeBottom(param_, index, BottomShape(index));
}

std::vector<ValueId> Lowering::EmitAll(Op op, std::vector<ValueId> inputs,
                                       const std::vector<Result>& results) {
  return graph_.AddNode(std::move(op), std::move(inputs), results, index_);
}

ValueId Lowering::Emit(Op op, std::vector<ValueId> inputs, const Shape& shape) {
  return EmitAll(std::move(op), std::move(inputs), {{shape}}).front();
}

ValueId Lowering::Map(Op op, std::vector<ValueId> inputs) {
  const Shape same = shape(inputs.front());
  return Emit(std::move(op), std::move(inputs), same);
}

ValueId Lowering::Reshaped(ValueId value, const Shape& shape) {
  if (shape == this->shape(value)) return value;
  if (shape.count() != this->shape(value).count()) {
    throw Error("cannot view ", this->shape(value), " as ", shape);
  }
  return Emit(View{}, {value}, shape);
}

void Lowering::RequireParamShape(int index, const BlobBase& blob, const Shape& needed) const {
  if (blob.count() == needed.count()) return;
  throw Error("its blob ", index, " is ", Shape(blob.shape()), " but must be ", needed,
              bottoms_.empty() ? "" : ", since " + DescribeBottom());
}

static std::unordered_set<std::type_index>& BuiltinLayers() {
  static std::unordered_set<std::type_index> types;
  return types;
}

bool MarkBuiltin(std::type_index of_float, std::type_index of_double) {
  BuiltinLayers().insert({of_float, of_double});
  return true;
}

bool IsBuiltin(std::type_index type) { return BuiltinLayers().contains(type); }

}  // namespace caffe::core
