// Layers without bottoms that read no files.
#include "caffe/filler.hpp"
#include "caffe/layers/dummy_data_layer.hpp"
#include "caffe/layers/input_layer.hpp"
#include "caffe/net/lowering.hpp"
#include "caffe/ops/random.hpp"

namespace caffe {

/// The entry for one of `tops` tops in a field that has one for all, or one for each.
template <typename Field>
static const auto& EntryForTop(const Field& field, const char* name, int top, int tops) {
  if (field.size() != 1 && field.size() != tops) {
    throw Error("there are ", field.size(), " values of ", name, " for ", tops,
                " tops; give one for all, or one for each");
  }
  return field.Get(field.size() == 1 ? 0 : top);
}

template <typename Dtype>
void InputLayer<Dtype>::LayerSetUp(const Blobs<Dtype>& bottom, const Blobs<Dtype>& top) {
  const auto& shapes = this->layer_param_.input_param().shape();
  const int tops = static_cast<int>(top.size());
  for (int i = 0; i < tops && !shapes.empty(); ++i) {
    top[i]->Reshape(EntryForTop(shapes, "shape", i, tops));
  }
  OpLayer<Layer<Dtype>>::LayerSetUp(bottom, top);
}

template <typename Dtype>
void InputLayer<Dtype>::Lower(core::Lowering& /*layer*/) const {}

REGISTER_LOWERED_LAYER(Input);

static BlobShape DummyShape(const DummyDataParameter& p, int top, int tops) {
  if (p.num_size() + p.channels_size() + p.height_size() + p.width_size() == 0) {
    return EntryForTop(p.shape(), "shape", top, tops);
  }
  if (p.shape_size() > 0) throw Error("give shape, or num, channels, height and width; not both");
  BlobShape shape;
  shape.add_dim(EntryForTop(p.num(), "num", top, tops));
  shape.add_dim(EntryForTop(p.channels(), "channels", top, tops));
  shape.add_dim(EntryForTop(p.height(), "height", top, tops));
  shape.add_dim(EntryForTop(p.width(), "width", top, tops));
  return shape;
}

static const FillerParameter& DummyFiller(const DummyDataParameter& p, int top, int tops) {
  if (p.data_filler_size() == 0) return FillerParameter::default_instance();
  return EntryForTop(p.data_filler(), "data_filler", top, tops);
}

/// The op that draws what a filler would, if there is one.
static std::optional<core::Fill> RandomFill(const FillerParameter& filler) {
  if (filler.sparse() != -1) return std::nullopt;
  const FillerKind kind = ParseFillerKind(filler.type());
  if (kind == FillerKind::kUniform) {
    if (filler.min() > filler.max()) {
      throw Error("the filler's min, ", filler.min(), ", is above its max, ", filler.max());
    }
    return core::Fill{core::Fill::Kind::kUniform, filler.min(), filler.max() - filler.min()};
  }
  if (kind != FillerKind::kGaussian) return std::nullopt;
  if (filler.std() < 0) throw Error("the filler's std is ", filler.std(), "; use 0 or more");
  return core::Fill{core::Fill::Kind::kGaussian, filler.mean(), filler.std()};
}

static bool FillsOnce(const FillerParameter& filler) {
  return ParseFillerKind(filler.type()) == FillerKind::kConstant;
}

template <typename Dtype>
bool DummyDataLayer<Dtype>::lowers() const {
  return std::ranges::all_of(
      this->layer_param_.dummy_data_param().data_filler(),
      [](const FillerParameter& filler) { return FillsOnce(filler) || RandomFill(filler); });
}

template <typename Dtype>
void DummyDataLayer<Dtype>::LayerSetUp(const Blobs<Dtype>& bottom, const Blobs<Dtype>& top) {
  const DummyDataParameter& p = this->layer_param_.dummy_data_param();
  const int tops = static_cast<int>(top.size());
  for (int i = 0; i < tops; ++i) {
    top[i]->Reshape(DummyShape(p, i, tops));
    const FillerParameter& filler = DummyFiller(p, i, tops);
    if (FillsOnce(filler)) FillBlob(FillerKind::kConstant, filler, top[i]);
  }
  OpLayer<Layer<Dtype>>::LayerSetUp(bottom, top);
}

template <typename Dtype>
void DummyDataLayer<Dtype>::Lower(core::Lowering& layer) const {
  if (!lowers()) return;
  for (int i = 0; i < layer.top_count(); ++i) {
    auto fill = RandomFill(DummyFiller(layer.param().dummy_data_param(), i, layer.top_count()));
    if (!fill) continue;
    fill->stream = layer.NewRandomStream();
    layer.SetTop(i, layer.Emit(*fill, {layer.RandomKey()}, layer.TopShape(i)));
  }
}

template <typename Dtype>
void DummyDataLayer<Dtype>::Forward_cpu(const Blobs<Dtype>& bottom, const Blobs<Dtype>& top) {
  if (lowers()) return OpLayer<Layer<Dtype>>::Forward_cpu(bottom, top);
  const int tops = static_cast<int>(top.size());
  for (int i = 0; i < tops; ++i) {
    const FillerParameter& filler = DummyFiller(this->layer_param_.dummy_data_param(), i, tops);
    if (!FillsOnce(filler)) FillBlob(ParseFillerKind(filler.type()), filler, top[i]);
  }
}

template <typename Dtype>
void DummyDataLayer<Dtype>::Forward_gpu(const Blobs<Dtype>& bottom, const Blobs<Dtype>& top) {
  if (lowers()) return OpLayer<Layer<Dtype>>::Forward_gpu(bottom, top);
  Forward_cpu(bottom, top);
}

REGISTER_LOWERED_LAYER(DummyData);

}  // namespace caffe
