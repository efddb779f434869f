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

/// The class of every type that REGISTER_OP_LAYER adds.
template <typename Dtype>
class FunctionLayer final : public OpLayer<Layer<Dtype>> {
 public:
  FunctionLayer(const LayerParameter& param, LowerFunction lower)
      : OpLayer<Layer<Dtype>>(param), lower_(lower) {}

  const char* type() const override { return this->layer_param_.type().c_str(); }
  void Lower(Lowering& layer) const override { LowerWith(lower_, layer); }

 private:
  LowerFunction lower_;
};

static const bool kFunctionLayerIsBuiltin =
    MarkBuiltin(typeid(FunctionLayer<float>), typeid(FunctionLayer<double>));

template <typename Dtype>
shared_ptr<Layer<Dtype>> MakeOpLayer(const LayerParameter& param, LowerFunction lower) {
  return boost::make_shared<FunctionLayer<Dtype>>(param, lower);
}

template shared_ptr<Layer<float>> MakeOpLayer(const LayerParameter&, LowerFunction);
template shared_ptr<Layer<double>> MakeOpLayer(const LayerParameter&, LowerFunction);

}  // namespace core
}  // namespace caffe
