#include "caffe/layers/common_lowering.hpp"
#include "caffe/layers/infogain_loss_layer.hpp"
#include "caffe/ops/loss/loss.hpp"
#include "caffe/ops/movement/gather.hpp"
#include "caffe/util/io.hpp"

namespace caffe {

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
  const LossParameter& p = layer.param().loss_param();
  const core::ValueId scores = layer.Bottom(0);
  const core::ValueId probabilities = layer.Map(core::Softmax{axes}, {Detached(layer, scores)});
  const core::InfogainLoss op{
      axes, {p.has_ignore_label(), p.ignore_label()}, ReadLossDivisor(p, axes)};
  const core::Result scalar;
  const auto results =
      layer.EmitAll(op, {scores, probabilities, layer.Bottom(1), gains}, {scalar, scalar});
  layer.SetTop(0, results[core::InfogainLoss::kLoss]);
  if (layer.top_count() == 2) layer.SetTop(1, probabilities);
}

template <typename Dtype>
void InfogainLossLayer<Dtype>::Lower(core::Lowering& layer) const {
  LowerInfogainLoss(layer, {stored_gains_});
}

REGISTER_LOWERED_LAYER(InfogainLoss);

}  // namespace caffe
