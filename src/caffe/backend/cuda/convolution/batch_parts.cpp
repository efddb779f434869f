#include "caffe/backend/cuda/convolution/batch_parts.hpp"

#include "caffe/backend/cuda/convolution/nested_launch.hpp"
#include "caffe/error.hpp"

namespace caffe::core::cuda {
namespace {

void* PartOf(void* whole, const TensorDesc& part, int64_t index) {
  return static_cast<std::byte*>(whole) + index * part.Whole().bytes();
}

Kernel ImagesInParts(const ConvolutionProblem& part, int64_t parts, const Kernel& inner) {
  const bool forward = part.direction == Direction::kForward;
  const int addend = forward ? int{Convolution::kAddend} : ConvolutionDataGrad::kAddend;
  return WrapKernel(inner, {}, [=](NestedLaunch& nested) {
    const Launch& whole = nested.launch;
    for (int64_t i = 0; i < parts; ++i) {
      nested.inputs[0] = PartOf(whole.inputs[0], forward ? part.x : part.y, i);
      nested.outputs[0] = PartOf(whole.outputs[0], part.finished(), i);
      if (part.epilogue.addend)
        nested.inputs[addend] = PartOf(whole.inputs[addend], part.finished(), i);
      nested.run_inner();
    }
  });
}

/// The parts' gradients are added in fp32.
Kernel WeightGradInParts(const ConvolutionProblem& part, int64_t parts, const Kernel& inner) {
  const TensorDesc term{{part.weights.shape.count()}, part.weights.dtype};
  const TensorDesc sum = term.Plain(DType::kF32);
  return WrapKernel(inner, {sum.bytes()}, [=](NestedLaunch& nested) {
    const Launch& whole = nested.launch;
    for (int64_t i = 0; i < parts; ++i) {
      nested.inputs = {PartOf(whole.inputs[0], part.x, i), PartOf(whole.inputs[1], part.y, i)};
      nested.run_inner();
      ConvertTensor(Device::kGpu, term, whole.out(), sum, nested.scratch[0], /*accumulate=*/i > 0,
                    whole.stream);
    }
    ConvertTensor(Device::kGpu, sum, nested.scratch[0], term, whole.out(), /*accumulate=*/false,
                  whole.stream);
  });
}

}  // namespace

std::optional<ConvolutionProblem> BatchPart(const ConvolutionProblem& problem, int halvings) {
  const int64_t batch = problem.x.shape[0];
  ConvolutionProblem part = problem.With(problem.epilogue.Head());
  for (int64_t size = batch >> halvings; size > 0; --size) {
    part.x.shape[0] = part.y.shape[0] = size;
    if (batch % size == 0 && part.x.Whole().bytes() % 16 == 0 && part.y.Whole().bytes() % 16 == 0)
      return part;
  }
  return std::nullopt;
}

Kernel InParts(const ConvolutionProblem& problem, const ConvolutionProblem& part,
               const Kernel& inner) {
  const int64_t parts = problem.x.shape[0] / part.x.shape[0];
  Kernel kernel = problem.direction == Direction::kWeightGrad
                      ? WeightGradInParts(part, parts, inner)
                      : ImagesInParts(part, parts, inner);
  kernel.note += Text(", in ", parts, " parts");
  kernel.slow = "its workspace is over the limit for the whole batch; see --workspace_mb";
  return WithEpiloguePass(kernel, problem.direction, problem.epilogue.Tail(), problem.finished());
}

}  // namespace caffe::core::cuda
