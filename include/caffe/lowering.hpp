// An element-wise layer as one function, which a net compiles together with its neighbours:
//
//   static void LowerSerf(caffe::Lowering& layer) {
//     const caffe::Expr x = layer.Bottom();
//     layer.SetTop(0, x * Erf(Softplus(x)));
//   }
//   REGISTER_OP_LAYER(Serf, LowerSerf);
//
// docs/reference/plugins.md describes it.
#pragma once

#include "caffe/expression.hpp"
#include "caffe/layer.hpp"
#include "caffe/layer_factory.hpp"

namespace caffe {

using core::Expr;

class Lowering;

/// Checks a layer's settings, and says what it computes. It is called at set-up, and again when the
/// net is reshaped or compiled, perhaps by several threads. So it must keep nothing between calls,
/// least of all an Expr. It must read each bottom or its shape, and set each top.
using LowerFunction = void (*)(Lowering& layer);

namespace core {

class Lowering;

/// Calls `lower`, and adds what it computes to the ops of `layer`.
void LowerWith(LowerFunction lower, Lowering& layer);

}  // namespace core

class Lowering {
 public:
  const LayerParameter& param() const;
  bool training() const;
  int bottom_count() const { return static_cast<int>(bottoms_used_.size()); }
  int top_count() const { return static_cast<int>(tops_set_.size()); }

  vector<int> BottomShape(int index = 0);
  /// `bottom "conv3" is 8x64x14x14`, for error messages.
  string DescribeBottom(int index = 0);

  /// Each element of a bottom. A later bottom has the first one's shape, or one value for each
  /// item, for each channel (1 x C), for each channel of each item, or for all.
  Expr Bottom(int index = 0);
  /// The next of the layer's learned blobs. It has a value for each channel of the first bottom, or
  /// if `channel_shared`, one for all.
  Expr Parameter(const FillerParameter& filler, bool channel_shared = false);
  /// Every top has the shape of the first bottom.
  void SetTop(int index, const Expr& value);

 private:
  friend void core::LowerWith(LowerFunction lower, core::Lowering& layer);
  explicit Lowering(core::Lowering& ops);
  void UseBottom(int index);

  core::Lowering& ops_;
  vector<bool> bottoms_used_, tops_set_;
  int parameters_ = 0;
};

/// A filler of one value.
FillerParameter ConstantFill(float value);

namespace core {

template <typename Dtype>
shared_ptr<Layer<Dtype>> MakeOpLayer(const LayerParameter& param, LowerFunction lower);

template <typename Dtype, LowerFunction kLower>
shared_ptr<Layer<Dtype>> NewOpLayer(const LayerParameter& param) {
  return MakeOpLayer<Dtype>(param, kLower);
}

}  // namespace core
}  // namespace caffe

// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are names.
/// Adds a layer type that the LowerFunction `lower` defines. It needs no class.
#define REGISTER_OP_LAYER(Type, lower)                                     \
  CAFFE_REGISTER_CREATORS(Type, (::caffe::core::NewOpLayer<float, lower>), \
                          (::caffe::core::NewOpLayer<double, lower>))
// NOLINTEND(bugprone-macro-parentheses)
