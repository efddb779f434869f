#include "caffe/backend/update.hpp"

#include <algorithm>
#include <span>

#ifdef __x86_64__
#include <xmmintrin.h>
#endif

// A clone is chosen while the library loads, which is before ThreadSanitizer can run.
#if defined(__x86_64__) && !defined(__SANITIZE_THREAD__)
#define CAFFE_FOR_EACH_ISA __attribute__((target_clones("avx512f", "avx2", "default")))
#else
#define CAFFE_FOR_EACH_ISA
#endif

namespace caffe::core {
namespace {

/// The history of a weight that gets no gradient decays into the subnormal numbers, on which x86
/// is a hundred times slower. While this lives, the thread rounds such results to zero.
class FlushSubnormals {
#ifdef __x86_64__
 public:
  FlushSubnormals() { _mm_setcsr(saved_ | _MM_FLUSH_ZERO_ON); }
  ~FlushSubnormals() { _mm_setcsr(saved_); }

 private:
  unsigned saved_ = _mm_getcsr();
#endif
};

uint32_t ChunkLength(const UpdateTensor& tensor, const UpdateChunk& chunk) {
  return std::min(UpdateChunk::kSize, tensor.count - chunk.begin);
}

double ScalingFactor(const UpdateJob& job) {
  return job.scaling != nullptr ? job.scaling->factor : 1;
}

template <typename T>
[[gnu::always_inline]] inline double SumOfSquares(const void* values, uint32_t begin,
                                                  uint32_t length) {
  if (values == nullptr) return 0;
  const T* x = static_cast<const T*>(values) + begin;
  double sum = 0;
#pragma omp simd reduction(+ : sum)
  for (uint32_t i = 0; i < length; ++i) sum += double{x[i]} * x[i];
  return sum;
}

/// An absent array is replaced with one that stays in the cache, so that the loop has no branches.
template <typename T, UpdateRule kRule>
[[gnu::always_inline]] inline void UpdateByRule(const UpdateJob& job, const UpdateTensor& tensor,
                                                const UpdateChunk& chunk) {
  alignas(64) static T zeros[UpdateChunk::kSize];
  alignas(64) T unwanted[UpdateChunk::kSize];
  const auto part = [&](void* array, T* absent) {
    return array != nullptr ? static_cast<T*>(array) + chunk.begin : absent;
  };
  const T* gradient = part(tensor.gradient.data, zeros);
  T* weights = static_cast<T*>(tensor.weights) + chunk.begin;
  T* new_weights = job.move_weights ? weights : unwanted;
  T* first = part(tensor.history[0], unwanted);
  T* second = part(tensor.history[1], unwanted);
  T* update = part(tensor.update, unwanted);
  const uint32_t length = ChunkLength(tensor, chunk);
  if (job.Skips<T>()) {
    std::fill_n(update, length, T(0));
    return;
  }

  const double trust = job.trust != nullptr ? job.trust[chunk.tensor] : 1;
  const UpdateMath<T> math(*job.settings, ScalingFactor(job), trust * tensor.lr_mult,
                           tensor.decay_mult);
  constexpr int kHistories = HistoryCount(kRule);
#pragma GCC ivdep
  for (size_t i = 0; i < length; ++i) {
    const T weight = weights[i];
    T a = kHistories > 0 ? first[i] : T(0);
    T b = kHistories > 1 ? second[i] : T(0);
    const T amount = math(kRule, weight, gradient[i], a, b);
    if constexpr (kHistories > 0) first[i] = a;
    if constexpr (kHistories > 1) second[i] = b;
    new_weights[i] = weight - amount;
    update[i] = amount;
  }
}

template <typename T>
[[gnu::always_inline]] inline void UpdateByType(const UpdateJob& job, const UpdateTensor& tensor,
                                                const UpdateChunk& chunk) {
  using enum UpdateRule;
  switch (job.rule) {
    case kSgd:
    case kLars:
      return UpdateByRule<T, kSgd>(job, tensor, chunk);
    case kNesterov:
      return UpdateByRule<T, kNesterov>(job, tensor, chunk);
    case kAdaGrad:
      return UpdateByRule<T, kAdaGrad>(job, tensor, chunk);
    case kRmsProp:
      return UpdateByRule<T, kRmsProp>(job, tensor, chunk);
    case kAdaDelta:
      return UpdateByRule<T, kAdaDelta>(job, tensor, chunk);
    case kAdam:
      return UpdateByRule<T, kAdam>(job, tensor, chunk);
    case kAdamW:
      return UpdateByRule<T, kAdamW>(job, tensor, chunk);
    case kGradient:
      return UpdateByRule<T, kGradient>(job, tensor, chunk);
  }
}

CAFFE_FOR_EACH_ISA double MeasureArray(DType real, const void* values, uint32_t begin,
                                       uint32_t length) {
  return real == DType::kF64 ? SumOfSquares<double>(values, begin, length)
                             : SumOfSquares<float>(values, begin, length);
}

SquareSums MeasureChunk(const UpdateJob& job, const UpdateChunk& chunk) {
  const UpdateTensor& tensor = job.tensors[chunk.tensor];
  const auto measure = [&](const void* values) {
    return MeasureArray(job.real, values, chunk.begin, ChunkLength(tensor, chunk));
  };
  return {measure(tensor.gradient.data), job.trust != nullptr ? measure(tensor.weights) : 0};
}

SquareSums AddUpChunks(const UpdateJob& job, uint32_t first, uint32_t count) {
  SquareSums total{};
  for (const SquareSums& sums : std::span(job.partial_sums + first, count)) {
    total = {total.gradient + sums.gradient, total.weights + sums.weights};
  }
  return total;
}

void ComputeScalingAndTrust(const UpdateJob& job) {
  if (job.scaling != nullptr) {
    *job.scaling =
        ComputeGradientScaling(AddUpChunks(job, 0, job.chunk_count).gradient, job.clip, job.scale);
  }
  for (uint32_t i = 0; i < job.tensor_count && job.trust != nullptr; ++i) {
    const UpdateTensor& tensor = job.tensors[i];
    const SquareSums sums = AddUpChunks(job, tensor.first_chunk, tensor.chunk_count());
    job.trust[i] =
        tensor.adapts ? TrustRatio(*job.settings, ScalingFactor(job), tensor.decay_mult, sums) : 1;
  }
}

CAFFE_FOR_EACH_ISA void UpdateOneChunk(const UpdateJob& job, const UpdateChunk& chunk) {
  const UpdateTensor& tensor = job.tensors[chunk.tensor];
  if (tensor.weights == nullptr) return;
  if (job.real == DType::kF64) return UpdateByType<double>(job, tensor, chunk);
  UpdateByType<float>(job, tensor, chunk);
}

}  // namespace

void UpdateOnCpu(const UpdateJob& job) {
  constexpr uint32_t kChunksWorthThreads = 16;
#pragma omp parallel if (job.chunk_count >= kChunksWorthThreads)
  {
    [[maybe_unused]] const FlushSubnormals flush;
    if (job.partial_sums != nullptr) {
#pragma omp for schedule(static)
      for (uint32_t i = 0; i < job.chunk_count; ++i) {
        job.partial_sums[i] = MeasureChunk(job, job.chunks[i]);
      }
#pragma omp single
      ComputeScalingAndTrust(job);
    }
#pragma omp for schedule(static) nowait
    for (uint32_t i = 0; i < job.chunk_count; ++i) UpdateOneChunk(job, job.chunks[i]);
  }
}

}  // namespace caffe::core
