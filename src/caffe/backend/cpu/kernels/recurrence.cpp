// A Recurrence whose cells run in vectors.
#include "caffe/backend/cpu/loops/parallel.hpp"
#include "caffe/backend/cpu/loops/vector_math.hpp"
#include "caffe/backend/reference/recurrence_steps.hpp"

namespace caffe::core::cpu {
namespace {

struct VectorCells {
  static float Sigmoid(float x) { return 1 / (1 + VectorMath::Exp(-x)); }
  static float Tanh(float x) { return VectorMath::Tanh(x); }

  template <typename Step>
  static void Run(const Launch& /*launch*/, int64_t streams, const Step& step) {
    constexpr int kWorkOfUnit = 16;  // In elements of a plain loop.
    ParallelFor(streams, streams * step.width * kWorkOfUnit, [&](int64_t begin, int64_t end) {
      const FlushDenormalsHere flush;
      const Step own = step;  // Which the compiler knows that no store can change.
      for (int64_t stream = begin; stream < end; ++stream) {
#pragma omp simd
        for (int64_t unit = 0; unit < own.width; ++unit) own(stream, unit);
      }
    });
  }
};

const bool kRecurrenceInVectorsProvided = reference::ProvidePlainRecurrence(
    Backend::kCpu, reference::MakeRecurrenceSteps<float, float, VectorCells>);

}  // namespace
}  // namespace caffe::core::cpu
