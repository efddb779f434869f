#include "caffe/backend/cuda/convolution/epilogue.cuh"
#include "caffe/backend/cuda/portable/implicit_gemm.cuh"
#include "caffe/backend/cuda/portable/kernels.hpp"

namespace caffe::core::cuda::portable {
namespace {

/// A thread's number is (place, phase, group, result).
template <typename T, bool kForward>
__global__ void NarrowCorrelateKernel(DependentLaunch dependency,
                                      const __grid_constant__ ImplicitGemm gemm, Divisor phases,
                                      const T* source, const T* weights,
                                      Finisher<T, kForward> finisher) {
  int place = ThreadIndex();
  const int result = gemm.results.DivMod(place);
  const int group = gemm.groups.DivMod(place);
  const Patches<!kForward> patches(gemm, group, phases.DivMod(place));
  const int start = patches.ResultOffset(place);
  dependency.Wait();
  if (start < 0) return;

  const int channel = group * gemm.results.value() + result;
  const int depth = gemm.depth.value();
  const int weights_step = kForward ? 1 : gemm.taps * gemm.results.value();
  const auto row = patches.RowAt(place);
  float sum[1] = {};
  for (int term = 0; term < patches.terms(); term += depth) {
    const int offset = patches.Offset(row, patches.ColumnAt(term));
    if (offset < 0) continue;
    const T* factors =
        weights + (kForward ? channel * gemm.terms() + term : patches.WeightsOffset(term) + result);
    for (int i = 0; i < depth; ++i) {
      sum[0] = fmaf(static_cast<float>(source[offset + i]),
                    static_cast<float>(factors[i * weights_step]), sum[0]);
    }
  }
  Sums<2, 1> unused{};
  finisher.Finish(sum, finisher.template Bias<1>(channel),
                  finisher.template Read<1>(start + result), start + result, unused);
}

/// A thread's number is (slice of the places, term, group, output).
template <typename T>
__global__ void NarrowWeightGradKernel(DependentLaunch dependency,
                                       const __grid_constant__ ImplicitGemm gemm, Divisor terms,
                                       int slices, const T* x, const T* dy, float* partials) {
  int slice = ThreadIndex();
  const int output = gemm.results.DivMod(slice);
  const int group = gemm.groups.DivMod(slice);
  const int term = terms.DivMod(slice);
  dependency.Wait();
  if (slice >= slices) return;

  const Patches<false> patches(gemm, group, 0);
  const auto column = patches.ColumnAt(term);
  float sum = 0;
#pragma unroll 4
  for (int place = slice; place < gemm.places; place += slices) {
    const int offset = patches.Offset(patches.RowAt(place), column);
    sum = fmaf(LoadIf<1>(offset >= 0, x + offset)[0],
               static_cast<float>(dy[patches.ResultOffset(place) + output]), sum);
  }
  const int filter = (slice * gemm.groups.value() + group) * gemm.results.value() + output;
  partials[filter * terms.value() + term] = sum;
}

template <typename T, bool kForward>
std::optional<Kernel> MakeNarrowCorrelate(const ConvolutionProblem& p) {
  const ImplicitGemm gemm(p);
  const int64_t threads = int64_t{gemm.places} * gemm.phases * p.finished().shape[1];
  if (threads > kMostGpuElements) return std::nullopt;
  return Kernel{[=, epilogue = p.epilogue, result = p.finished()](const Launch& launch) {
    LaunchEach(NarrowCorrelateKernel<T, kForward>, threads, launch.stream, gemm,
               Divisor(gemm.phases), launch.in<T>(0), launch.in<T>(1),
               Finisher<T, kForward>(epilogue, result, launch));
  }};
}

template <typename T>
std::optional<Kernel> MakeNarrowWeightGrad(const ConvolutionProblem& p, const Target& target) {
  const ImplicitGemm gemm(p);
  const auto count = static_cast<int>(p.weights.shape.count());
  const int64_t enough = int64_t{CurrentGpuInfo().multiprocessors} * 4096;
  const int slices =
      PartialsWithin(target, std::min(enough / count, CeilDiv(gemm.places, 32)), count);
  const auto run = [=, dtype = p.weights.dtype](const Launch& launch) {
    auto* partials = static_cast<float*>(launch.workspace);
    LaunchEach(NarrowWeightGradKernel<T>, int64_t{slices} * count, launch.stream, gemm,
               Divisor(gemm.terms()), slices, launch.in<T>(0), launch.in<T>(1), partials);
    SumPartials({partials, slices, count}, launch.out(), dtype, launch.stream);
  };
  return Kernel{run, sizeof(float) * slices * count};
}

}  // namespace

std::vector<Candidate> NarrowCandidates(const ConvolutionProblem& p, const Target& target) {
  if (p.finished().shape[1] / p.geometry.groups >= 8 || !ImplicitGemm::Covers(p)) return {};
  const auto product = [target](const ConvolutionProblem& part) -> std::vector<Candidate> {
    return {[=] {
      return WithType(part.x.dtype, [&]<typename T>(T) {
        if (part.direction == Direction::kWeightGrad) return MakeNarrowWeightGrad<T>(part, target);
        return part.direction == Direction::kForward ? MakeNarrowCorrelate<T, true>(part)
                                                     : MakeNarrowCorrelate<T, false>(part);
      });
    }};
  };
  return WithRestOfEpilogue(p, /*does_head=*/true, product)();
}

}  // namespace caffe::core::cuda::portable
