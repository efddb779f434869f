#include "caffe/backend/cuda/convolution/patches.hpp"
#include "caffe/backend/cuda/packs.cuh"

namespace caffe::core::cuda {
namespace {

/// Cuts images of height x row_length elements into patches, whose rows are `run` elements long.
/// Weights are folded the same way, as one small image for each output.
struct Cut {
  int height, row_length;
  int patch_rows;
  Divisor run;
  int row_step, column_step, top, left;  // Columns are counted in elements.
  Divisor groups, columns, rows;         // Of the result.
  unsigned threads;
};

template <typename Word>
__global__ void FoldKernel(DependentLaunch dependency, Cut cut, const Word* from, Word* to) {
  dependency.Wait();
  if (ThreadIndex() >= cut.threads) return;
  int n = ThreadIndex();
  int patch_row = cut.groups.Peel(n) * kWide;
  const int left = cut.columns.Peel(n) * cut.column_step + cut.left;
  const int top = cut.rows.Peel(n) * cut.row_step + cut.top;
  int along = cut.run.Peel(patch_row);
  const Word* image = from + n * cut.height * cut.row_length;
  Pack<Word, kWide> pack;
#pragma unroll
  for (int i = 0; i < kWide; ++i) {
    const unsigned row = top + patch_row;
    const unsigned column = left + along;
    const bool inside = patch_row < cut.patch_rows && row < cut.height && column < cut.row_length;
    pack.at[i] = inside ? image[row * cut.row_length + column] : 0;
    if (++along == cut.run.value()) {
      along = 0;
      ++patch_row;
    }
  }
  reinterpret_cast<Pack<Word, kWide>*>(to)[ThreadIndex()] = pack;
}

/// The inverse, for patches that do not overlap.
template <typename Word>
__global__ void UnfoldKernel(DependentLaunch dependency, Cut cut, const Word* from, Word* to,
                             unsigned count) {
  dependency.Wait();
  if (ThreadIndex() >= count) return;
  const int column = ThreadIndex() % cut.row_length;
  const int row = ThreadIndex() / cut.row_length % cut.height;
  const int n = ThreadIndex() / cut.row_length / cut.height;
  const int patch =
      (n * cut.rows.value() + row / cut.row_step) * cut.columns.value() + column / cut.column_step;
  to[ThreadIndex()] = from[patch * cut.groups.value() * kWide +
                           row % cut.row_step * cut.run.value() + column % cut.column_step];
}

Cut MakeCut(const Shape& source, const Shape& result, const std::array<int64_t, 2>& patch,
            std::span<const int64_t> step, std::span<const int64_t> pad) {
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

void Fold(const Cut& cut, DType dtype, const void* from, void* to, Stream stream) {
  if (IsHalf(dtype)) {
    LaunchEach(FoldKernel<uint16_t>, cut.threads, stream, cut, static_cast<const uint16_t*>(from),
               static_cast<uint16_t*>(to));
  } else {
    LaunchEach(FoldKernel<uint32_t>, cut.threads, stream, cut, static_cast<const uint32_t*>(from),
               static_cast<uint32_t*>(to));
  }
}

constexpr std::array<int64_t, 2> kNoPad{};

}  // namespace

PatchFold::PatchFold(const ConvGeometry& geometry, const TensorDesc& x, const TensorDesc& y,
                     std::array<int64_t, 2> patch)
    : original_(geometry),
      folded_{{CeilDiv(geometry.kernel[0], patch[0]), CeilDiv(geometry.kernel[1], patch[1])},
              {1, 1},
              {0, 0},
              {1, 1}},
      x_(x.shape),
      patch_(patch) {
  const int64_t channels = RoundUp(patch[0] * patch[1] * x.shape[1], kWide);
  const std::vector<int64_t>& kernel = folded_.kernel;
  const Shape image{x.shape[0], channels, y.shape[2] + kernel[0] - 1, y.shape[3] + kernel[1] - 1};
  image_ = TensorDesc{image, x.dtype}.ChannelsLast(x.dtype);
  weights_ =
      TensorDesc{{y.shape[1], channels, kernel[0], kernel[1]}, x.dtype}.ChannelsLast(x.dtype);
}

void PatchFold::FoldImage(const void* x, void* folded, Stream stream) const {
  Fold(MakeCut(x_, image_.shape, patch_, original_.stride, original_.pad), image_.dtype, x, folded,
       stream);
}

void PatchFold::FoldWeights(const void* weights, void* folded, Stream stream) const {
  const Shape source{weights_.shape[0], x_[1], original_.kernel[0], original_.kernel[1]};
  Fold(MakeCut(source, weights_.shape, patch_, patch_, kNoPad), image_.dtype, weights, folded,
       stream);
}

void PatchFold::UnfoldWeights(const void* folded, void* weights, Stream stream) const {
  const Shape source{weights_.shape[0], x_[1], original_.kernel[0], original_.kernel[1]};
  const Cut cut = MakeCut(source, weights_.shape, patch_, patch_, kNoPad);
  const auto count = static_cast<unsigned>(source.count());
  if (IsHalf(image_.dtype)) {
    LaunchEach(UnfoldKernel<uint16_t>, count, stream, cut, static_cast<const uint16_t*>(folded),
               static_cast<uint16_t*>(weights), count);
  } else {
    LaunchEach(UnfoldKernel<uint32_t>, count, stream, cut, static_cast<const uint32_t*>(folded),
               static_cast<uint32_t*>(weights), count);
  }
}

}  // namespace caffe::core::cuda
