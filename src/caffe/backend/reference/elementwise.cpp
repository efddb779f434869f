#include "caffe/ops/elementwise.hpp"

#include "caffe/backend/reference/loops.hpp"

namespace caffe::core::reference {
namespace {

template <typename OpT, typename T>
struct ApplyAt {
  OpT op;
  const T* in[OpT::kArity];
  T* out;

  CAFFE_HOST_DEVICE void operator()(int64_t i) const {
    T x[OpT::kArity];
    for (int k = 0; k < OpT::kArity; ++k) x[k] = in[k][i];
    out[i] = op.Apply(x);
  }
};

template <typename OpT, typename T>
void RunElementwise(const OpT& op, const Signature& operands, const Launch& launch) {
  ApplyAt<OpT, T> body{op, {}, launch.out<T>()};
  for (int k = 0; k < OpT::kArity; ++k) body.in[k] = launch.in<T>(k);
  ForEach(launch, operands.out[0].shape.count(), body);
}

template <typename... Ops>
bool RegisterElementwise(OpList<Ops...> /*list*/) {
  return (Register<Ops>(RunElementwise<Ops, float>, RunElementwise<Ops, double>) && ...);
}

const bool kElementwise = RegisterElementwise(ElementwiseOps{});

}  // namespace
}  // namespace caffe::core::reference
