// The losses other than SoftmaxWithLoss.
#include "caffe/layers/common_lowering.hpp"
#include "caffe/layers/contrastive_loss_layer.hpp"
#include "caffe/layers/euclidean_loss_layer.hpp"
#include "caffe/layers/hinge_loss_layer.hpp"
#include "caffe/layers/infogain_loss_layer.hpp"
#include "caffe/layers/multinomial_logistic_loss_layer.hpp"
#include "caffe/layers/sigmoid_cross_entropy_loss_layer.hpp"
#include "caffe/ops/loss/loss.hpp"
#include "caffe/ops/movement/gather.hpp"
#include "caffe/ops/movement/movement.hpp"
#include "caffe/util/io.hpp"

namespace caffe {

core::Shape PairedItems(const core::Lowering& layer, int other) {
  const core::Shape a = layer.BottomShape(0);
  const core::Shape b = layer.BottomShape(other);
  if (a.batch() == b.batch() && a.count() == b.count()) return {a.batch(), a.count(1)};
  throw Error(layer.DescribeBottom(0), " but ", layer.DescribeBottom(other),
              "; they need the same number of items, of the same size");
}

/// The same, where bottom `labels` must have one number for each item.
static core::Shape LabelledItems(const core::Lowering& layer, int labels) {
  const core::Shape x = layer.BottomShape(0);
  if (layer.BottomShape(labels).count() == x.batch()) return {x.batch(), x.count(1)};
  throw Error(layer.DescribeBottom(0), " and ", layer.DescribeBottom(labels), "; there must be ",
              x.batch(), " labels, one for each item");
}

/// Emits an op whose inputs are the bottoms. Its first result is the loss.
static void EmitLoss(core::Lowering& layer, core::Op op, std::vector<core::Result> saved = {}) {
  std::vector<core::ValueId> inputs(layer.bottom_count());
  for (int i = 0; i < layer.bottom_count(); ++i) inputs[i] = layer.Bottom(i);
  saved.insert(saved.begin(), core::Result());
  layer.SetTop(0, layer.EmitAll(std::move(op), inputs, saved).front());
}

static void LowerContrastiveLoss(core::Lowering& layer) {
  const ContrastiveLossParameter& p = layer.param().contrastive_loss_param();
  const int64_t width = PairedItems(layer)[1];
  const int64_t pairs = LabelledItems(layer, 2)[0];
  const core::Result squared_distances{.shape = {pairs}};
  EmitLoss(layer, core::ContrastiveLoss{pairs, width, p.margin(), p.legacy_version()},
           {squared_distances});
}

static void LowerEuclideanLoss(core::Lowering& layer) {
  const int64_t items = std::max<int64_t>(PairedItems(layer)[0], 1);
  EmitLoss(layer, core::EuclideanLoss{static_cast<double>(items)});
}

static void LowerHingeLoss(core::Lowering& layer) {
  const core::Shape scores = LabelledItems(layer, 1);
  const bool squared = layer.param().hinge_loss_param().norm() == HingeLossParameter::L2;
  EmitLoss(layer, core::HingeLoss{scores[0], scores[1], squared});
}

static void LowerMultinomialLogisticLoss(core::Lowering& layer) {
  const core::Shape probabilities = LabelledItems(layer, 1);
  EmitLoss(layer, core::LogLoss{probabilities[0], probabilities[1]});
}

static void LowerSigmoidCrossEntropyLoss(core::Lowering& layer) {
  const LossParameter& p = layer.param().loss_param();
  const core::Shape logits = PairedItems(layer);
  const core::SigmoidLoss op{
      {p.has_ignore_label(), p.ignore_label()},
      ReadLossDivisor(p, {logits[0], 1, logits[1]}, LossParameter::BATCH_SIZE)};
  const core::Result divisor;
  EmitLoss(layer, op, {divisor});
}

template <typename Dtype>
void InfogainLossLayer<Dtype>::LayerSetUp(const Blobs<Dtype>& bottom, const Blobs<Dtype>& top) {
  const InfogainLossParameter& p = this->layer_param_.infogain_loss_param();
  if (bottom.size() == 2) {
    if (!p.has_source()) throw Error("give the matrix as a third bottom, or its file as source");
    BlobProto stored;
    ReadProtoFromBinaryFileOrDie(p.source(), &stored);
    Blob<double> gains;
    try {
      gains.FromProto(stored);
    } catch (const Error& error) {
      throw FileError("source ", p.source(), " is not a matrix: ", error.what());
    }
    const auto values = gains.host_data();
    stored_gains_ = std::make_shared<const vector<double>>(values.begin(), values.end());
  }
  OpLayer<LossLayer<Dtype>>::LayerSetUp(bottom, top);
}

core::ValueId EmitInfogainLoss(core::Lowering& layer, const core::ClassAxes& axes,
                               core::ValueId gains) {
  const LossParameter& p = layer.param().loss_param();
  const core::ValueId scores = layer.Bottom(0);
  const core::ValueId probabilities =
      layer.Map(core::Softmax{axes}, {layer.Map(core::View{.detach = true}, {scores})});
  const core::InfogainLoss op{
      axes, {p.has_ignore_label(), p.ignore_label()}, ReadLossDivisor(p, axes)};
  const core::Result scalar;
  const auto results =
      layer.EmitAll(op, {scores, probabilities, layer.Bottom(1), gains}, {scalar, scalar});
  layer.SetTop(0, results[core::InfogainLoss::kLoss]);
  return probabilities;
}

static void LowerInfogainLoss(core::Lowering& layer, const core::Constant& stored) {
  const InfogainLossParameter& own = layer.param().infogain_loss_param();
  const core::ClassAxes axes = ScoreAxes(layer, own.axis());
  const core::Shape square{axes.classes, axes.classes};
  const bool from_file = layer.bottom_count() == 2;
  const int64_t given = from_file ? std::ssize(*stored.values) : layer.BottomShape(2).count();
  if (given != square.count()) {
    throw Error(
        from_file ? Text(own.source(), " holds ", given, " values") : layer.DescribeBottom(2),
        "; for ", axes.classes, " classes the matrix must be ", square);
  }
  const core::ValueId gains = from_file ? layer.Emit(stored, {}, square) : layer.Bottom(2);
  const core::ValueId probabilities = EmitInfogainLoss(layer, axes, gains);
  if (layer.top_count() == 2) layer.SetTop(1, probabilities);
}

template <typename Dtype>
void InfogainLossLayer<Dtype>::Lower(core::Lowering& layer) const {
  LowerInfogainLoss(layer, {stored_gains_});
}

REGISTER_OP_LAYER(ContrastiveLoss, LowerContrastiveLoss);
REGISTER_OP_LAYER(EuclideanLoss, LowerEuclideanLoss);
REGISTER_OP_LAYER(HingeLoss, LowerHingeLoss);
REGISTER_LOWERED_LAYER(InfogainLoss);
REGISTER_OP_LAYER(MultinomialLogisticLoss, LowerMultinomialLogisticLoss);
REGISTER_OP_LAYER(SigmoidCrossEntropyLoss, LowerSigmoidCrossEntropyLoss);

}  // namespace caffe
