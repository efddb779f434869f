#include <bit>

#include "caffe/backend/cuda/region/launch.cuh"
#include "caffe/backend/fused_product.hpp"
#include "caffe/error.hpp"

namespace caffe::core::cuda {
namespace {

struct SumJob {
  void* total;
  DType dtype;
  bool by_image, by_channel;
  /// How many threads share the terms of one total; a power of two.
  int slices;
};

struct SumJobs {
  SumJob at[RegionArguments::kMostOutputs];
};

__global__ void RegionSumsKernel(DependentLaunch dependency, const __grid_constant__ SumJobs jobs,
                                 RegionPartials shape, const float* partials) {
  dependency.Wait();
  dependency.Trigger();
  __shared__ float shared[kThreads];
  const SumJob& job = jobs.at[blockIdx.y];
  const int across = kThreads / job.slices;
  const int columns = job.by_channel ? shape.channels : 1;
  const int totals = (job.by_image ? shape.images : 1) * columns;
  if (blockIdx.x * across >= totals) return;
  const int at = blockIdx.x * across + threadIdx.x % across;
  const int parts = job.by_image ? shape.parts : shape.images * shape.parts;
  const int pitch = shape.rows * shape.channels;
  const float* first =
      partials + int64_t{at / columns} * parts * pitch + blockIdx.y * shape.channels + at % columns;
  float sum = 0;
  if (at < totals && job.by_channel) {
#pragma unroll 8
    for (int part = threadIdx.x / across; part < parts; part += job.slices)
      sum += first[part * pitch];
  } else if (at < totals) {
    for (int term = threadIdx.x / across; term < parts * shape.channels; term += job.slices)
      sum += first[term / shape.channels * pitch + term % shape.channels];
  }
  for (int reach = kThreads / 2; reach >= across; reach /= 2) {
    if (threadIdx.x >= reach && threadIdx.x < 2 * reach) shared[threadIdx.x] = sum;
    __syncthreads();
    if (threadIdx.x < reach) sum += shared[threadIdx.x + reach];
  }
  if (threadIdx.x >= across || at >= totals) return;
  if (job.dtype == DType::kBF16) {
    static_cast<__nv_bfloat16*>(job.total)[at] = sum;
  } else if (job.dtype == DType::kF16) {
    static_cast<__half*>(job.total)[at] = sum;
  } else {
    static_cast<float*>(job.total)[at] = sum;
  }
}

}  // namespace

RegionArguments ArgumentsOf(const Region& op, const Signature& signature, const RegionCode& code,
                            std::span<void* const> inputs, std::span<void* const> outputs) {
  RegionArguments arguments{.channels = static_cast<int>(op.domain.channels),
                            .domain_channels = Divisor(op.domain.channels),
                            .domain_pixels = Divisor(op.domain.pixels)};
  const auto gap = [](const TensorDesc& desc) {
    return static_cast<int>(desc.pitch() - desc.shape.channels());
  };
  for (const Operand& input : op.inputs) {
    arguments.inputs[input.id] = static_cast<const std::byte*>(inputs[input.id]) +
                                 input.offset * SizeOf(signature.in[input.id].dtype);
    arguments.input_gaps[input.id] = gap(signature.in[input.id]);
  }
  std::ranges::transform(signature.out, arguments.output_gaps, gap);
  std::ranges::copy(outputs, arguments.outputs);
  std::ranges::copy(code.constants, arguments.constants);
  return arguments;
}

void FinishRegionSums(const Region& op, const Signature& signature, const RegionCode& code,
                      const RegionPartials& partials, const Launch& launch) {
  if (code.sums.empty()) return;
  SumJobs jobs{};
  int64_t blocks = 1;
  for (size_t j = 0; j < code.sums.size(); ++j) {
    const int k = code.sums[j];
    const Extent& kept = op.outputs[k].extent;
    const int64_t terms =
        int64_t{partials.images} * partials.parts * partials.channels / kept.count();
    const auto slices = static_cast<int>(std::min<uint64_t>(
        std::bit_ceil<uint64_t>(CeilDiv(terms, 4)), kept.channels > 1 ? 32 : kThreads));
    jobs.at[j] = {launch.out(k), signature.out[k].dtype, kept.batch > 1, kept.channels > 1, slices};
    blocks = std::max(blocks, CeilDiv(kept.count() * slices, kThreads));
  }
  LaunchGrid(RegionSumsKernel, {dim3(blocks, code.sums.size()), kThreads}, launch.stream, jobs,
             partials, static_cast<const float*>(launch.workspace));
}

JitEpilogue::JitEpilogue(const ConvolutionProblem& problem, int width)
    : epilogue_(problem.epilogue),
      forward_(problem.direction == Direction::kForward),
      result_(problem.finished()),
      fused_region_(problem.fused_region),
      sparse_addend_(problem.sparse_addend) {
  if (fused_region_) {
    signature_ = RegionSignature(fused_region_->op, fused_region_->signature);
    code_ = GenerateEpilogue(fused_region_->op, fused_region_->signature, width);
  }
  const Epilogue& e = epilogue_;
  const bool gated_by_values = e.gate == Epilogue::Gate::kValues;
  const auto pointer = [](const char* name, bool present) {
    return present ? Text("    __builtin_assume(known.", name, " != nullptr);\n")
                   : Text("    known.", name, " = nullptr;\n");
  };
  code_.text =
      Text("struct Generated : ", sparse_addend_ ? "StridedAddendFinisher<" : "RegionFinisher<",
           TypeName(problem.x.dtype), ", ", forward_, "> {\n", code_.text,
           "  __device__ Generated Specialized() const {\n    Generated known = *this;\n",
           result_.layout.pitch == 0 ? "    known.result.gap = 0;\n" : "",
           e.partner_pitch == 0 ? "    known.partner.gap = 0;\n" : "",
           pointer("result.memory", true), pointer("bias", e.bias), pointer("mask", e.mask),
           pointer("addend", e.addend || sparse_addend_ || !code_.tensors.empty()),
           pointer("partner.memory",
                   gated_by_values || (!forward_ && e.sums == 2) || code_.tensors.size() > 1),
           pointer("gate", e.gate == Epilogue::Gate::kMask), "    known.summed = ", summed(),
           ";\n    known.relu = ", e.relu, ";\n    known.partner_gates = ", gated_by_values,
           ";\n    return known;\n  }\n};\n");
}

JitEpilogue::Arguments JitEpilogue::Bind(const Launch& launch) const {
  using Plain = Finisher<float, false>;
  Arguments bound{forward_ ? std::bit_cast<Plain>(Finisher<float, true>(epilogue_, result_, launch))
                           : Plain(epilogue_, result_, launch)};
  if (sparse_addend_) {
    const auto& [pixels, row_stride, column_stride] = *sparse_addend_;
    bound.addend = launch.in<float>(StridedAddend::kPixels);
    bound.strides = {Divisor(pixels[1]),         Divisor(result_.shape[2]),
                     Divisor(result_.shape[3]),  Divisor(row_stride),
                     Divisor(column_stride),     static_cast<int>(pixels[2]),
                     static_cast<int>(pixels[3])};
  }
  if (!fused_region_) return bound;
  const std::span<void* const> inputs = launch.inputs.subspan(FusedProduct::kRegionInputs);
  bound.arguments =
      ArgumentsOf(fused_region_->op.region, signature_, code_, inputs, launch.outputs);
  const auto tensor = [&](size_t i) {
    return i < code_.tensors.size() ? static_cast<const float*>(inputs[code_.tensors[i]]) : nullptr;
  };
  bound.addend = tensor(0);
  bound.partner.memory = tensor(1);
  bound.summed = summed();
  return bound;
}

void JitEpilogue::FinishSums(int count, const Launch& launch) const {
  const auto channels = static_cast<int>(result_.shape.channels());
  if (!fused_region_) return cuda::FinishSums(epilogue_, count, channels, launch);
  FinishRegionSums(fused_region_->op.region, signature_, code_, {1, count, 2, channels}, launch);
}

JitPrologue::JitPrologue(const ConvolutionProblem& problem) : prologue_(problem.prologue) {
  if (prologue_) code_ = GeneratePrologue(prologue_->op.region, prologue_->signature);
}

RegionArguments JitPrologue::Bind(const Launch& launch) const {
  if (!prologue_) return {};
  const Region& region = prologue_->op.region;
  return ArgumentsOf(region, prologue_->signature, code_, launch.inputs.last(region.inputs.size()),
                     {});
}

}  // namespace caffe::core::cuda
