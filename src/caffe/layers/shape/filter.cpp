#include "caffe/layers/filter_layer.hpp"

#include "caffe/compiler/runtime/storage.hpp"
#include "caffe/net/layer_slot.hpp"

namespace caffe {

template <typename Dtype>
void FilterLayer<Dtype>::LayerSetUp(const Blobs<Dtype>& bottom, const Blobs<Dtype>& top) {
  if (bottom.size() != top.size() + 1) {
    throw Error("there are ", bottom.size(), " bottoms and ", top.size(),
                " tops; give a bottom for each top, and then the selector");
  }
  const std::set<const Blob<Dtype>*> bottoms(bottom.begin(), bottom.end());
  if (std::ranges::any_of(top, [&](const Blob<Dtype>* blob) { return bottoms.contains(blob); })) {
    throw Error("Filter cannot work in place; give its tops names of their own");
  }
  selector_ = static_cast<int>(top.size());
  setting_up_ = true;
}

template <typename Dtype>
void FilterLayer<Dtype>::Reshape(const Blobs<Dtype>& bottom, const Blobs<Dtype>& top) {
  const Blob<Dtype>& selector = *bottom.back();
  const int items = selector.count();
  for (size_t i = 0; i < bottom.size(); ++i) {
    if (bottom[i]->num_axes() > 0 && bottom[i]->shape(0) == items) continue;
    throw Error("bottom ", i, " is ", core::Shape(bottom[i]->shape()), " and the selector is ",
                core::Shape(selector.shape()), "; it must hold one number for each item");
  }

  // Until the selector has been computed, the tops have room for every item.
  runs_.clear();
  int kept = items;
  if (!std::exchange(setting_up_, false) && !selector.data_storage().discarded()) {
    const auto wanted = selector.host_data();
    kept = 0;
    for (int item = 0; item < items; ++item) {
      if (wanted[item] == 0) continue;
      if (item == 0 || wanted[item - 1] == 0) runs_.push_back({item, kept, 0});
      ++runs_.back().items;
      ++kept;
    }
  }
  for (size_t i = 0; i < top.size(); ++i) {
    vector<int> shape = bottom[i]->shape();
    shape[0] = kept;
    top[i]->Reshape(shape);
  }
}

template <typename Dtype>
void FilterLayer<Dtype>::Keep(Caffe::Brew mode, const Blobs<Dtype>& bottom,
                              const Blobs<Dtype>& top) const {
  const core::Device device = core::DeviceOf(mode);
  for (size_t i = 0; i < top.size(); ++i) {
    const size_t width = bottom[i]->count(1);
    const core::TensorDesc plain{core::Shape(top[i]->shape()), core::kDTypeOf<Dtype>};
    const auto* all = static_cast<const Dtype*>(bottom[i]->data_storage().Read(device));
    auto* kept = static_cast<Dtype*>(top[i]->data_storage().Write(device, plain));
    for (const Run& run : runs_) {
      core::CopyBytes(device, kept + run.top * width, all + run.bottom * width,
                      run.items * width * sizeof(Dtype));
    }
  }
}

template <typename Dtype>
void FilterLayer<Dtype>::Return(Caffe::Brew mode, const Blobs<Dtype>& top,
                                const vector<bool>& propagate_down,
                                const Blobs<Dtype>& bottom) const {
  if (propagate_down.back()) {
    throw Error("the selector has no gradient; set propagate_down: false for it");
  }
  const core::Device device = core::DeviceOf(mode);
  for (size_t i = 0; i < top.size(); ++i) {
    if (!propagate_down[i]) continue;
    const size_t width = bottom[i]->count(1);
    const auto* kept = static_cast<const Dtype*>(top[i]->diff_storage().Read(device));
    bottom[i]->diff_storage().Zero();
    auto* all = static_cast<Dtype*>(bottom[i]->diff_storage().Modify(device));
    for (const Run& run : runs_) {
      core::CopyBytes(device, all + run.bottom * width, kept + run.top * width,
                      run.items * width * sizeof(Dtype));
    }
  }
}

INSTANTIATE_CLASS(FilterLayer);
REGISTER_LAYER_CLASS(Filter);

}  // namespace caffe
