// What a Normalize does for each channel, around its passes over the pixels. Every thread of such
// a pass works out its own channels' coefficients, which saves a launch.
#pragma once

#include "caffe/backend/cuda/columns.cuh"
#include "caffe/backend/cuda/pitched.cuh"
#include "caffe/ops/elementwise.hpp"
#include "caffe/ops/normalization/normalize.hpp"

namespace caffe::core::cuda {

template <int V>
__device__ Pack<float, V> LoadOr(const float* values, int column, float otherwise) {
  if (values != nullptr) return Load<V>(values + column);
  Pack<float, V> pack;
#pragma unroll
  for (float& value : pack.at) value = otherwise;
  return pack;
}

/// The sums of x and of its square that a convolution has taken, if any has.
template <typename T>
struct RawSums {
  /// A mean of four deviations costs the variance four bits, which only 16-bit values can spare.
  static constexpr bool kAlwaysServe = sizeof(T) < sizeof(float);

  template <int V>
  __device__ bool Serve(int column) const {
    bool serve = sums != nullptr;
#pragma unroll
    for (int i = column; !kAlwaysServe && sums != nullptr && i < column + V; ++i)
      serve &= sums[i] / rows * sums[i] <= sums[channels + i] * (16.F / 17) &&
               sums[channels + i] < INFINITY;
    return serve;
  }

  const float* sums;
  int rows, channels;
};

/// Sums x and its square, less the first row, so that a large mean does not drown the variance.
template <typename T, int V>
struct MomentSums {
  static constexpr int kSums = 2, kUnroll = Unroll<T, V>(8);
  Pitched<const T> x;
  RawSums<T> raw;

  __device__ bool Skips(int column) const { return raw.template Serve<V>(column); }
  __device__ Pack<T, V> Begin(int column) const { return Load<V>(x + column); }
  __device__ Pack<T, V> Read(int offset) const { return Load<V>(x + offset); }
  __device__ void Use(const Pack<T, V>& pivot, const Pack<T, V>& row, int, Sums<2, V>& sums) const {
#pragma unroll
    for (int i = 0; i < V; ++i) {
      const float centred = row[i] - pivot[i];
      sums.at[0][i] += centred;
      sums.at[1][i] += centred * centred;
    }
  }
};

/// y = scale * x + shift
template <int V>
struct ChannelMap {
  float scale[V], shift[V];
};

/// The operands of a Normalize that have one number for each channel.
template <typename T>
struct Statistics {
  Normalize::Statistics kind;
  float epsilon, decay, batch_weight;
  int rows, channels;
  RawSums<T> raw;
  /// Where those do not serve: the batch's sums, and the row that was subtracted from it first.
  const float* centred_sums;
  const T* pivot;
  const float *gamma, *beta, *mean_sum, *variance_sum, *weight_sum;
  float *moments, *new_mean_sum, *new_variance_sum, *new_weight_sum;

  /// One thread for each column `writes` the moments and the new stored sums.
  template <int V>
  __device__ ChannelMap<V> Map(int column, bool writes) const {
    const Pack<float, V> gain = LoadOr<V>(gamma, column, 1);
    const Pack<float, V> offset = LoadOr<V>(beta, column, 0);
    float mean[V] = {}, variance[V] = {}, inverse[V];
    if (kind == Normalize::Statistics::kBatch) {
      const bool pivots = !raw.template Serve<V>(column);
      const float* sums = pivots ? centred_sums : raw.sums;
      const Pack<float, V> first = Load<V>(sums + column),
                           second = Load<V>(sums + channels + column);
      const Pack<T, V> origin = LoadIf<V>(pivots, pivot + column);
      const float share = 1.F / rows;
#pragma unroll
      for (int i = 0; i < V; ++i) {
        const float centred = first[i] * share;
        mean[i] = origin[i] + centred;
        variance[i] = Rectify(second[i] * share - centred * centred);
      }
    } else if (kind == Normalize::Statistics::kStored) {
      const Pack<float, V> first = Load<V>(mean_sum + column),
                           second = Load<V>(variance_sum + column);
      const float share = weight_sum == nullptr ? 1 : *weight_sum == 0 ? 0 : 1 / *weight_sum;
#pragma unroll
      for (int i = 0; i < V; ++i) {
        mean[i] = share == 0 ? 0 : first[i] * share;
        variance[i] = share == 0 ? 0 : second[i] * share;
      }
    }
    ChannelMap<V> map;
#pragma unroll
    for (int i = 0; i < V; ++i) {
      inverse[i] = kind == Normalize::Statistics::kNone ? 1 : rsqrtf(variance[i] + epsilon);
      map.scale[i] = gain[i] * inverse[i];
      map.shift[i] = offset[i] - mean[i] * map.scale[i];
    }
    if (writes && moments != nullptr) {
      Store(moments + column, mean);
      Store(moments + channels + column, inverse);
    }
    if (writes && new_mean_sum != nullptr) UpdateStored(column, mean, variance);
    return map;
  }

