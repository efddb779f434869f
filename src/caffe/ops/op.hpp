// An op is a plain struct that says what to compute, and nothing about how or where:
//
//   struct Example {
//     static constexpr std::string_view kName = "Example";
//     enum In { kX, kWeights };               // Its operands, by position.
//     void Differentiate(Tape& tape) const;   // Left out if it has no gradient.
//   };
//
// No list of all ops exists. Back ends register kernels by an op's type (backend/kernel.hpp).
#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <typeindex>
#include <utility>
#include <vector>

#include "caffe/base/tensor_desc.hpp"

namespace caffe::core {

/// Names a tensor in a graph.
using ValueId = int;
/// An optional operand that is left out. Its kernel sees a null pointer.
inline constexpr ValueId kAbsent = -1;

class Tape;

/// Holds an op of any type.
class Op {
 public:
  template <typename T>
  requires requires { T::kName; }
  Op(T op)  // NOLINT(google-explicit-constructor): any op struct is an Op.
      : op_(std::make_shared<const T>(std::move(op))), traits_(&TraitsOf<T>()) {}

  const std::string& name() const { return traits_->name; }
  std::type_index type() const { return traits_->type; }

  template <typename T>
  bool Is() const {
    return type() == typeid(T);
  }
  /// The op must be a T.
  template <typename T>
  const T& As() const {
    return *static_cast<const T*>(op_.get());
  }

  bool differentiable() const { return traits_->differentiate != nullptr; }
  void Differentiate(Tape& tape) const { traits_->differentiate(op_.get(), tape); }

 private:
  struct Traits {
    std::string name;
    std::type_index type;
    void (*differentiate)(const void*, Tape&) = nullptr;
  };

  template <typename T>
  static const Traits& TraitsOf() {
    static const Traits traits = [] {
      Traits made{std::string(T::kName), typeid(T)};
      if constexpr (requires { T::kNameSuffix; }) made.name += T::kNameSuffix;
      if constexpr (requires(const T& op, Tape& tape) { op.Differentiate(tape); }) {
        made.differentiate = [](const void* op, Tape& tape) {
          static_cast<const T*>(op)->Differentiate(tape);
        };
      }
      return made;
    }();
    return traits;
  }

  std::shared_ptr<const void> op_;
  const Traits* traits_;
};

/// The backward op of `Forward`. Its operands are listed beside `Forward`.
template <typename Forward>
struct Grad {
  static constexpr std::string_view kName = Forward::kName;
  static constexpr std::string_view kNameSuffix = "Grad";
  Forward forward;
};

/// One result of an op, as declared by whoever adds the op to a graph.
struct Result {
  Shape shape;
  /// kNone stands for the net's real type, which a back end may narrow.
  DType dtype = DType::kNone;
  /// Dropped if nothing reads it, as is what only the backward pass needs.
  bool optional = false;
};

/// What an op's gradient rule sees of the node that it differentiates.
class Tape {
 public:
  virtual ~Tape() = default;

  /// The node's operands; kAbsent where it has none.
  virtual ValueId in(int index) const = 0;
  virtual ValueId out(int index = 0) const = 0;
  /// The gradient of an output. It is kAbsent if that output has no effect on the loss, which
  /// cannot be so for all outputs.
  virtual ValueId dy(int index = 0) const = 0;
  virtual bool Wants(int input) const = 0;

  /// Adds a backward node whose k-th output is the gradient of input `gradients_of[k]`. Outputs
  /// that are not wanted are absent, and a node with no wanted output is left out.
  virtual void Emit(Op op, std::vector<ValueId> inputs, const std::vector<int>& gradients_of) = 0;
  /// Takes an existing value as the gradient of `input`, if that is wanted.
  virtual void Pass(int input, ValueId gradient) = 0;
};

}  // namespace caffe::core
