#include "caffe/backend/cuda/convolution/epilogue.cuh"

namespace caffe::core::cuda {
namespace {

template <typename T, int V, bool kForward>
struct EpiloguePass {
  static constexpr int kSums = 2, kUnroll = Unroll<T, V>(kForward ? 4 : 2);
  struct Row {
    Pack<T, V> product;
    FinisherRow<T, V> operands;
  };
  Pitched<const T> product;
  Finisher<T, kForward> finisher;

  __device__ Pack<T, V> Begin(int column) const { return finisher.template Bias<V>(column); }
  __device__ Row Read(int offset) const {
    return {Load<V>(product + offset), finisher.template Read<V>(offset)};
  }
  __device__ void Use(const Pack<T, V>& bias, const Row& row, int offset, Sums<2, V>& sums) const {
    float values[V];
#pragma unroll
    for (int i = 0; i < V; ++i) values[i] = row.product[i];
    finisher.Finish(values, bias, row.operands, offset, sums);
  }
};

template <typename T, int V, bool kForward>
void RunEpiloguePass(const Epilogue& epilogue, const ColumnTiling& tiling, const TensorDesc& format,
                     const void* product, const Launch& launch) {
  EpiloguePass<T, V, kForward> pass{
      WithPitch(static_cast<const T*>(product), tiling.channels, format.layout.pitch),
      {epilogue, format, launch}};
  const bool gates = epilogue.gate != Epilogue::Gate::kNone && !epilogue.gate_only_sums;
  if (epilogue.Head().empty() && !gates) pass.finisher.result.memory = nullptr;
  RunColumns<V, Sweep::kDown>(tiling, pass, static_cast<float*>(launch.workspace), launch.stream);
  FinishSums(epilogue, tiling.row_blocks, tiling.channels, launch);
}

}  // namespace

Kernel WithEpiloguePass(const Kernel& product, Direction direction, const Epilogue& epilogue,
                        const TensorDesc& result) {
  if (epilogue.empty()) return product;
  return WithPack(result.dtype, result.shape.channels(), [&](auto element, auto width) {
    using T = decltype(element);
    const auto run = direction == Direction::kDataGrad ? RunEpiloguePass<T, width, false>
                                                       : RunEpiloguePass<T, width, true>;
    const ColumnTiling tiling(result.shape, width);
    Kernel both = product;
    both.run = [=, multiply = product.run](const Launch& launch) {
      multiply(launch);
      run(epilogue, tiling, result,
          direction == Direction::kWeightGrad ? launch.in(1) : launch.out(), launch);
    };
    both.workspace_bytes = std::max(product.workspace_bytes, tiling.partials(2) * sizeof(float));
    both.note += ", then a pass";
    return both;
  });
}

void FinishSums(const Epilogue& epilogue, int count, int channels, const Launch& launch) {
  if (epilogue.sums == 0) return;
  SumPartials(
      {static_cast<float*>(launch.workspace), count, epilogue.sums * channels, 2 * channels},
      launch.out(1), DType::kF32, launch.stream);
}

}  // namespace caffe::core::cuda
