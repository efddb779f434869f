// RankNormalize on channels-last tensors: one pass for the sums, the exchange, and one to apply.
#include "caffe/backend/cuda/formats.hpp"
#include "caffe/backend/cuda/normalization/statistics.cuh"
#include "caffe/comm/communicator.hpp"
#include "caffe/ops/normalization/rank_normalize.hpp"

namespace caffe::core::cuda {
namespace {

/// Takes MomentSums' pivot out again.
template <typename T>
struct StoreUnshifted {
  const T* x;
  RankSums to;
  double rows;

  __device__ void operator()(int c, const float (&sums)[2]) const {
    const double shift = static_cast<float>(x[c]);
    to.sum(0, c) = sums[0] + rows * shift;
    to.sum(1, c) = sums[1] + shift * (2.0 * sums[0] + rows * shift);
    if (c == 0) to.terms() = rows;
  }
};

__global__ void RankMomentsKernel(RankMoments<float> moments) {
  if (ThreadIndex() < moments.sums.channels) moments(ThreadIndex());
}

template <typename T, int V>
struct StandardizePass {
  static constexpr int kSums = 0, kUnroll = 4;
  struct State {
    Pack<float, V> mean, scale;
  };
  const T* x;
  const float* moments;
  int channels;
  T* y;

  __device__ State Begin(int column) const {
    return {Load<V>(moments + column), Load<V>(moments + channels + column)};
  }
  __device__ Pack<T, V> Read(int offset) const { return Load<V>(x + offset); }
  __device__ void Use(const State& state, const Pack<T, V>& row, int offset,
                      Sums<kSums, V>&) const {
    float values[V];
#pragma unroll
    for (int i = 0; i < V; ++i) values[i] = (row[i] - state.mean.at[i]) * state.scale.at[i];
    Store(y + offset, values);
  }
};

/// What the two backward passes read.
template <typename T, int V>
struct GradientRows {
  static constexpr int kUnroll = 2;
  struct Row {
    Pack<T, V> dy, x;
  };
  const T *dy, *x;
  const float* moments;

  __device__ Row Read(int offset) const { return {Load<V>(dy + offset), Load<V>(x + offset)}; }
};

template <typename T, int V>
struct GradientSumsPass : GradientRows<T, V> {
  static constexpr int kSums = 2;

  __device__ Pack<float, V> Begin(int column) const { return Load<V>(this->moments + column); }
  __device__ void Use(const Pack<float, V>& mean, const typename GradientRows<T, V>::Row& row, int,
                      Sums<kSums, V>& sums) const {
#pragma unroll
    for (int i = 0; i < V; ++i) {
      sums.at[0][i] += row.dy[i];
      sums.at[1][i] += row.dy[i] * (row.x[i] - mean.at[i]);
    }
  }
};

struct StoreGradientSums {
  const float* moments;
  RankSums to;
  double rows;

  __device__ void operator()(int c, const float (&sums)[2]) const {
    to.sum(0, c) = sums[0];
    to.sum(1, c) = double{sums[1]} * moments[to.channels + c];
    if (c == 0) to.terms() = rows;
  }
};

template <typename T, int V>
struct InputGradientPass : GradientRows<T, V> {
  static constexpr int kSums = 0;
  struct State {
    Pack<float, V> mean, scale, offset, slope;
  };
  RankSums sums;
  T* dx;

