#include "caffe/detection/ops/yolo_loss.hpp"

#include "caffe/backend/reference/loops.hpp"
#include "caffe/data/augment/box.hpp"
#include "caffe/ops/loss/softmax.hpp"

namespace caffe::core::reference {

/// The anchor whose shape is nearest to an object's.
CAFFE_HOST_DEVICE inline int NearestAnchor(const YoloErrors& op, const Box& object) {
  const Box shape = Box::Around(0, 0, object.side(0), object.side(1));
  int nearest = -1;
  float best = 0;
  for (int i = 0; i < op.all_anchors; ++i) {
    const float overlap = Overlap(shape, Box::Around(0, 0, op.sizes[i][0], op.sizes[i][1]));
    if (overlap <= best) continue;
    best = overlap;
    nearest = i;
  }
  return nearest;
}

/// The prediction of one anchor in one cell.
template <typename T>
struct YoloCell {
  CAFFE_HOST_DEVICE int At(int channel) const { return first + channel * cells; }
  /// Through the sigmoid, but for the sizes.
  CAFFE_HOST_DEVICE T Value(int channel) const {
    return IsSize(channel) ? x[At(channel)] : 1 / (1 + std::exp(-x[At(channel)]));
  }
  CAFFE_HOST_DEVICE static bool IsSize(int channel) {
    return channel == YoloErrors::kWidth || channel == YoloErrors::kHeight;
  }

  const T* x;
  int first, cells;
};

template <typename T>
void RunYoloErrors(const YoloErrors& op, const Signature&, const Launch& launch) {
  constexpr int kObjectValues = 5;
  const T* x = launch.in<T>(0);
  const T* all_objects = launch.in<T>(1);
  T* errors = launch.out<T>(0);
  T* slopes = launch.out<T>(1);
  LabelFault* fault = launch.fault;
  const int cells = op.rows * op.columns, channels = YoloErrors::kFirstClass + op.classes;
  ForEach(launch, int64_t{op.images} * op.anchors * cells, [=] CAFFE_HOST_DEVICE(int64_t i) {
    const auto cell = static_cast<int>(i % cells), slot = static_cast<int>(i / cells);
    const YoloCell<T> own{x, slot * channels * cells + cell, cells};
    const int anchor = op.mask[slot % op.anchors];
    const int corner[2] = {cell % op.columns, cell / op.columns}, grid[2] = {op.columns, op.rows};
    float guess[4];
    for (int axis = 0; axis < 2; ++axis) {
      guess[axis] = static_cast<float>((corner[axis] + own.Value(axis)) / grid[axis]);
      guess[2 + axis] = static_cast<float>(std::exp(own.Value(2 + axis))) * op.sizes[anchor][axis];
    }
    const Box predicted = Box::Around(guess[0], guess[1], guess[2], guess[3]);
    for (int c = 0; c < channels; ++c) errors[own.At(c)] = 0;

    const T objectness = own.Value(YoloErrors::kObjectness);
    bool near = false, taken = false;
    const T* object = all_objects + slot / op.anchors * op.most_objects * kObjectValues;
    for (int k = 0; k < op.most_objects && object[3] != 0; ++k, object += kObjectValues) {
      const Box given = Box::At(object + 1);  // Its centre and size.
      const Box box = Box::Around(given.edge[0], given.edge[1], given.edge[2], given.edge[3]);
      near = near || Overlap(predicted, box) > op.ignored_overlap;
      if (std::floor(object[1] * grid[0]) != corner[0] ||
          std::floor(object[2] * grid[1]) != corner[1] || NearestAnchor(op, box) != anchor) {
        continue;
      }
      const T scale = op.box_scale * (2 - object[3] * object[4]);
      for (int axis = 0; axis < 2; ++axis) {
        errors[own.At(axis)] =
            scale * (own.Value(axis) - (object[1 + axis] * grid[axis] - corner[axis]));
        errors[own.At(2 + axis)] =
            scale * (own.Value(2 + axis) - std::log(object[3 + axis] / op.sizes[anchor][axis]));
      }
      // Of several objects in one place, the last gives the box, and each its class.
      const int label = LabelRule{}.Class(object[0], op.classes, fault);
      for (int c = 0; c < op.classes; ++c) {
        const int channel = YoloErrors::kFirstClass + c;
        if (c == label || !taken)
          errors[own.At(channel)] = op.class_scale * (own.Value(channel) - (c == label ? 1 : 0));
      }
      taken = true;
    }
    errors[own.At(YoloErrors::kObjectness)] = taken  ? op.object_scale * (objectness - 1)
                                              : near ? 0
                                                     : objectness;
    for (int c = 0; c < channels; ++c) {
      const T value = op.through_sigmoid && !own.IsSize(c) ? own.Value(c) : T(-1);
      slopes[own.At(c)] = errors[own.At(c)] * (value < 0 ? 1 : value * (1 - value)) / op.images;
    }
  });
}

[[maybe_unused]] static const bool kYoloLossKernel =
    Register<YoloErrors>(RunYoloErrors<float>, RunYoloErrors<double>);

}  // namespace caffe::core::reference
