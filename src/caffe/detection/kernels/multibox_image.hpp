// One image's part of the operands of MultiBoxLoss, and the loss of each of its priors.
#pragma once

#include <cfloat>

#include "caffe/backend/kernel.hpp"
#include "caffe/detection/ops/multibox.hpp"

namespace caffe::core::reference {

template <typename T>
struct MultiBoxInputs {
  MultiBoxInputs(const MultiBoxLoss& op, const Launch& launch)
      : op(op),
        offsets(launch.in<T>(MultiBoxLoss::kOffsets)),
        scores(launch.in<T>(MultiBoxLoss::kScores)),
        priors(launch.in<T>(MultiBoxLoss::kPriors)),
        objects(launch.in<T>(MultiBoxLoss::kObjects)) {}

  MultiBoxLoss op;
  const T *offsets, *scores, *priors, *objects;
};

template <typename T>
class MultiBoxImage {
 public:
  CAFFE_HOST_DEVICE MultiBoxImage(const MultiBoxInputs<T>& in, int image)
      : in_(in), op_(in.op), image_(image) {}

  /// The number of object rows in the whole batch.
  CAFFE_HOST_DEVICE int rows() const { return static_cast<int>(in_.objects[0]); }
  CAFFE_HOST_DEVICE const T* Object(int row) const {
    return in_.objects + (row + int64_t{1}) * kObjectColumns;
  }
  CAFFE_HOST_DEVICE Box ObjectBox(int row) const { return Box::At(Object(row) + kObjectBox); }
  /// Whether the row is of this image, and wanted.
  CAFFE_HOST_DEVICE bool Holds(int row) const {
    return Object(row)[kObjectImage] == T(image_) &&
           (op_.matching.takes_difficult || Object(row)[kObjectDifficult] == 0);
  }
  /// An object's class, or -1 if its label is not valid for an object.
  CAFFE_HOST_DEVICE int ClassOf(int row) const {
    const T label = Object(row)[kObjectClass];
    if (label == T(op_.background)) return -1;
    if (op_.matching.agnostic) return op_.background + 1;
    const int whole = label >= 0 && label < T(op_.classes) ? static_cast<int>(label) : -1;
    return whole == op_.background ? -1 : whole;
  }

  /// The prior itself, or the box that is predicted from it for all classes.
  CAFFE_HOST_DEVICE Box BoxAt(int prior, bool itself) const {
    const Box box = Box::At(in_.priors + 4 * prior);
    if (itself) return box;
    return DecodeBox(op_.code, box, in_.offsets + 4 * Index(prior),
                     op_.scales_error ? nullptr : Variances(prior));
  }

  /// The localisation loss of a prior that is matched with the object `row`. If `gradient`, which
  /// is that of all offsets, is not null, the prior's part is set to `weight` times the derivative.
  CAFFE_HOST_DEVICE T BoxLoss(int prior, int row, T* gradient = nullptr, T weight = 0) const {
    const int64_t at =
        4 * (op_.box_per_class ? Index(prior) * op_.classes + ClassOf(row) : Index(prior));
    const auto own = BoxOf<T>::At(in_.priors + 4 * prior);
    const auto object = BoxOf<T>::At(Object(row) + kObjectBox);
    const Box matched = op_.inside_only ? BoxAt(prior, op_.matching.by_prior) : Box{};
    T loss = 0;
    for (int i = 0; i < 4; ++i) {
      if (matched.beyond(i)) continue;
      const T variance = Variances(prior)[i];
      const T gain = op_.scales_error ? 1 / variance : T(1);
      const T error = gain * in_.offsets[at + i] - EncodeBox(op_.code, own, object, i) / variance;
      const bool linear = op_.smooth_l1 && std::abs(error) >= 1;
      loss += linear ? std::abs(error) - T(0.5) : error * error / 2;
      if (gradient != nullptr)
        gradient[at + i] = weight * gain * (linear ? std::copysign(T(1), error) : error);
    }
    return loss;
  }

  /// The confidence loss of a prior that is matched with the object `row`, or is a negative if
  /// `row` is below 0. `gradient` is that of all scores, and is set as in BoxLoss.
  CAFFE_HOST_DEVICE T ClassLoss(int prior, int row, T* gradient = nullptr, T weight = 0) const {
    // Without mining, the fork gives a negative no logistic target at all.
    const bool classless = op_.logistic && op_.mining.choice == MultiBoxLoss::Choice::kAll;
    const int target = row >= 0 ? ClassOf(row) : classless ? -1 : op_.background;
    const T* x = in_.scores + Index(prior) * op_.classes;
    T* dx = gradient != nullptr ? gradient + Index(prior) * op_.classes : nullptr;
    return op_.logistic ? Logistic(x, target, dx, weight) : Softmax(x, target, dx, weight);
  }

 private:
  CAFFE_HOST_DEVICE int64_t Index(int prior) const { return int64_t{image_} * op_.priors + prior; }
  CAFFE_HOST_DEVICE const T* Variances(int prior) const {
    return in_.priors + 4 * (int64_t{op_.priors} + prior);
  }

  CAFFE_HOST_DEVICE T Logistic(const T* x, int target, T* dx, T weight) const {
    T loss = 0;
    for (int c = 0; c < op_.classes; ++c) {
      const T wrong = c == target ? -x[c] : x[c];
      loss += (wrong > 0 ? wrong : T(0)) + std::log1p(std::exp(-std::abs(wrong)));
      if (dx != nullptr) dx[c] = weight * (1 / (1 + std::exp(-x[c])) - T(c == target));
    }
    return loss;
  }

  CAFFE_HOST_DEVICE T Softmax(const T* x, int target, T* dx, T weight) const {
    T peak = x[0];
    for (int c = 1; c < op_.classes; ++c) peak = x[c] > peak ? x[c] : peak;
    T total = 0;
    for (int c = 0; c < op_.classes; ++c) total += std::exp(x[c] - peak);
    for (int c = 0; c < op_.classes && dx != nullptr; ++c) {
      dx[c] = weight * (std::exp(x[c] - peak) / total - T(c == target));
    }
    const T loss = std::log(total) + (peak - x[target]);
    const T most = -std::log(T(FLT_MIN));
    return loss > most ? most : loss;
  }

  const MultiBoxInputs<T>& in_;
  const MultiBoxLoss& op_;
  int image_;
};

}  // namespace caffe::core::reference
