// The weight gradient: the transposed patch matrix times dy. The sum over pixels is split (split-K)
// among teams of blocks, each of which writes a whole partial gradient in fp32. A single team
// writes the result directly.
#include "caffe/backend/cuda/partials.hpp"
#include "caffe/backend/cuda/portable/block_product.cuh"
#include "caffe/backend/cuda/portable/implicit_gemm.cuh"
#include "caffe/backend/cuda/portable/tiled.hpp"

namespace caffe::core::cuda::portable {
namespace {

template <typename T, Arithmetic kArithmetic, int kColumns>
using GradProduct = BlockProduct<T, kArithmetic, Major::kMn, Major::kMn, kColumns>;

struct GradShape {
  ImplicitGemm gemm;
  /// A block's number is (team, group, tile of the group's outputs, tile of terms).
  Divisor term_tiles, output_tiles;
  int steps, team_steps, weight_count;
  /// Whether the gradient is written as T, and not as float.
  bool rounded;
};

template <typename T, Arithmetic kArithmetic, int kColumns>
__global__ void __launch_bounds__(kProductThreads, BlocksAtOnce(kColumns))
    WeightGradKernel(DependentLaunch dependency, const __grid_constant__ GradShape shape,
                     const T* x, const T* dy, void* gradients) {
  using Product = GradProduct<T, kArithmetic, kColumns>;
  const ImplicitGemm& gemm = shape.gemm;
  const int outputs = gemm.results.value();
  int team = blockIdx.x;
  const int first_term = shape.term_tiles.DivMod(team) * kTileRows;
  const int first_output = shape.output_tiles.DivMod(team) * kColumns;
  const int group = gemm.groups.DivMod(team);
  const Patches<false> patches(gemm, group, 0);
  const auto results = RowsFrom([&](int place) { return patches.ResultOffset(place); }, outputs);
  dependency.Wait();

  Product product;
  product.template Multiply<Patches<false>, std::remove_const_t<decltype(results)>>(
      {patches, x, first_term}, {results, dy, first_output}, team * shape.team_steps,
      min((team + 1) * shape.team_steps, shape.steps));

#pragma unroll
  for (int down = 0; down < Product::kDown; ++down) {
    product.ForEachPair(down, [&](int row, int column, const float(&pair)[2]) {
      const int term = first_term + Product::warp_row() + 16 * down + row;
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        const int output = first_output + Product::warp_column() + column + i;
        if (term >= gemm.terms() || output >= outputs) continue;
        const int at = team * shape.weight_count + (group * outputs + output) * gemm.terms() + term;
        if (kIsHalf<T> && shape.rounded) {
          static_cast<T*>(gradients)[at] = static_cast<T>(pair[i]);
        } else {
          static_cast<float*>(gradients)[at] = pair[i];
        }
      }
    });
  }
}

}  // namespace

Kernel MakeWeightGrad(const ConvolutionProblem& p, const Target& target, Variant variant) {
  return WithProduct(target, variant, [&]<typename T>(T, auto arithmetic, auto columns) {
    const ImplicitGemm gemm(p);
    const int64_t term_tiles = CeilDiv(gemm.terms(), kTileRows);
    const int64_t output_tiles = CeilDiv(gemm.results.value(), columns);
    const int64_t team_size = term_tiles * output_tiles * gemm.groups.value();
    const int64_t steps = CeilDiv(gemm.places, kStepTerms<T>);
    const int64_t wanted = std::min(
        CurrentGpuInfo().multiprocessors * BlocksAtOnce(columns) / team_size, CeilDiv(steps, 8));
    const auto weight_count = static_cast<int>(p.weights.shape.count());
    const int64_t team_steps = CeilDiv(steps, PartialsWithin(target, wanted, weight_count));
    const auto teams = static_cast<int>(CeilDiv(steps, team_steps));
    const GradShape shape{gemm,
                          Divisor(term_tiles),
                          Divisor(output_tiles),
                          static_cast<int>(steps),
                          static_cast<int>(team_steps),
                          weight_count,
                          teams == 1 && IsHalf(p.weights.dtype)};
    const Grid grid{dim3(teams * team_size), kProductThreads,
                    GradProduct<T, arithmetic, columns>::kSharedBytes};
    const auto kernel = WeightGradKernel<T, arithmetic, columns>;
    const auto run = [=, dtype = p.weights.dtype](const Launch& launch) {
      LaunchGrid(kernel, grid, launch.stream, shape, launch.in<T>(0), launch.in<T>(1),
                 teams == 1 ? launch.out() : launch.workspace);
      if (teams == 1) return;
      SumPartials({static_cast<float*>(launch.workspace), teams, weight_count}, launch.out(), dtype,
                  launch.stream);
    };
    return Kernel{run, teams == 1 ? 0 : sizeof(float) * teams * weight_count};
  });
}

}  // namespace caffe::core::cuda::portable
