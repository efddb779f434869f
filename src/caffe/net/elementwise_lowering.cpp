// The installed interface, caffe/lowering.hpp, on top of the one that emits ops.
#include <boost/make_shared.hpp>

#include "caffe/lowering.hpp"
#include "caffe/net/expression_lowering.hpp"

namespace caffe {

Lowering::Lowering(core::Lowering& ops)
    : ops_(ops), bottoms_used_(ops.bottom_count()), tops_set_(ops.top_count()) {
  UseBottom(0);
}

const LayerParameter& Lowering::param() const { return ops_.param(); }

bool Lowering::training() const { return ops_.training(); }

void Lowering::UseBottom(int index) {
  if (index < 0 || index >= bottom_count()) {
    throw Error("it has ", bottom_count(), " bottoms, but needs at least ", index + 1);
  }
  bottoms_used_[index] = true;
}

vector<int> Lowering::BottomShape(int index) {
  UseBottom(index);
  return ops_.BottomShape(index).ToInts();
}

string Lowering::DescribeBottom(int index) {
  UseBottom(index);
  return ops_.DescribeBottom(index);
}

Expr Lowering::Bottom(int index) {
  UseBottom(index);
  const core::Shape shape = ops_.BottomShape(index), whole = ops_.BottomShape();
  const core::Extent extent = core::Extent::Of(shape), domain = core::Extent::Of(whole);
  const auto fits = [](int64_t size, int64_t full) { return size == 1 || size == full; };
  if (shape == whole || (extent.pixels == 1 && fits(extent.batch, domain.batch) &&
                         fits(extent.channels, domain.channels))) {
    return BottomElements(ops_, index);
  }
  throw Error(DescribeBottom(index), " but ", DescribeBottom(),
              "; it needs the same shape, or one value for each item, for each channel, for each "
              "channel of each item, or for all");
}

Expr Lowering::Parameter(const FillerParameter& filler, bool channel_shared) {
  const core::Shape shape =
      channel_shared ? core::Shape{} : core::Shape{ops_.BottomShape().channels()};
  return PerChannel(ops_, ops_.Param(parameters_++, shape, filler));
}

void Lowering::SetTop(int index, const Expr& value) {
  if (index < 0 || index >= top_count()) {
    throw Error("it has ", top_count(), " tops, but needs at least ", index + 1);
  }
  tops_set_[index] = true;
  ops_.SetTop(index, EmitFormula(ops_, value, ops_.BottomShape()));
}

FillerParameter ConstantFill(float value) {
  FillerParameter filler;
  filler.set_value(value);
  return filler;
}

namespace core {

void LowerWith(LowerFunction lower, Lowering& layer) {
  caffe::Lowering elementwise(layer);
  lower(elementwise);
  const auto require_all = [](const vector<bool>& used, const char* blobs, const char* verb) {
    const auto count = std::count(used.begin(), used.end(), true);
    if (count == std::ssize(used)) return;
    throw Error("it has ", used.size(), " ", blobs, ", but ", verb, " only ", count);
  };
  require_all(elementwise.bottoms_used_, "bottoms", "reads");
  require_all(elementwise.tops_set_, "tops", "computes");
}

/// The class of every type that REGISTER_OP_LAYER or REGISTER_LAYER_TYPE adds.
template <typename Dtype>
class FunctionLayer final : public OpLayer<Layer<Dtype>> {
 public:
  /// Only one of `elementwise` and `type.lower` is set.
  FunctionLayer(const LayerParameter& param, LowerFunction elementwise, const LayerType& type)
      : OpLayer<Layer<Dtype>>(param), elementwise_(elementwise), type_(type) {}

  const char* type() const override { return this->layer_param_.type().c_str(); }
  int ExactNumBottomBlobs() const override { return type_.rules.bottoms.exact; }
  int MinBottomBlobs() const override { return type_.rules.bottoms.min; }
  int MaxBottomBlobs() const override { return type_.rules.bottoms.max; }
  int ExactNumTopBlobs() const override { return type_.rules.tops.exact; }
  int MinTopBlobs() const override { return type_.rules.tops.min; }
  int MaxTopBlobs() const override { return type_.rules.tops.max; }
  bool AutoTopBlobs() const override { return type_.is_loss; }
  bool AllowForceBackward(const int bottom) const override {
    return bottom < type_.rules.differentiable.value_or(bottom + 1);
  }

  void LayerSetUp(const Blobs<Dtype>& bottom, const Blobs<Dtype>& top) override {
    LayerParameter& param = this->layer_param_;
    if (type_.is_loss && param.loss_weight().empty()) param.add_loss_weight(1);
    OpLayer<Layer<Dtype>>::LayerSetUp(bottom, top);
  }
  void Lower(Lowering& layer) const override {
    elementwise_ != nullptr ? LowerWith(elementwise_, layer) : type_.lower(layer);
  }

 private:
  LowerFunction elementwise_;
  LayerType type_;
};

static const bool kFunctionLayerIsBuiltin =
    MarkBuiltin(typeid(FunctionLayer<float>), typeid(FunctionLayer<double>));

template <typename Dtype>
shared_ptr<Layer<Dtype>> MakeOpLayer(const LayerParameter& param, LowerFunction lower) {
  return boost::make_shared<FunctionLayer<Dtype>>(param, lower, LayerType{});
}

template <typename Dtype>
shared_ptr<Layer<Dtype>> MakeLayerOfType(const LayerParameter& param, const LayerType& type) {
  return boost::make_shared<FunctionLayer<Dtype>>(param, LowerFunction{}, type);
}

template shared_ptr<Layer<float>> MakeLayerOfType(const LayerParameter&, const LayerType&);
template shared_ptr<Layer<double>> MakeLayerOfType(const LayerParameter&, const LayerType&);
template shared_ptr<Layer<float>> MakeOpLayer(const LayerParameter&, LowerFunction);
template shared_ptr<Layer<double>> MakeOpLayer(const LayerParameter&, LowerFunction);

}  // namespace core
}  // namespace caffe
