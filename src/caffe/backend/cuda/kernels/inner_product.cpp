// The inner product's three directions, as matrix products.
#include "caffe/backend/cuda/convolution/convolution.hpp"
#include "caffe/backend/cuda/formats.hpp"
#include "caffe/backend/cuda/matmul.hpp"
#include "caffe/backend/cuda/tuning/engines.hpp"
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

/// cuBLASLt's fp32 uses no tensor cores, so this offers the product as a convolution of one pixel.
Family OnTensorCores(Direction direction, const Matmul& matmul) {
  const auto image = [](int64_t rows, int64_t columns) {
    return TensorDesc{{rows, columns, 1, 1}, DType::kF32}.ChannelsLast(DType::kF32);
  };
  int64_t batch = matmul.rows, inputs = matmul.depth, outputs = matmul.columns;
  if (direction != Direction::kForward) std::swap(inputs, outputs);
  if (direction == Direction::kWeightGrad) std::swap(batch, outputs);
  const ConvolutionProblem problem{direction,
                                   ConvGeometry::Pointwise(),
                                   image(batch, inputs),
                                   image(outputs, inputs),
                                   image(batch, outputs),
                                   {.bias = matmul.bias, .relu = matmul.relu}};
  return {"Hopper", [=] { return OptionalKernels::Get().hopper(problem); }};
}

/// The `direction` is given if the weights lie as a convolution's do.
Kernel TuneProduct(const Target& target, const Signature& signature,
                   std::optional<Direction> direction, Matmul::Factor left, Matmul::Factor right,
                   bool relu = false) {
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
  if (direction && target.precision == Precision::kFp32 && result.dtype == DType::kF32 &&
      target.policy.engine != Engine::kCudnn && OptionalKernels::Get().hopper != nullptr) {
    families.push_back(OnTensorCores(*direction, fused));
  }
  const std::string problem = Text("product ", left.input, left.transposed ? "T " : " ",
                                   right.input, right.transposed ? "T" : "", relu ? " relu" : "");
  return Tune(problem, target, signature,
              2 * static_cast<double>(result.shape.count()) * static_cast<double>(plain.depth),
              [&](int halvings) { return halvings == 0 ? families : std::vector<Family>(); });
}

std::optional<Direction> Unless(bool transposed, Direction direction) {
  return transposed ? std::nullopt : std::optional(direction);
}

Kernel MakeProduct(const InnerProduct& op, const Target& target, const Signature& signature) {
  return TuneProduct(target, signature, Unless(op.transposed, Direction::kForward),
                     {InnerProduct::kX, false}, {InnerProduct::kWeights, !op.transposed}, op.relu);
}

Kernel MakeProductDataGrad(const InnerProductDataGrad& op, const Target& target,
                           const Signature& signature) {
  return TuneProduct(target, signature, Unless(op.transposed, Direction::kDataGrad),
                     {InnerProductDataGrad::kDy, false},
                     {InnerProductDataGrad::kWeights, op.transposed});
}

Kernel MakeProductWeightGrad(const InnerProductWeightGrad& op, const Target& target,
                             const Signature& signature) {
  constexpr int kX = InnerProductWeightGrad::kX;
  constexpr int kDy = InnerProductWeightGrad::kDy;
  return TuneProduct(target, signature, Unless(op.transposed, Direction::kWeightGrad),
                     {op.transposed ? kX : kDy, true}, {op.transposed ? kDy : kX, false});
}

const bool kInnerProductProvided =
    Provide<InnerProduct>(Backend::kCuda, ChooseMatrices<InnerProduct>, MakeProduct) &&
    Provide<InnerProductDataGrad>(Backend::kCuda, ChooseMatrices<InnerProductDataGrad>,
                                  MakeProductDataGrad) &&
    Provide<InnerProductWeightGrad>(Backend::kCuda, ChooseMatrices<InnerProductWeightGrad>,
                                    MakeProductWeightGrad);

}  // namespace
}  // namespace caffe::core::cuda
