#include "caffe/diagnosis/fixed_batch.hpp"

#include "caffe/filler.hpp"
#include "caffe/net.hpp"

namespace caffe::core {
namespace {

/// The tops of a layer without bottoms. None if the state excludes it, or if it has parameters.
HostTensors FirstBatchOf(const FixedBatchNet& whole, int index) {
  NetParameter alone;
  *alone.mutable_state() = whole.param.state();
  const LayerParameter& layer = *alone.add_layer() = whole.param.layer(index);
  const int line = index < std::ssize(whole.lines.layers) ? whole.lines.layers[index] : 0;
  Net<float> net(alone, {whole.lines.file, {line}});
  if (net.layers().empty() || !net.params().empty()) return {};

  const bool is_fed = layer.type() == "Input" || layer.type() == "MemoryData";
  if (!is_fed) net.Forward();
  HostTensors tops;
  tops.reserve(layer.top_size());
  for (int i = 0; i < layer.top_size(); ++i) {
    Blob<float>& top = *net.top_vecs()[0][i];
    if (is_fed) FillWithNoise(top);
    tops.push_back(CopyOfData(layer.top(i), top));
  }
  return tops;
}

void CutBatch(HostTensor& tensor, int batch) {
  if (batch == 0 || tensor.shape.empty() || tensor.shape[0] <= batch) return;
  tensor.values.resize(tensor.values.size() / tensor.shape[0] * batch);
  tensor.shape[0] = batch;
}

}  // namespace

FixedBatchNet FixBatch(const NetParameter& param, const SourceLines& lines, int batch) {
  FixedBatchNet net{param, lines};
  net.param.clear_debug_info();
  for (int index = 0; index < param.layer_size(); ++index) {
    LayerParameter& layer = *net.param.mutable_layer(index);
    if (layer.bottom_size() > 0) continue;
    HostTensors tops = FirstBatchOf(net, index);
    if (tops.empty()) continue;
    layer.set_type("Input");
    layer.clear_input_param();
    for (HostTensor& top : tops) {
      CutBatch(top, batch);
      layer.mutable_input_param()->add_shape()->mutable_dim()->Add(top.shape.begin(),
                                                                   top.shape.end());
      net.inputs.push_back(std::move(top));
    }
  }
  return net;
}

void FillWithNoise(Blob<float>& input) {
  FillerParameter noise;
  noise.set_min(0);
  noise.set_max(1);
  FillBlob(FillerKind::kUniform, noise, &input);
}

}  // namespace caffe::core
