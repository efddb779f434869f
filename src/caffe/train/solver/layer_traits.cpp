#include "caffe/train/solver/layer_traits.hpp"

#include "caffe/net/lowering.hpp"
#include "caffe/ops/loss/loss.hpp"
#include "caffe/ops/loss/targets.hpp"
#include "caffe/ops/movement/movement.hpp"

namespace caffe::core {
namespace {

/// Lowers a layer into a scratch graph, in which bottom i is value i.
class TraitsLowering : public Lowering {
 public:
  TraitsLowering(Graph& scratch, const LayerSlot& slot)
      : Lowering(scratch, slot.param(), 0, slot.bottoms, slot.tops),
        slot_(slot),
        top_values_(slot.tops.size(), kAbsent) {
    for (int i = 0; i < bottom_count(); ++i) graph_.AddInput(BottomShape(i), kNoPort);
    if (slot.ops != nullptr) slot.Blame([&] { slot.ops->Lower(*this); });
  }

  ValueId Bottom(int index) override { return index; }
  ValueId RandomKey() override { return graph_.AddInput({}, kNoPort); }
  ValueId Param(int, const Shape& shape, const FillerParameter&) override {
    return graph_.AddInput(shape, kNoPort);
  }
  void UpdateParam(int index, ValueId) override {
    traits_.statistics.push_back(&slot_.param_blob(index));
  }
  void SetTop(int index, ValueId value) override { top_values_[index] = value; }
  void ShareTop(int index, const Shape&) override { top_values_[index] = 0; }

  LayerTraits Finish() {
    for (const Node& node : graph_.nodes()) {
      ReadLabels<SoftmaxLoss>(node, SoftmaxLoss::kLabels);
      ReadLabels<InfogainLoss>(node, InfogainLoss::kLabels);
      ReadLabels<Accuracy>(node, Accuracy::kLabels);
      ReadLabels<OneHot>(node, 0);
      ReadLabels<ClassCounts>(node, 1);
      ReadLabels<HingeLoss>(node, 1);
      ReadLabels<LogLoss>(node, 1);
      for (int top = 0; top < top_count() && node.Is<Accuracy>() && traits_.labels; ++top) {
        if (std::ranges::count(node.outputs, top_values_[top]) == 0) continue;
        traits_.shares.push_back({tops_[top], top_values_[top] == node.out(Accuracy::kPerClass)});
      }
    }
    for (const ValueId value : top_values_) traits_.top_sources.push_back(BottomBehind(value));
    return std::move(traits_);
  }

 private:
  /// The bottom that `value` is, or is a view of; or null.
  BlobBase* BottomBehind(ValueId value) const {
    for (const Node& node : graph_.nodes()) {
      if (node.Is<View>() && node.out(0) == value) return BottomBehind(node.in(0));
    }
    return value >= 0 && value < bottom_count() ? bottoms_[value] : nullptr;
  }

  template <typename T>
  void ReadLabels(const Node& node, int operand) {
    BlobBase* blob = node.Is<T>() ? BottomBehind(node.in(operand)) : nullptr;
    if (blob == nullptr) return;
    const T& op = node.op.As<T>();
    if constexpr (requires { op.axes; }) {
      traits_.labels = {blob, op.axes.classes, op.labels};
    } else {
      traits_.labels = {blob, op.classes, {}};
    }
  }

  const LayerSlot& slot_;
  std::vector<ValueId> top_values_;
  LayerTraits traits_;
};

}  // namespace

LayerTraits TraitsOf(const LayerSlot& layer) {
  Graph scratch(DType::kF32);
  return TraitsLowering(scratch, layer).Finish();
}

}  // namespace caffe::core
