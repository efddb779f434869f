// Declares the classes of the built-in layers, which differ only in their type, their base and the
// numbers of blobs that they take. REGISTER_OP_LAYER_CLASS says what each one computes.
#pragma once

#include <optional>

#include "caffe/layers/loss_layer.hpp"
#include "caffe/layers/neuron_layer.hpp"
#include "caffe/layers/op_layer.hpp"

namespace caffe::core {

/// How many bottoms or tops a layer takes: `2`, `{1, 3}` or `AtLeast(1)`. As in Layer, -1 means
/// that there is no such rule.
struct BlobCount {
  constexpr BlobCount() = default;
  constexpr BlobCount(int count) : given(true), exact(count) {}  // NOLINT(*-explicit-*)
  constexpr BlobCount(int fewest, int most) : given(true), min(fewest), max(most) {}

  bool given = false;
  int exact = -1, min = -1, max = -1;
};

/// The rules that a layer's class sets. For those that it leaves out, its base decides.
struct BlobRules {
  BlobCount bottoms = {}, tops = {};
  /// The layer has one top for each bottom.
  bool top_per_bottom = false;
  /// A net's `force_backward` applies to this many bottoms, counted from the first.
  std::optional<int> differentiable = {};
};

constexpr BlobCount AtLeast(int fewest) { return {fewest, -1}; }

}  // namespace caffe::core

// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are names and initializers.
#define CAFFE_BLOB_COUNT(Base, Method, side, bound) \
  int Method() const override { return kRules.side.given ? kRules.side.bound : Base::Method(); }

/// In a class derived from `Base`, defines type() and the BlobRules that the other arguments give.
#define CAFFE_LAYER_RULES(Type, Base, ...)                                       \
  const char* type() const override { return #Type; }                            \
  CAFFE_BLOB_COUNT(Base, ExactNumBottomBlobs, bottoms, exact)                    \
  CAFFE_BLOB_COUNT(Base, MinBottomBlobs, bottoms, min)                           \
  CAFFE_BLOB_COUNT(Base, MaxBottomBlobs, bottoms, max)                           \
  CAFFE_BLOB_COUNT(Base, ExactNumTopBlobs, tops, exact)                          \
  CAFFE_BLOB_COUNT(Base, MinTopBlobs, tops, min)                                 \
  CAFFE_BLOB_COUNT(Base, MaxTopBlobs, tops, max)                                 \
  bool EqualNumBottomTopBlobs() const override { return kRules.top_per_bottom; } \
  bool AllowForceBackward(const int bottom) const override {                     \
    return kRules.differentiable ? bottom < *kRules.differentiable               \
                                 : Base::AllowForceBackward(bottom);             \
  }                                                                              \
  static constexpr ::caffe::core::BlobRules kRules = {__VA_ARGS__}

/// The same in a class derived from `OpLayer<Base<Dtype>>`, with its constructor and Lower.
#define CAFFE_OP_LAYER_MEMBERS(Type, Base, ...)              \
  using OpLayer<Base<Dtype>>::OpLayer;                       \
  void Lower(::caffe::core::Lowering& layer) const override; \
  CAFFE_LAYER_RULES(Type, Base<Dtype>, __VA_ARGS__)

/// Declares `template <typename Dtype> class Type##Layer`, which has no other members.
#define CAFFE_OP_LAYER(Type, Base, ...)              \
  template <typename Dtype>                          \
  class Type##Layer : public OpLayer<Base<Dtype>> {  \
   public:                                           \
    CAFFE_OP_LAYER_MEMBERS(Type, Base, __VA_ARGS__); \
  }
// NOLINTEND(bugprone-macro-parentheses)
