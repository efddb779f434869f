// The set-up and shapes of a built-in layer, and its passes when it is called by itself.
#include <boost/make_shared.hpp>

#include "caffe/filler.hpp"
#include "caffe/model/calling_net.hpp"
#include "caffe/net/executor.hpp"
#include "caffe/net/lowering.hpp"

namespace caffe::core {
namespace {

/// Lowers a layer into a graph that is thrown away, for the shapes that come out.
template <typename Dtype>
class ShapeLowering : public Lowering {
 public:
  ShapeLowering(Graph& scratch, Layer<Dtype>& layer, const Blobs<Dtype>& bottom,
                const Blobs<Dtype>& top, bool first)
      : Lowering(scratch, layer.layer_param(), 0, {bottom.begin(), bottom.end()},
                 {top.begin(), top.end()}),
        layer_(layer),
        first_(first),
        preloaded_(std::ssize(layer.blobs())) {
    for (int i = 0; i < bottom_count(); ++i) bottom_indices_.emplace(bottoms_[i], i);
  }

  ValueId Bottom(int index) override { return graph_.AddInput(BottomShape(index), kNoPort); }
  ValueId RandomKey() override { return graph_.AddInput({}, kNoPort); }
  void UpdateParam(int, ValueId) override {}

  ValueId Param(int index, const Shape& shape, const FillerParameter& filler) override {
    auto& blobs = layer_.blobs();
    if (index >= std::ssize(blobs)) {
      if (!first_ || preloaded_ > 0) {
        throw Error("it has ", blobs.size(), " blobs, but needs at least ", index + 1);
      }
      blobs.push_back(boost::make_shared<Blob<Dtype>>(shape.ToInts()));
      const CallingNet* net = layer_.calling_net();
      if (net == nullptr || !net->options.unfilled) {
        FillBlob(ParseFillerKind(filler.type()), filler, blobs.back().get());
      }
    }
    RequireParamShape(index, *blobs[index], shape);
    if (first_) layer_.set_param_propagate_down(index, true);
    return graph_.AddInput(shape, kNoPort);
  }

  void SetTop(int index, ValueId value) override { ShapeTop(index, shape(value)); }

  void ShareTop(int index, const Shape& shape) override {
    ShapeTop(index, shape);
    tops_[index]->ShareData(*bottoms_[0]);
  }

 private:
  void ShapeTop(int index, const Shape& shape) {
    const auto bottom = bottom_indices_.find(tops_[index]);
    if (bottom != bottom_indices_.end() && BottomShape(bottom->second) != shape) {
      throw Error("it cannot run in place: ", DescribeBottom(bottom->second), " but its top is ",
                  shape, "; give the top another name");
    }
    tops_[index]->Reshape(shape.ToInts());
  }

  Layer<Dtype>& layer_;
  bool first_;
  std::ptrdiff_t preloaded_;
  std::map<const BlobBase*, int> bottom_indices_;
};

}  // namespace

template <typename Dtype>
struct LoneLayer<Dtype>::Plan {
  TypedSlot<Dtype>* slot;
  std::unique_ptr<Executor> executor;
};

template <typename Dtype>
LoneLayer<Dtype>::LoneLayer(Layer<Dtype>& layer, const Lowerable& ops) : layer_(layer), ops_(ops) {}

template <typename Dtype>
LoneLayer<Dtype>::~LoneLayer() = default;

template <typename Dtype>
void LoneLayer<Dtype>::Reshape(const Blobs<Dtype>& bottom, const Blobs<Dtype>& top, bool first) {
  Graph scratch(kDTypeOf<Dtype>);
  ShapeLowering<Dtype> shapes(scratch, layer_, bottom, top, first);
  ops_.Lower(shapes);
}

template <typename Dtype>
typename LoneLayer<Dtype>::Plan& LoneLayer<Dtype>::PlanFor(const Blobs<Dtype>& bottom,
                                                           const Blobs<Dtype>& top) {
  if (plan_ && plan_->slot->HasBlobs(bottom, top)) return *plan_;

  // The caller has reshaped, perhaps through an override that passes other blobs on to this class.
  class Slot : public TypedSlot<Dtype> {
   public:
    using TypedSlot<Dtype>::TypedSlot;
    void Reshape() override {}
  };
  auto slot = std::make_unique<Slot>(layer_, bottom, top);
  slot->ops = &ops_;
  slot->needs_backward = true;
  plan_ = std::make_unique<Plan>(Plan{slot.get()});
  std::vector<std::unique_ptr<LayerSlot>> slots;
  slots.push_back(std::move(slot));
  plan_->executor =
      std::make_unique<Executor>(std::move(slots), RunOptions(), /*expect_backward=*/false);
  return *plan_;
}

template <typename Dtype>
void LoneLayer<Dtype>::Forward(Caffe::Brew mode, const Blobs<Dtype>& bottom,
                               const Blobs<Dtype>& top) {
  Plan& plan = PlanFor(bottom, top);
  const bool in_net =
      plan.executor->FollowCaller(layer_.calling_net(), DeviceOf(mode), kDTypeOf<Dtype>);
  plan.executor->Forward(0, 0, /*lean=*/false, Caffe::random_key());
  if (!in_net) plan.executor->CheckLabels(/*wait=*/true);
}

template <typename Dtype>
void LoneLayer<Dtype>::Backward(Caffe::Brew mode, const Blobs<Dtype>& top,
                                const vector<bool>& propagate_down, const Blobs<Dtype>& bottom) {
  Plan& plan = PlanFor(bottom, top);
  plan.executor->FollowCaller(layer_.calling_net(), DeviceOf(mode), kDTypeOf<Dtype>);
  plan.slot->propagate_down = propagate_down;
  plan.slot->propagate_down.resize(bottom.size());
  plan.executor->Backward(0, 0);
}

INSTANTIATE_CLASS(LoneLayer);

}  // namespace caffe::core
