#include "caffe/data/transform_math.hpp"

namespace caffe::core {
namespace {

/// Below this many values, waking other threads costs more than it saves.
constexpr int64_t kParallelValues = 1 << 17;

template <typename In, typename Real>
void WritePlanes(const TransformJob<Real>& job, int n) {
  const SampleValues<Real, In> values(job, job.placements[n]);
  const ImageShape shape = job.shape;
  Real* row = static_cast<Real*>(job.out) + n * shape.count();
  for (int c = 0; c < shape.channels; ++c) {
    for (int y = 0; y < shape.height; ++y, row += shape.width) {
      for (int x = 0; x < shape.width; ++x) row[x] = values(c, y, x);
    }
  }
}

template <typename In, typename Real>
void WriteBlocks(const TransformJob<Real>& job, int n) {
  const int64_t chunks = ChunksPerSample<Real>(job.stored_per_sample());
  for (int64_t i = 0; i < chunks; ++i) WriteChunk<Real, In>(job, job.placements[n], n, i);
}

}  // namespace

template <typename Real>
void TransformOnCpu(const TransformJob<Real>& job) {
#pragma omp parallel for if (job.batch > 1 && job.batch * job.shape.count() >= kParallelValues)
  for (int n = 0; n < job.batch; ++n) {
    WithInputType(job.placements[n].dtype, [&]<typename In>(In) {
      job.block == 1 ? WritePlanes<In>(job, n) : WriteBlocks<In>(job, n);
    });
    if (job.labels != nullptr) job.labels[n] = static_cast<Real>(job.placements[n].label);
  }
}

template void TransformOnCpu(const TransformJob<float>&);
template void TransformOnCpu(const TransformJob<double>&);

}  // namespace caffe::core
