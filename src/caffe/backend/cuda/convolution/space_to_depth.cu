#include "caffe/backend/cuda/convolution/space_to_depth.hpp"
#include "caffe/backend/cuda/packs.cuh"

namespace caffe::core::cuda {
namespace {

/// Describes how images of height x row_length elements are cut into patches, whose rows are `run`
/// elements long. Weights are rearranged the same way, as one small image for each output.
struct PatchGrid {
  int height, row_length;
  int patch_rows;
  Divisor run;
  int row_step, column_step, top, left;  // Columns are counted in elements.
  Divisor groups, columns, rows;         // Of the result.
  unsigned threads;
};

template <typename Word>
__global__ void SpaceToDepthKernel(DependentLaunch dependency, PatchGrid grid, const Word* from,
                                   Word* to) {
  dependency.Wait();
  if (ThreadIndex() >= grid.threads) return;
  int n = ThreadIndex();
  int patch_row = grid.groups.DivMod(n) * kWide;
  const int left = grid.columns.DivMod(n) * grid.column_step + grid.left;
  const int top = grid.rows.DivMod(n) * grid.row_step + grid.top;
  int along = grid.run.DivMod(patch_row);
  const Word* image = from + n * grid.height * grid.row_length;
  Pack<Word, kWide> pack;
#pragma unroll
  for (int i = 0; i < kWide; ++i) {
    const unsigned row = top + patch_row;
    const unsigned column = left + along;
    const bool inside =
        patch_row < grid.patch_rows && row < grid.height && column < grid.row_length;
    pack.at[i] = inside ? image[row * grid.row_length + column] : 0;
    if (++along == grid.run.value()) {
      along = 0;
      ++patch_row;
    }
  }
  reinterpret_cast<Pack<Word, kWide>*>(to)[ThreadIndex()] = pack;
}

/// The inverse of SpaceToDepthKernel, for patches that do not overlap.
template <typename Word>
__global__ void DepthToSpaceKernel(DependentLaunch dependency, PatchGrid grid, const Word* from,
                                   Word* to, unsigned count) {
  dependency.Wait();
  if (ThreadIndex() >= count) return;
  const int column = ThreadIndex() % grid.row_length;
  const int row = ThreadIndex() / grid.row_length % grid.height;
  const int n = ThreadIndex() / grid.row_length / grid.height;
  const int patch = (n * grid.rows.value() + row / grid.row_step) * grid.columns.value() +
                    column / grid.column_step;
  to[ThreadIndex()] = from[patch * grid.groups.value() * kWide +
                           row % grid.row_step * grid.run.value() + column % grid.column_step];
}

PatchGrid MakePatchGrid(const Shape& source, const Shape& result,
                        const std::array<int64_t, 2>& patch, std::span<const int64_t> step,
                        std::span<const int64_t> pad) {
  const int64_t channels = source[1];
  const auto narrow = [](int64_t value) { return static_cast<int>(value); };
  return {narrow(source[2]),
          narrow(source[3] * channels),
          narrow(patch[0]),
          Divisor(patch[1] * channels),
          narrow(step[0]),
          narrow(step[1] * channels),
          narrow(-pad[0]),
          narrow(-pad[1] * channels),
          Divisor(result[1] / kWide),
          Divisor(result[3]),
          Divisor(result[2]),
          static_cast<unsigned>(result.count() / kWide)};
}

void LaunchSpaceToDepth(const PatchGrid& grid, DType dtype, const void* from, void* to,
                        Stream stream) {
  if (IsHalf(dtype)) {
    LaunchEach(SpaceToDepthKernel<uint16_t>, grid.threads, stream, grid,
               static_cast<const uint16_t*>(from), static_cast<uint16_t*>(to));
  } else {
    LaunchEach(SpaceToDepthKernel<uint32_t>, grid.threads, stream, grid,
               static_cast<const uint32_t*>(from), static_cast<uint32_t*>(to));
  }
}

constexpr std::array<int64_t, 2> kNoPad{};

}  // namespace

SpaceToDepth::SpaceToDepth(const ConvGeometry& geometry, const TensorDesc& x, const TensorDesc& y,
                           std::array<int64_t, 2> patch)
    : original_(geometry),
      rearranged_{{CeilDiv(geometry.kernel[0], patch[0]), CeilDiv(geometry.kernel[1], patch[1])},
                  {1, 1},
                  {0, 0},
                  {1, 1}},
      x_(x.shape),
      patch_(patch) {
  std::array<int64_t, 2> size{};
  const std::vector<int64_t>& kernel = rearranged_.kernel;
  for (int axis = 0; axis < 2; ++axis) {
    // Patches that are one pixel long cannot take in a stride.
    if (patch[axis] == 1 && kernel[axis] > 1)
      std::swap(original_.stride[axis], rearranged_.stride[axis]);
    size[axis] = (y.shape[2 + axis] - 1) * rearranged_.stride[axis] + kernel[axis];
  }
  const int64_t channels = RoundUp(patch[0] * patch[1] * x.shape[1], kWide);
  const Shape image{x.shape[0], channels, size[0], size[1]};
  image_ = TensorDesc{image, x.dtype}.ChannelsLast(x.dtype);
  weights_ =
      TensorDesc{{y.shape[1], channels, kernel[0], kernel[1]}, x.dtype}.ChannelsLast(x.dtype);
}

void SpaceToDepth::RearrangeImage(const void* x, void* rearranged, Stream stream) const {
  LaunchSpaceToDepth(MakePatchGrid(x_, image_.shape, patch_, original_.stride, original_.pad),
                     image_.dtype, x, rearranged, stream);
}

void SpaceToDepth::RearrangeWeights(const void* weights, void* rearranged, Stream stream) const {
  const Shape source{weights_.shape[0], x_[1], original_.kernel[0], original_.kernel[1]};
  LaunchSpaceToDepth(MakePatchGrid(source, weights_.shape, patch_, patch_, kNoPad), image_.dtype,
                     weights, rearranged, stream);
}

void SpaceToDepth::RestoreWeights(const void* rearranged, void* weights, Stream stream) const {
  const Shape source{weights_.shape[0], x_[1], original_.kernel[0], original_.kernel[1]};
  const PatchGrid grid = MakePatchGrid(source, weights_.shape, patch_, patch_, kNoPad);
  const auto count = static_cast<unsigned>(source.count());
  if (IsHalf(image_.dtype)) {
    LaunchEach(DepthToSpaceKernel<uint16_t>, count, stream, grid,
               static_cast<const uint16_t*>(rearranged), static_cast<uint16_t*>(weights), count);
  } else {
    LaunchEach(DepthToSpaceKernel<uint32_t>, count, stream, grid,
               static_cast<const uint32_t*>(rearranged), static_cast<uint32_t*>(weights), count);
  }
}

}  // namespace caffe::core::cuda