 private:
  template <int V>
  __device__ void UpdateStored(int column, float (&mean)[V], float (&variance)[V]) const {
    const Pack<float, V> means = Load<V>(mean_sum + column),
                         variances = Load<V>(variance_sum + column);
    if (column == 0 && new_weight_sum != nullptr)
      *new_weight_sum = decay * *weight_sum + batch_weight;
    const float unbias = rows > 1 ? static_cast<float>(rows) / (rows - 1) : 1;
#pragma unroll
    for (int i = 0; i < V; ++i) {
      mean[i] = decay * means[i] + batch_weight * mean[i];
      variance[i] = decay * variances[i] + batch_weight * unbias * variance[i];
    }
    Store(new_mean_sum + column, mean);
    Store(new_variance_sum + column, variance);
  }
};

/// Takes the batch's sums where they are needed, in a workspace of SumColumnsBytes.
template <typename T, int V>
Statistics<T> FindStatistics(const Normalize& op, const ColumnTiling& tiling, const Launch& launch,
                             Pitched<const T> x) {
  using N = Normalize;
  const RawSums<T> raw{launch.in<float>(N::kSums), tiling.rows, tiling.channels};
  const float* centred_sums = nullptr;
  if (op.statistics == N::Statistics::kBatch && (raw.sums == nullptr || !raw.kAlwaysServe))
    centred_sums = SumColumns<V>(tiling, MomentSums<T, V>{x, raw}, launch);
  return {op.statistics,
          static_cast<float>(op.epsilon),
          static_cast<float>(op.decay),
          static_cast<float>(op.batch_weight),
          tiling.rows,
          tiling.channels,
          raw,
          centred_sums,
          x.memory,
          launch.in<float>(N::kGamma),
          launch.in<float>(N::kBeta),
          launch.in<float>(N::kMeanSum),
          launch.in<float>(N::kVarianceSum),
          launch.in<float>(N::kWeightSum),
          launch.out<float>(N::kMoments),
          launch.out<float>(N::kNewMeanSum),
          launch.out<float>(N::kNewVarianceSum),
          launch.out<float>(N::kNewWeightSum)};
}

/// dx = a * the masked gradient + b * x + c
template <int V>
struct GradientMap {
  float a[V], b[V], c[V];
};

/// The operands of Grad<Normalize> that have one number for each channel.
struct StatisticsGrad {
  StatisticsGrad(const Normalize& op, int rows, int channels, const Launch& launch)
      : batch(op.statistics == Normalize::Statistics::kBatch),
        rows(rows),
        channels(channels),
        sums(launch.in<float>(Normalize::kGradSums)),
        centred(sums == nullptr),
        gamma(launch.in<float>(Normalize::kGradGamma)),
        moments(launch.in<float>(Normalize::kGradMoments)),
        dgamma(launch.out<float>(Normalize::kDGamma)),
        dbeta(launch.out<float>(Normalize::kDBeta)) {}

  bool needs_sums() const { return batch || dgamma != nullptr || dbeta != nullptr; }
  /// Writes dgamma and dbeta with a kernel of their own, for when no pass calls Map.
  void WriteParameterGradients(Stream stream) const;

  /// One thread for each column `writes` the parameters' gradients.
  template <int V>
  __device__ GradientMap<V> Map(int column, bool writes) const {
    const Pack<float, V> gain = LoadOr<V>(gamma, column, 1);
    const Pack<float, V> mean = Load<V>(moments + column),
                         inverse = Load<V>(moments + channels + column);
    const Pack<float, V> total = LoadOr<V>(sums, column, 0),
                         product = LoadOr<V>(sums, channels + column, 0);
    const float share = 1.F / rows;
    GradientMap<V> map;
    float projection[V];
#pragma unroll
    for (int i = 0; i < V; ++i) {
      projection[i] = (centred ? product[i] : product[i] - mean[i] * total[i]) * inverse[i];
      map.a[i] = gain[i] * inverse[i];
      map.b[i] = batch ? -map.a[i] * inverse[i] * projection[i] * share : 0;
      map.c[i] = batch ? -map.a[i] * total[i] * share - map.b[i] * mean[i] : 0;
    }
    if (writes && dbeta != nullptr) Store(dbeta + column, total.at);
    if (writes && dgamma != nullptr) Store(dgamma + column, projection);
    return map;
  }

  bool batch;
  int rows, channels;
  /// The sums of the masked gradient, then those of its product with x (with x less its mean, if
  /// `centred`).
  const float* sums;
  bool centred;
  const float *gamma, *moments;
  float *dgamma, *dbeta;
};

}  // namespace caffe::core::cuda
