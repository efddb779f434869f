// FusedProduct: the region runs on each piece of the product's result while that is in the cache.
// Where the algorithm does not report its pieces, the region is a pass of its own.
#include "caffe/backend/cpu/convolution/epilogue.hpp"

#include <memory>

#include "caffe/backend/cpu/kernels/region_interpreter.hpp"
#include "caffe/backend/cpu/loops/layouts.hpp"
#include "caffe/backend/cpu/loops/parallel.hpp"
#include "caffe/backend/fused_product.hpp"

namespace caffe::core::cpu {
namespace {

/// If the region only ever reads the result plus one value for each channel, returns that input,
/// and leaves the addition to the product, for which it is free.
std::optional<int> TakeOutBias(FusedProduct& op) {
  const auto is_result = [&](const Expr& e) {
    return e.primitive() == Primitive::kOperand && e.operand().id == op.result;
  };
  std::optional<int> bias;
  bool bare = op.transposed;
  const auto without_bias = [&](const Expr& e) -> std::optional<Expr> {
    bare |= is_result(e);
    if (e.primitive() != Primitive::kAdd || !is_result(e.arguments()[0]) ||
        e.arguments()[1].primitive() != Primitive::kOperand) {
      return std::nullopt;
    }
    const Operand& term = e.arguments()[1].operand();
    if (term != Operand{bias.value_or(term.id), Extent::PerChannel(op.region.domain.channels)})
      return std::nullopt;
    bias = term.id;
    return e.arguments()[0];
  };
  const std::vector<Expr> values = Substitute(ValuesOf(op.region.outputs), without_bias);
  if (bare) return std::nullopt;
  for (size_t k = 0; k < values.size(); ++k) op.region.outputs[k].value = values[k];
  return bias;
}

ConvProblem ProductOf(const FusedProduct& op, const Target& target, const Signature& signature) {
  const TensorDesc &image = signature.in[FusedProduct::kImage], &result = signature.out[0];
  return {.direction = op.transposed ? Direction::kData : Direction::kForward,
          .geometry = op.geometry,
          .x = op.transposed ? result : image,
          .weights = signature.in[FusedProduct::kWeights],
          .y = op.transposed ? image : result,
          .factors = target.compute()};
}

bool ChooseWithEpilogue(const ConvAlgorithm& algorithm, const FusedProduct& op,
                        const Target& target, Signature& signature) {
  ConvProblem problem = ProductOf(op, target, signature);
  if (problem.x.shape.count() == 0 || problem.y.shape.count() == 0 || !algorithm.choose(problem))
    return false;
  signature.in[FusedProduct::kImage] = op.transposed ? problem.y : problem.x;
  signature.in[FusedProduct::kWeights] = problem.weights;
  const int block = (op.transposed ? problem.x : problem.y).layout.block;
  for (const Operand& input : op.region.inputs) {
    SetBlock(signature.in, {FusedProduct::kRegionInputs + input.id},
             input.extent.pixels > 1 ? block : 1);
  }
  for (int k = 0; k < std::ssize(op.region.outputs); ++k)
    SetBlock(signature.out, {k}, op.region.outputs[k].summed ? 1 : block);
  return true;
}

Kernel MakeWithEpilogue(const ConvAlgorithm& algorithm, const FusedProduct& op,
                        const Target& target, const Signature& signature) {
  if (algorithm.make_by_pieces == nullptr || signature.out[0].layout.block != VectorLanes())
    return ProductThenRegion(op, target, signature);
  return WithEpilogue(algorithm.make_by_pieces(ProductOf(op, target, signature)), op, signature);
}

const bool kEpiloguesProvided = [] {
  for (const ConvAlgorithm* algorithm : kConvAlgorithms) {
    Provide<FusedProduct>(
        Backend::kCpu,
        [algorithm](const FusedProduct& op, const Target& target, Signature& signature) {
          return ChooseWithEpilogue(*algorithm, op, target, signature);
        },
        [algorithm](const FusedProduct& op, const Target& target, const Signature& signature) {
          return MakeWithEpilogue(*algorithm, op, target, signature);
        });
  }
  return true;
}();

}  // namespace

Kernel WithEpilogue(const PiecewiseKernel& product, FusedProduct op, const Signature& signature) {
  const std::optional<int> bias = TakeOutBias(op);
  Signature operands = RegionSignature(op, signature);
  const Expr& first = op.region.outputs.front().value;
  // The product leaves its own result in output 0.
  if (first.primitive() == Primitive::kOperand && first.operand().id == op.result)
    operands.out[0] = {};
  const auto code =
      std::make_shared<const RegionCode>(op.region, operands, signature.out[0].indexer());
  const auto run = [code, product, bias, result = op.result,
                    own = std::ssize(signature.in)](const Launch& launch) {
    const auto further = launch.inputs.begin() + own;
    std::vector<void*> inputs(launch.inputs.begin() + FusedProduct::kRegionInputs, further);
    inputs[result] = launch.out();
    auto* tables = static_cast<double*>(launch.workspace);
    std::fill_n(tables, product.tasks * code->table_size(), 0);
    // Each task makes its own, so that no two share a cache line.
    std::vector<std::unique_ptr<RegionInterpreter>> interpreters(product.tasks);

    std::vector<void*> of_product = {launch.inputs[0], launch.inputs[1],
                                     bias ? inputs[*bias] : nullptr, nullptr};
    of_product.insert(of_product.end(), further, launch.inputs.end());
    Launch part = launch;
    part.inputs = of_product;
    product.run(part, [&](int task, int image, int vector, Range pixels) {
      std::unique_ptr<RegionInterpreter>& mine = interpreters[task];
      if (!mine) mine = std::make_unique<RegionInterpreter>(*code, inputs, launch.outputs);
      mine->Run(image, vector, pixels.begin, pixels.end, tables + task * code->table_size());
    });
    code->Total(tables, product.tasks, product.tasks, launch.outputs);
  };
  return {run, product.tasks * code->table_size() * sizeof(double), product.note};
}

}  // namespace caffe::core::cpu
