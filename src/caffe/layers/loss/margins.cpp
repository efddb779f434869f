// The layers that put a margin between a face's class and the others, before a softmax.
#include <numbers>

#include "caffe/compiler/runtime/storage.hpp"
#include "caffe/format/file/text_file.hpp"
#include "caffe/layer_state.hpp"
#include "caffe/layers/common_lowering.hpp"
#include "caffe/ops/loss/targets.hpp"

namespace caffe {

/// 1 at the label of each row of a matrix of scores.
static Expr IsLabel(core::Lowering& layer, const core::Shape& scores) {
  if (layer.BottomShape(1).count() != scores[0]) {
    throw Error(layer.DescribeBottom(0), " and ", layer.DescribeBottom(1), "; there must be ",
                scores[0], " labels");
  }
  return ReadTargets(layer, core::ClassAxes::Around(scores, 1), {}).probability;
}

/// AM-Softmax (Wang et al., 2018).
static void LowerLabelSpecificAdd(core::Lowering& layer) {
  const core::Shape rows = LabelledItems(layer, 1);
  if (!layer.training()) return layer.SetTop(0, layer.Bottom());
  const double bias = layer.param().label_specific_add_param().bias();
  const Expr x = ElementsOf(layer, layer.Reshaped(layer.Bottom(), rows));
  const core::ValueId y = EmitFormula(layer, x + bias * IsLabel(layer, rows) * (x > -bias), rows);
  layer.SetTop(0, layer.Reshaped(y, layer.BottomShape()));
}

/// cos(m * angle), from the angle's cosine, continued so that it falls all the way to pi.
static Expr MultipliedAngle(const Expr& cosine, int m) {
  Expr before = 1, chebyshev = cosine;
  for (int i = 1; i < m; ++i) before = std::exchange(chebyshev, 2 * cosine * chebyshev - before);
  Expr value = chebyshev;
  for (int k = 1; k < m; ++k) {
    value = Select(cosine < std::cos(k * std::numbers::pi / m),
                   (k % 2 == 0 ? chebyshev : -chebyshev) - 2 * k, value);
  }
  return value;
}

/// SphereFace's A-Softmax (Liu et al., 2017). A third bottom holds lambda.
static void LowerMarginInnerProduct(core::Lowering& layer) {
  constexpr double kLeastSquare = 1e-20;
  const MarginInnerProductParameter& p = layer.param().margin_inner_product_param();
  const core::Shape bottom = layer.BottomShape();
  const int axis = bottom.Axis(p.axis());
  const core::Shape rows{bottom.count(0, axis), bottom.count(axis)};
  const core::Shape scores{rows[0], RequireOutputs(p.num_output())};
  const core::ValueId weights =
      WithUnitRows(layer, layer.Param(0, {scores[1], rows[1]}, p.weight_filler()));
  const core::ValueId x = layer.Reshaped(layer.Bottom(), rows);
  const Expr plain =
      ElementsOf(layer, layer.Emit(core::InnerProduct{}, {x, weights, core::kAbsent}, scores));
  const Expr each = ElementsOf(layer, x);
  const Expr length =
      Sqrt(EmitSum(layer, each * each, core::Extent::Of(rows), {rows[0], 1, 1}) + kLeastSquare);
  const Expr lambda = BottomElements(layer, 2);
  const Expr with_margin =
      (length * MultipliedAngle(plain / length, p.type() + 1) + lambda * plain) / (1 + lambda);
  const core::ValueId y =
      EmitFormula(layer, Select(IsLabel(layer, scores), with_margin, plain), scores);
  layer.SetTop(0, layer.Reshaped(y, bottom.Slice(0, axis).Join({scores[1]})));
  if (layer.top_count() == 2) layer.SetTop(1, EmitFormula(layer, Detach(lambda), {1}));
}

namespace {

/// Lambda changes with each pass, so the layer runs by itself, with that as a further bottom.
template <typename Dtype>
class MarginInnerProductLayer : public OpLayer<Layer<Dtype>>, public StatefulLayer {
 public:
  CAFFE_OP_LAYER_MEMBERS(MarginInnerProduct, Layer, .bottoms = 2, .tops = {1, 2},
                         .differentiable = 1);
  bool lowers() const override { return false; }

  void LayerSetUp(const Blobs<Dtype>& bottom, const Blobs<Dtype>& top) override {
    passes_ = settings().iteration();
    Base::LayerSetUp(WithLambda(bottom), top);
  }
  void Reshape(const Blobs<Dtype>& bottom, const Blobs<Dtype>& top) override {
    Base::Reshape(WithLambda(bottom), top);
  }
  std::optional<string> SaveState() override { return Text(passes_); }
  void RestoreState(const string& state) override {
    const std::optional<int> passes = core::ParseWholeNumber(state);
    if (!passes) throw Error("its saved state is damaged");
    passes_ = *passes;
  }

 protected:
  void Forward_cpu(const Blobs<Dtype>& bottom, const Blobs<Dtype>& top) override {
    Anneal();
    Base::Forward_cpu(WithLambda(bottom), top);
  }
  void Forward_gpu(const Blobs<Dtype>& bottom, const Blobs<Dtype>& top) override {
    Anneal();
    Base::Forward_gpu(WithLambda(bottom), top);
  }
  void Backward_cpu(const Blobs<Dtype>& top, const vector<bool>& propagate_down,
                    const Blobs<Dtype>& bottom) override {
    Base::Backward_cpu(top, {propagate_down[0], propagate_down[1], false}, WithLambda(bottom));
  }
  void Backward_gpu(const Blobs<Dtype>& top, const vector<bool>& propagate_down,
                    const Blobs<Dtype>& bottom) override {
    Base::Backward_gpu(top, {propagate_down[0], propagate_down[1], false}, WithLambda(bottom));
  }

 private:
  using Base = OpLayer<Layer<Dtype>>;

  const MarginInnerProductParameter& settings() const {
    return this->layer_param_.margin_inner_product_param();
  }
  Blobs<Dtype> WithLambda(const Blobs<Dtype>& bottom) { return {bottom[0], bottom[1], &lambda_}; }
  void Anneal() {
    const MarginInnerProductParameter& p = settings();
    const double decayed = p.base() * std::pow(1 + double{p.gamma()} * ++passes_, -p.power());
    lambda_.mutable_host_data()[0] = static_cast<Dtype>(std::max<double>(decayed, p.lambda_min()));
  }

  Blob<Dtype> lambda_{vector<int>{1}};
  int passes_ = 0;
};

REGISTER_OP_LAYER_CLASS(MarginInnerProduct, LowerMarginInnerProduct);

}  // namespace

REGISTER_LAYER_TYPE(LabelSpecificAdd, LowerLabelSpecificAdd,
                    {.bottoms = 2, .tops = 1, .differentiable = 1});

}  // namespace caffe
