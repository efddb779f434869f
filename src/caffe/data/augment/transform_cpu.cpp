#include <algorithm>
#include <span>
#include <vector>

#include "caffe/detection/data/scene_math.hpp"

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

/// The weights of each output pixel along one axis, adding up to 1.
class AxisFilter {
 public:
  explicit AxisFilter(const WarpAxis& axis) : pixels_(axis.shown.end) {
    for (int i = axis.shown.first; i < axis.shown.end; ++i) {
      const Taps taps(axis, i);
      pixels_[i] = {taps.first, taps.end - taps.first, weights_.size()};
      float total = 0;
      for (int j = taps.first; j < taps.end; ++j) total += taps.Weight(j);
      for (int j = taps.first; j < taps.end; ++j) weights_.push_back(taps.Weight(j) / total);
    }
  }

  int first(int i) const { return pixels_[i].first; }
  std::span<const float> weights(int i) const {
    return std::span(weights_).subspan(pixels_[i].start, pixels_[i].count);
  }

 private:
  struct Pixel {
    int first, count;
    size_t start;
  };

  std::vector<Pixel> pixels_;
  std::vector<float> weights_;
};

/// One axis of a Scene, in the form of an AxisFilter.
struct SceneFilter {
  int first(int i) const { return lines[i].first; }
  std::span<const float> weights(int i) const {
    return {scene.weights(lines[i]), static_cast<size_t>(lines[i].count)};
  }

  const Scene& scene;
  const SceneLine* lines;
};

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
template <typename In, typename Real, typename Filter>
void WriteWarped(const TransformJob<Real> job, int n, const Filter& rows, const Filter& columns) {
  const Placement placement = job.placements[n];
  const Warp warp = job.warps[n];
  const PixelWriter<Real, Real> writer(job, placement, warp, n);
  const auto* const image = reinterpret_cast<const In*>(job.images + placement.origin);
  const Strides& from = placement.strides;
  const int planes = from.column == 1 ? job.shape.channels : 1;
  const int length = warp.columns.window_size * from.column;
  // The mixed row has the image's order, and room for a last group's absent channels.
  const Strides mixed{planes == 1 ? 1 : length, 0, from.column};
  std::vector<float> row(planes * length + (kChannelGroup - 1) * mixed.channel);
  int y = 0;
  const auto resample = [&](int c, int column) {
    PixelGroup sum;
    const float* tap = &row[mixed.At(c, 0, columns.first(column))];
    for (const float weight : columns.weights(column)) {
      for (int i = 0; i < kChannelGroup; ++i) sum.at[i] += weight * tap[i * mixed.channel];
      tap += mixed.column;
    }
    if constexpr (std::is_same_v<Filter, SceneFilter>) {
      return FinishScenePixel(job, placement, rows.scene, c, y, column, sum);
    }
    return sum;
  };
  for (; y < job.shape.height; ++y) {
    for (int c = 0; c < planes && warp.rows.shown.Holds(y); ++c) {
      MixRows(image + from.At(c, rows.first(y), 0), from.row, rows.weights(y),
              std::span(row).subspan(c * length, length));
    }
    for (int x = 0; x < job.shape.width; ++x) writer.Write(y, x, resample);
  }
}

}  // namespace

template <typename Real>
void TransformOnCpu(const TransformJob<Real>& job) {
#pragma omp parallel for if (job.batch > 1 && job.batch * job.shape.count() >= kParallelValues)
  for (int n = 0; n < job.batch; ++n) {
    WithInputType(job.placements[n].dtype, [&]<typename In>(In) {
      if (job.scenes != nullptr) {
        const Scene& scene = SceneOf(job, job.warps[n]);
        return WriteWarped<In>(job, n, SceneFilter{scene, scene.rows()},
                               SceneFilter{scene, scene.columns()});
      }
      if (job.warps != nullptr) {
        return WriteWarped<In>(job, n, AxisFilter(job.warps[n].rows),
                               AxisFilter(job.warps[n].columns));
      }
      job.block == 1 ? WritePlanes<In>(job, n) : WriteBlocks<In>(job, n);
    });
    WriteLabels(job, n);
  }
}

template void TransformOnCpu(const TransformJob<float>&);
template void TransformOnCpu(const TransformJob<double>&);

}  // namespace caffe::core