  __device__ State Begin(int column) const {
    State state{Load<V>(this->moments + column), Load<V>(this->moments + sums.channels + column)};
    const float share = 1 / static_cast<float>(sums.terms());
#pragma unroll
    for (int i = 0; i < V; ++i) {
      state.offset.at[i] = static_cast<float>(sums.sum(0, column + i)) * share;
      state.slope.at[i] = static_cast<float>(sums.sum(1, column + i)) * share * state.scale.at[i];
    }
    return state;
  }
  __device__ void Use(const State& state, const typename GradientRows<T, V>::Row& row, int offset,
                      Sums<kSums, V>&) const {
    float values[V];
#pragma unroll
    for (int i = 0; i < V; ++i) {
      const float along = (row.x[i] - state.mean.at[i]) * state.slope.at[i];
      values[i] = (row.dy[i] - state.offset.at[i] - along) * state.scale.at[i];
    }
    Store(dx + offset, values);
  }
};

template <typename Finish>
__global__ void WidenSumsKernel(const float* sums, int channels, Finish finish) {
  const int c = ThreadIndex();
  if (c < channels) finish(c, {sums[c], sums[channels + c]});
}

/// The workspace holds this rank's sums, and then the RankSums.
RankSums RankSumsIn(const Launch& launch, const ColumnTiling& tiling) {
  return {reinterpret_cast<double*>(static_cast<std::byte*>(launch.workspace) +
                                    SumColumnsBytes(tiling, 2)),
          tiling.channels};
}

template <int V, typename Pass, typename Finish>
void SumOverRanks(const RankNormalize& op, const ColumnTiling& tiling, const Pass& pass,
                  const Finish& finish, const Launch& launch) {
  LaunchEach(WidenSumsKernel<Finish>, tiling.channels, launch.stream,
             SumColumns<V>(tiling, pass, launch), tiling.channels, finish);
  op.ranks->Sum(finish.to.values, RankSums::CountFor(tiling.channels), DType::kF64, launch.stream);
}

template <typename T, int V>
void RunAcrossRanks(const RankNormalize& op, const ColumnTiling& tiling, const Launch& launch) {
  const T* x = launch.in<T>(RankNormalize::kX);
  const RankSums sums = RankSumsIn(launch, tiling);
  SumOverRanks<V>(op, tiling, MomentSums<T, V>{{x}},
                  StoreUnshifted<T>{x, sums, static_cast<double>(tiling.rows)}, launch);
  const auto moments = RankMoments<float>::Of(op, sums, launch);
  LaunchEach(RankMomentsKernel, tiling.channels, launch.stream, moments);
  const StandardizePass<T, V> apply{x, moments.moments, tiling.channels,
                                    launch.out<T>(RankNormalize::kY)};
  RunColumns<V, Sweep::kUp>(tiling, apply, nullptr, launch.stream);
}

template <typename T, int V>
void RunAcrossRanks(const Grad<RankNormalize>& op, const ColumnTiling& tiling,
                    const Launch& launch) {
  const GradientRows<T, V> rows{launch.in<T>(RankNormalize::kDy),
                                launch.in<T>(RankNormalize::kGradX),
                                launch.in<float>(RankNormalize::kGradMoments)};
  const RankSums sums = RankSumsIn(launch, tiling);
  SumOverRanks<V>(op.forward, tiling, GradientSumsPass<T, V>{rows},
                  StoreGradientSums{rows.moments, sums, static_cast<double>(tiling.rows)}, launch);
  RunColumns<V, Sweep::kUp>(tiling, InputGradientPass<T, V>{rows, sums, launch.out<T>()}, nullptr,
                            launch.stream);
}

/// The first `images` inputs and the first output are like x, and the rest are plain fp32.
bool ChooseAcrossRanks(int images, Signature& signature) {
  const DType dtype = signature.in[images - 1].dtype;
  const auto choose = [&](std::vector<TensorDesc>& operands, int like_x) {
    for (int i = 0; i < std::ssize(operands); ++i) {
      operands[i] = i < like_x ? operands[i].ChannelsLast(dtype) : operands[i].Plain(DType::kF32);
    }
  };
  choose(signature.in, images);
  choose(signature.out, 1);
  return !AnyEmpty(signature);
}

template <typename OpT>
Kernel MakeAcrossRanks(const OpT& op, const Target&, const Signature& signature) {
  const TensorDesc& x = signature.in[0];
  return WithPack(x.dtype, x.shape.channels(), [&]<typename T, typename Width>(T, Width) {
    const ColumnTiling tiling(x.shape, Width::value);
    return Kernel{
        [=](const Launch& launch) { RunAcrossRanks<T, Width::value>(op, tiling, launch); },
        SumColumnsBytes(tiling, 2) + RankSums::CountFor(tiling.channels) * sizeof(double)};
  });
}

const bool kRankNormalizeProvided =
    Provide<RankNormalize>(
        Backend::kCuda,
        [](const RankNormalize&, const Target&, Signature& signature) {
          return ChooseAcrossRanks(1, signature);
        },
        MakeAcrossRanks<RankNormalize>) &&
    Provide<Grad<RankNormalize>>(
        Backend::kCuda,
        [](const Grad<RankNormalize>&, const Target&, Signature& signature) {
          return ChooseAcrossRanks(2, signature);
        },
        MakeAcrossRanks<Grad<RankNormalize>>);

}  // namespace
}  // namespace caffe::core::cuda
