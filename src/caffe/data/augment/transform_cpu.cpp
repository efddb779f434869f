#include <algorithm>
#include <span>
#include <vector>

#include "caffe/data/augment/warp_math.hpp"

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

/// Sets `sum` to the weighted sum of rows, which lie `stride` apart.
template <typename In>
void MixRows(const In* row, int stride, std::span<const float> weights, std::span<float> sum) {
  std::ranges::fill(sum, 0);
  for (const float weight : weights) {
    for (size_t i = 0; i < sum.size(); ++i) sum[i] += weight * static_cast<float>(row[i]);
    row += stride;
  }
}

/// Filters down the columns, which vectorises, and then along that one row.
template <typename In, typename Real>
void WriteWarped(const TransformJob<Real> job, int n) {
  const Placement placement = job.placements[n];
  const Warp warp = job.warps[n];
  const Filters filters(job, warp);
  const PixelWriter<Real, Real> writer(job, placement, warp, n);
  const auto* const image = reinterpret_cast<const In*>(job.images + placement.origin);
  const Strides& from = placement.strides;
  if (job.turns) {
    const DirectResampler<In> direct{image, from, job.shape.channels, filters.weights};
    for (int i = 0; i < job.shape.pixels(); ++i)
      writer.template Write<true>(i / job.shape.width, i % job.shape.width, direct);
    return;
  }
  const int planes = from.column == 1 ? job.shape.channels : 1;
  const int length = warp.region_width * from.column;
  // The mixed row has the image's order, and room for a last group's absent channels.
  const Strides mixed{planes == 1 ? 1 : length, 0, from.column};
  std::vector<float> row(planes * length + (kChannelGroup - 1) * mixed.channel);
  const auto weights_of = [weights = filters.weights](const FilterLine& line) {
    return std::span(weights + line.weights, line.count);
  };
  const auto resample = [&](int c, const FilterLine& /*row*/, const FilterLine& column) {
    PixelGroup sum;
    const float* tap = &row[mixed.At(c, 0, column.first)];
    for (const float weight : weights_of(column)) {
      for (int i = 0; i < kChannelGroup; ++i) sum.at[i] += weight * tap[i * mixed.channel];
      tap += mixed.column;
    }
    return sum;
  };
  for (int y = 0; y < job.shape.height; ++y) {
    const FilterLine& line = filters.rows[writer.Unflipped(y)];
    for (int c = 0; c < planes && !line.padding; ++c) {
      MixRows(image + from.At(c, line.first, 0), from.row, weights_of(line),
              std::span(row).subspan(c * length, length));
    }
    for (int x = 0; x < job.shape.width; ++x) writer.template Write<false>(y, x, resample);
  }
}

}  // namespace

template <typename Real>
void TransformOnCpu(const TransformJob<Real>& job) {
#pragma omp parallel for if (job.batch > 1 && job.batch * job.shape.count() >= kParallelValues)
  for (int n = 0; n < job.batch; ++n) {
    WithInputType(job.placements[n].dtype, [&]<typename In>(In) {
      if (job.warps != nullptr) return WriteWarped<In>(job, n);
      job.block == 1 ? WritePlanes<In>(job, n) : WriteBlocks<In>(job, n);
    });
    WriteLabels(job, n);
  }
}

template void TransformOnCpu(const TransformJob<float>&);
template void TransformOnCpu(const TransformJob<double>&);

}  // namespace caffe::core
