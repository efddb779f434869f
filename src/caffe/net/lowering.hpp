// How a built-in layer says what it computes. One function checks its settings and shapes,
// declares its parameters and emits its ops; set-up, reshaping and compiling all run it.
// Element-wise layers need only the installed interface, caffe/lowering.hpp.
#pragma once

#include <typeindex>

#include "caffe/compiler/passes/graph.hpp"
#include "caffe/layers/builtin_layer.hpp"
#include "caffe/lowering.hpp"

namespace caffe::core {

class Communicator;

class Lowering {
 public:
  virtual ~Lowering() = default;

  const LayerParameter& param() const { return param_; }
  bool training() const { return param_.phase() == TRAIN; }
  int bottom_count() const { return static_cast<int>(bottoms_.size()); }
  int top_count() const { return static_cast<int>(tops_.size()); }

  Shape BottomShape(int index = 0) const { return Shape(bottoms_[index]->shape()); }
  /// The shape that a top has now, for layers that have no bottom to take one from.
  Shape TopShape(int index = 0) const { return Shape(tops_[index]->shape()); }
  /// `bottom "conv3" is 8x64x14x14`, for error messages.
  std::string DescribeBottom(int index = 0) const;
  Shape shape(ValueId value) const { return graph_.value(value).desc.shape; }

  virtual ValueId Bottom(int index = 0) = 0;
  /// One of the layer's blobs(), to be asked for in order. At set-up it is made and filled if the
  /// layer does not have it yet; having another number of elements is an error.
  virtual ValueId Param(int index, const Shape& shape, const FillerParameter& filler) = 0;
  /// Stores `value` into a Param when the forward pass runs, as BatchNorm does with its sums.
  /// The op that computes it must be able to work in place, and must declare it optional.
  virtual void UpdateParam(int index, ValueId value) = 0;
  /// The `key` and `stream` of an op from ops/random.hpp.
  virtual ValueId RandomKey() = 0;
  /// The ranks that run this pass together; null if there is only this one.
  virtual Communicator* ranks() const { return nullptr; }
  uint64_t NewRandomStream() { return uint64_t{static_cast<uint32_t>(index_)} << 32 | streams_++; }

  /// Adds an op with one result of the net's real type, or with any results.
  ValueId Emit(Op op, std::vector<ValueId> inputs, const Shape& shape);
  std::vector<ValueId> EmitAll(Op op, std::vector<ValueId> inputs,
                               const std::vector<Result>& results);
  /// Adds an op whose one result has the shape of its first input.
  ValueId Map(Op op, std::vector<ValueId> inputs);
  /// The same elements under another shape, at no cost in a plain layout.
  ValueId Reshaped(ValueId value, const Shape& shape);

  /// Gives a top its shape and value. A top that is never set keeps what it holds.
  virtual void SetTop(int index, ValueId value) = 0;
  /// Makes a top use the data of bottom 0, under a shape of as many elements.
  virtual void ShareTop(int index, const Shape& shape) = 0;

  /// SetTop(0, Map(op, {Bottom(0)}))
  void MapBottom(Op op) { SetTop(0, Map(std::move(op), {Bottom()})); }

 protected:
  Lowering(Graph& graph, const LayerParameter& param, int index, std::vector<BlobBase*> bottoms,
           std::vector<BlobBase*> tops)
      : graph_(graph),
        param_(param),
        index_(index),
        bottoms_(std::move(bottoms)),
        tops_(std::move(tops)) {}

  /// Throws unless `blob` can serve as parameter `index` of shape `needed`.
  void RequireParamShape(int index, const BlobBase& blob, const Shape& needed) const;

  Graph& graph_;
  const LayerParameter& param_;
  int index_;  // Of the layer in its net.
  std::vector<BlobBase*> bottoms_, tops_;

 private:
  uint32_t streams_ = 0;
};

/// The counterpart of the LowerWith in caffe/lowering.hpp, for a function that emits ops.
inline void LowerWith(void (*lower)(Lowering&), Lowering& layer) { lower(layer); }

/// A built-in type that has no class of its own.
struct LayerType {
  void (*lower)(Lowering&);
  BlobRules rules;
  /// Whether its first top has a loss weight of 1 by default, and may be left out.
  bool is_loss = false;
};

template <typename Dtype>
shared_ptr<Layer<Dtype>> MakeLayerOfType(const LayerParameter& param, const LayerType& type);

template <typename Dtype, const LayerType& kType>
shared_ptr<Layer<Dtype>> NewLayerOfType(const LayerParameter& param) {
  return MakeLayerOfType<Dtype>(param, kType);
}

/// A net lowers only layers of exactly these classes; a subclass may have overrides.
bool MarkBuiltin(std::type_index of_float, std::type_index of_double);
bool IsBuiltin(std::type_index type);

}  // namespace caffe::core

// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are names.
/// For a class `Type##Layer` that defines its own Lower.
#define REGISTER_LOWERED_LAYER(Type)                                                       \
  INSTANTIATE_CLASS(Type##Layer);                                                          \
  static const bool k##Type##IsBuiltin =                                                   \
      ::caffe::core::MarkBuiltin(typeid(Type##Layer<float>), typeid(Type##Layer<double>)); \
  REGISTER_LAYER_CLASS(Type)

/// Also defines its Lower, as a call of `lower`, which takes either kind of Lowering.
#define REGISTER_OP_LAYER_CLASS(Type, lower)                             \
  template <typename Dtype>                                              \
  void Type##Layer<Dtype>::Lower(::caffe::core::Lowering& layer) const { \
    ::caffe::core::LowerWith(lower, layer);                              \
  }                                                                      \
  REGISTER_LOWERED_LAYER(Type)

/// Adds a type without a class. The other arguments are the members of its LayerType.
#define REGISTER_LAYER_TYPE(Type, ...)                                                 \
  static constexpr ::caffe::core::LayerType k##Type##Type = {__VA_ARGS__};             \
  CAFFE_REGISTER_CREATORS(Type, (::caffe::core::NewLayerOfType<float, k##Type##Type>), \
                          (::caffe::core::NewLayerOfType<double, k##Type##Type>))
// NOLINTEND(bugprone-macro-parentheses)
