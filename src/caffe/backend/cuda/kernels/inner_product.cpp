// The inner product's three directions, as matrix products.
#include "caffe/backend/cuda/convolution/epilogue.hpp"
#include "caffe/backend/cuda/formats.hpp"
#include "caffe/backend/cuda/matmul.hpp"
#include "caffe/error.hpp"
#include "caffe/ops/product/convolution.hpp"

namespace caffe::core::cuda {
namespace {

template <typename OpT>
bool ChooseMatrices(const OpT&, const Target& target, Signature& signature) {
  for (auto* operands : {&signature.in, &signature.out}) {
    for (TensorDesc& desc : *operands) desc = desc.Plain(target.compute());
  }
  return !AnyEmpty(signature);
}

Kernel TuneProduct(const Target& target, const Signature& signature, Matmul::Factor left,
                   Matmul::Factor right, bool relu = false) {
  const TensorDesc& result = signature.out[0];
  const int64_t rows = result.shape[0];
  const Matmul plain{rows, result.shape.count(1), signature.in[left.input].shape.count() / rows,
                     left, right};
  Matmul fused = plain;
  fused.bias = signature.in.size() > 2 && signature.in[2].present();
  fused.relu = relu;

  std::vector<Family> families = {
      {"cuBLASLt", [&] { return MatmulCandidates(fused, target); }, 8, "cuBLASLt"}};
  if (fused.bias || relu) {
    families.push_back({"cuBLASLt, then bias",
                        [&] {
                          return Transform(
                              MatmulCandidates(plain, target), [&](const Kernel& product) {
                                return WithEpiloguePass(product, Direction::kForward,
                                                        {.bias = fused.bias, .relu = relu}, result);
                              });
                        },
                        2, "cuBLASLt"});
  }
  const std::string problem = Text("product ", left.input, left.transposed ? "T " : " ",
                                   right.input, right.transposed ? "T" : "", relu ? " relu" : "");
  return Tune(problem, target, signature,
              2 * static_cast<double>(result.shape.count()) * static_cast<double>(plain.depth),
              [&](int halvings) { return halvings == 0 ? families : std::vector<Family>(); });
}

Kernel MakeProduct(const InnerProduct& op, const Target& target, const Signature& signature) {
  return TuneProduct(target, signature, {InnerProduct::kX, false},
                     {InnerProduct::kWeights, !op.transposed}, op.relu);
}

Kernel MakeProductDataGrad(const InnerProductDataGrad& op, const Target& target,
                           const Signature& signature) {
  return TuneProduct(target, signature, {InnerProductDataGrad::kDy, false},
                     {InnerProductDataGrad::kWeights, op.transposed});
}

Kernel MakeProductWeightGrad(const InnerProductWeightGrad& op, const Target& target,
                             const Signature& signature) {
  constexpr int kX = InnerProductWeightGrad::kX;
  constexpr int kDy = InnerProductWeightGrad::kDy;
  return TuneProduct(target, signature, {op.transposed ? kX : kDy, true},
                     {op.transposed ? kDy : kX, false});
}

const bool kInnerProductProvided =
    Provide<InnerProduct>(Backend::kCuda, ChooseMatrices<InnerProduct>, MakeProduct) &&
    Provide<InnerProductDataGrad>(Backend::kCuda, ChooseMatrices<InnerProductDataGrad>,
                                  MakeProductDataGrad) &&
    Provide<InnerProductWeightGrad>(Backend::kCuda, ChooseMatrices<InnerProductWeightGrad>,
                                    MakeProductWeightGrad);

}  // namespace
}  // namespace caffe::core::cuda
