// What reference kernels are written with. A kernel is a function template
//
//   template <typename T> void Run(const SomeOp& op, const Signature& operands, const Launch&
//   launch)
//
// over plain tensors of T, float or double. Its loops are ForEach and SumEach, whose bodies are
// `[=] CAFFE_HOST_DEVICE` lambdas, so the one text runs on the CPU and on a GPU. (For nvcc, the
// function around such a lambda must have a name, and a return type that is not deduced.)
#pragma once

#include <algorithm>

#include "caffe/backend/kernel.hpp"

#ifdef __CUDACC__
#include "caffe/device/cuda_check.hpp"
#endif

namespace caffe::core::reference {

#ifdef __CUDACC__
inline constexpr int kThreads = 256;
inline constexpr int64_t kMaxBlocks = 1 << 16;

template <typename Body>
__global__ void ForEachKernel(int64_t count, Body body) {
  const int64_t step = int64_t{gridDim.x} * kThreads;
  for (int64_t i = int64_t{blockIdx.x} * kThreads + threadIdx.x; i < count; i += step) body(i);
}

template <typename Term, typename Store>
__global__ void SumEachKernel(int64_t count, int64_t terms, Term term, Store store) {
  __shared__ double partial[1024];
  for (int64_t i = blockIdx.x; i < count; i += gridDim.x) {
    double sum = 0;
    for (int64_t j = threadIdx.x; j < terms; j += blockDim.x) sum += term(i, j);
    partial[threadIdx.x] = sum;
    for (unsigned stride = blockDim.x / 2; stride > 0; stride /= 2) {
      __syncthreads();
      if (threadIdx.x < stride) partial[threadIdx.x] += partial[threadIdx.x + stride];
    }
    if (threadIdx.x == 0) store(i, partial[0]);
    __syncthreads();
  }
}
#endif

/// Below this many iterations, waking other threads costs more than it saves.
inline constexpr int64_t kParallelWork = 2048;

/// Calls `body(i)` for each i in [0, count), in any order and in parallel.
template <typename Body>
void ForEach(const Launch& launch, int64_t count, Body body) {
  if (count <= 0) return;
#ifdef __CUDACC__
  if (launch.device == Device::kGpu) {
    const auto blocks = static_cast<unsigned>(std::min(CeilDiv(count, kThreads), kMaxBlocks));
    ForEachKernel<<<blocks, kThreads, 0, launch.stream>>>(count, body);
    return CheckLaunch();
  }
#endif
#pragma omp parallel for firstprivate(body) if (count >= kParallelWork)
  for (int64_t i = 0; i < count; ++i) body(i);
}

/// For each i in [0, count), calls `store(i, sum)` with the sum, as a double, of `term(i, j)` over
/// j in [0, terms). The order of the additions is the same in every run.
template <typename Term, typename Store>
void SumEach(const Launch& launch, int64_t count, int64_t terms, Term term, Store store) {
  if (count <= 0) return;
#ifdef __CUDACC__
  if (launch.device == Device::kGpu) {
    const unsigned threads = terms <= 128 ? 32 : terms <= 16384 ? kThreads : 1024;
    const auto blocks = static_cast<unsigned>(std::min(count, kMaxBlocks));
    SumEachKernel<<<blocks, threads, 0, launch.stream>>>(count, terms, term, store);
    return CheckLaunch();
  }
#endif
#pragma omp parallel for firstprivate(term, store) if (count > 1 && count * terms >= kParallelWork)
  for (int64_t i = 0; i < count; ++i) {
    double sum = 0;
    for (int64_t j = 0; j < terms; ++j) sum += term(i, j);
    store(i, sum);
  }
}

/// Makes every real operand plain, in the net's type, and every other one plain in its own.
inline void MakePlain(const Target& target, Signature& signature) {
  for (auto* operands : {&signature.in, &signature.out}) {
    for (TensorDesc& desc : *operands)
      desc = desc.Plain(IsReal(desc.dtype) ? target.real : desc.dtype);
  }
}

template <typename OpT>
using Body = void (*)(const OpT&, const Signature&, const Launch&);
/// How many doubles of workspace a kernel needs.
template <typename OpT>
using Scratch = int64_t (*)(const OpT&, const Signature&);

/// Registers the two instances of a kernel:
///   const bool kRegistered = Register<Lrn>(RunLrn<float>, RunLrn<double>);
template <typename OpT>
bool Register(Body<OpT> in_float, Body<OpT> in_double, Scratch<OpT> scratch = nullptr) {
  return Provide<OpT>(
      Backend::kReference,
      [](const OpT&, const Target& target, Signature& signature) {
        MakePlain(target, signature);
        return true;
      },
      [=](const OpT& op, const Target& target, const Signature& signature) {
        const Body<OpT> body = target.real == DType::kF64 ? in_double : in_float;
        return Kernel{[=](const Launch& launch) { body(op, signature, launch); },
                      scratch != nullptr ? scratch(op, signature) * sizeof(double) : 0,
                      "reference"};
      });
}

}  // namespace caffe::core::reference
