#include "caffe/backend/cuda/int8/filters.hpp"

#include "caffe/device/memory.hpp"

namespace caffe::core::cuda::int8 {

Filters::Filters(const ConvGeometry& given, const Shape& weights, int zero_point)
    : geometry(given),
      inputs(weights[1]),
      outputs(weights[0] / given.groups),
      zero_point(zero_point) {
  ConvGeometry& g = geometry;
  if (g.rank() == 1)
    g = {{1, g.kernel[0]}, {1, g.stride[0]}, {0, g.pad[0]}, {1, g.dilation[0]}, g.groups};
  kernel = {g.kernel[0], g.kernel[1]};
  const Shape pixel{1, g.groups, 1, 1};
  depthwise = inputs * outputs == 1 && !DepthwiseTilings(AsDepthwise(pixel, pixel)).empty();
  if (depthwise) return;
  if (g.groups == 1 && inputs <= 4 && g.dilation[0] * g.dilation[1] == 1) {
    patch = taps() * inputs <= 32 ? kernel : std::array{g.stride[0], g.stride[1]};
    kernel = {CeilDiv(kernel[0], patch[0]), CeilDiv(kernel[1], patch[1])};
  }
  depth = RoundUp(patch[0] * patch[1] * inputs, 16);
  rows = RoundUp(outputs, outputs <= 32 ? 32 : outputs <= 64 ? 64 : 128);
}

int64_t Filters::cuts(int axis) const {
  if (depthwise || folds() || zero_point == 0) return 1;  // Their padding holds the zero point.
  return 1 + std::min(kernel[axis], CeilDiv(geometry.pad[axis], geometry.dilation[axis]));
}

ConvolutionProblem Filters::AsDepthwise(const Shape& x, const Shape& y) const {
  return {Direction::kForward, geometry, {x, DType::kU8}, {{}, DType::kU8}, {y, DType::kU8}};
}

namespace {

/// The row whose sums a tile's thread finds as those of this output. See Tile.
int64_t RowOfOutput(const Filters& f, int64_t output) {
  const int64_t span = f.span(), own = span / 4, i = output % own;
  return output - output % span + i / 2 * 8 + output % span / own * 2 + i % 2;
}

void PackFilter(const Filters& f, int64_t filter, std::span<const int8_t> codes, int8_t* packed) {
  const int64_t width = f.geometry.kernel[1], taps = f.geometry.kernel[0] * width;
  const int64_t group = filter / f.outputs, output = filter % f.outputs;
  const int64_t row = group * f.rows + (f.depthwise ? 0 : RowOfOutput(f, output));
  std::vector<int32_t> sums(f.taps());
  for (int64_t given = 0; given < taps; ++given) {
    const int64_t y = given / width, x = given % width;
    const int64_t tap = y / f.patch[0] * f.kernel[1] + x / f.patch[1];
    int8_t* to = f.depthwise ? packed + tap * f.geometry.groups + group
                             : packed + (row * f.taps() + tap) * f.depth +
                                   (y % f.patch[0] * f.patch[1] + x % f.patch[1]) * f.inputs;
    for (int64_t input = 0; input < f.inputs; ++input)
      sums[tap] += to[input] = codes[input * taps + given];
  }
  auto* starts = reinterpret_cast<int32_t*>(packed + f.code_bytes()) + group * f.rows + output;
  const int64_t down = f.cuts(0), across = f.cuts(1);
  for (int64_t border = 0; border < f.borders(); ++border, starts += f.geometry.groups * f.rows) {
    const int64_t rows = border / (across * across), columns = border % (across * across);
    for (int64_t y = rows / down; y < f.kernel[0] - rows % down; ++y) {
      for (int64_t x = columns / across; x < f.kernel[1] - columns % across; ++x)
        *starts -= f.zero_point * sums[y * f.kernel[1] + x];
    }
  }
}

bool ChoosePacking(const PackInt8Weights& op, const Target& /*target*/, Signature& signature) {
  constexpr int64_t kMostTerms = INT32_MAX / (core::Grid::kLastCode * 128);
  if (GpuCount() > 0 && CurrentGpuInfo().capability < 80) {
    throw DeviceError("its weights are int8, which needs a GPU of compute capability 8.0 or more; ",
                      "run this model on the CPU, or the one that it was made from in fp16");
  }
  if (op.geometry.rank() < 1 || op.geometry.rank() > 2 || op.weights.count() == 0 ||
      op.weights.count(1) > kMostTerms) {
    return false;
  }
  constexpr int64_t kMostBorders = 8192;  // Those of a 17x17 kernel fit.
  const Filters filters(op.geometry, op.weights, op.zero_point);
  signature.out[PackInt8Weights::kCodes] = {{filters.bytes()}, DType::kU8};
  return filters.borders() <= kMostBorders;
}

/// On the host, since it runs only when the weights have changed, and never inside a CUDA graph.
Kernel MakePacking(const PackInt8Weights& op, const Target& /*target*/, const Signature& /*s*/) {
  return {[op](const Launch& launch) {
    const Filters filters(op.geometry, op.weights, op.zero_point);
    const int64_t length = op.weights.count(1);
    std::vector<float> weights(op.weights.count()), scales(op.weights[0]);
    std::vector<int8_t> packed(filters.bytes());
    Download(weights.data(), launch.in(0), weights.size() * sizeof(float));
#pragma omp parallel for
    for (int64_t filter = 0; filter < op.weights[0]; ++filter) {
      const std::span<const float> row(weights.data() + filter * length, length);
      const float scale = scales[filter] = op.rounding.ScaleOf(filter, row);
      std::vector<int8_t> codes(length);
      std::ranges::transform(row, codes.begin(), [&](float weight) {
        return static_cast<int8_t>(op.rounding.Encode(weight, scale));
      });
      PackFilter(filters, filter, codes, packed.data());
    }
    Upload(launch.out(PackInt8Weights::kCodes), packed.data(), packed.size());
    Upload(launch.out(PackInt8Weights::kScales), scales.data(), scales.size() * sizeof(float));
  }};
}

const bool kInt8PackingProvided =
    Provide<PackInt8Weights>(Backend::kCuda, ChoosePacking, MakePacking);

}  // namespace
}  // namespace caffe::core::cuda::int8
