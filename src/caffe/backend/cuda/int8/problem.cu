#include "caffe/backend/cuda/int8/problem.cuh"

#include "caffe/backend/cuda/convolution/nested_launch.hpp"
#include "caffe/backend/fused_product.hpp"
#include "caffe/error.hpp"

namespace caffe::core::cuda::int8 {
namespace {

Shape WithTwoAxes(const Shape& shape) {
  const int64_t width = shape.rank() > 2 ? shape[shape.rank() - 1] : 1;
  return {shape.batch(), shape.channels(), shape.pixels() / width, width};
}

/// In a net of codes the math can be coarse, and a sigmoid is then fastest as a tanh.
RegionCode ActivationCode(Expr formula, bool coarse) {
  const Extent all{1, 1, 2};
  const auto over_all = [&](const Expr& leaf) {
    return leaf.primitive() == Primitive::kOperand ? std::optional(Expr({0, all})) : std::nullopt;
  };
  const auto as_tanh = [](const Expr& node) -> std::optional<Expr> {
    if (node.primitive() != Primitive::kSigmoid) return std::nullopt;
    return Tanh(node.arguments()[0] * 0.5) * 0.5 + 0.5;
  };
  formula = Substitute({formula}, over_all)[0];
  if (coarse) formula = Substitute({formula}, as_tanh)[0];
  const TensorDesc desc{{all.pixels}, coarse ? DType::kU8 : DType::kF32};
  return GeneratePrologue(Region::Of(all, {{formula, all}}).first, {{desc}, {desc}});
}

__global__ void GatherKernel(DependentLaunch dependency, const __grid_constant__ Gather g,
                             const uint8_t* from, uint4* to) {
  dependency.Wait();
  if (ThreadIndex() >= g.count) return;
  int n = static_cast<int>(ThreadIndex());
  int down = g.packs.DivMod(n) * 16;
  const int first_channel = g.groups.DivMod(n) * g.inputs.value();
  const int left = g.columns.DivMod(n) * g.steps.x + g.corner.x;
  const int top = g.rows.DivMod(n) * g.steps.y + g.corner.y;
  int channel = g.inputs.DivMod(down), across = g.patch_width.DivMod(down);
  from += n * g.pitches.x + first_channel * g.pitches.y;
  uint32_t words[4] = {};
#pragma unroll
  for (int i = 0; i < 16; ++i) {
    const unsigned x = left + across, y = top + down;
    const bool inside = down < g.patch_height && x < g.width && y < g.height;
    const uint32_t code =
        inside ? from[channel * g.pitches.y + (y * g.width + x) * g.pitches.z] : g.zero_point;
    words[i / 4] |= code << i % 4 * 8;
    if (++channel < g.inputs.value()) continue;
    channel = 0;
    if (++across == g.patch_width.value()) across = 0, ++down;
  }
  to[ThreadIndex()] = {words[0], words[1], words[2], words[3]};
}

}  // namespace

Problem::Problem(const Op& whole, const Signature& formats)
    : op((whole.Is<FusedPrologue>() ? whole.As<FusedPrologue>().product : whole)
             .As<Int8Convolution>()),
      signature(formats),
      filters(op.geometry, op.weights, op.input.zero_point),
      x(WithTwoAxes(signature.in[0].shape)),
      y(WithTwoAxes(signature.out[0].shape)) {
  if (whole.Is<FusedPrologue>()) {
    const auto& fused = whole.As<FusedPrologue>();
    prologue = {fused, RegionSignature(fused, formats)};
    signature = ProductSignature(fused, formats);
  }
  if (op.activation)
    activation = ActivationCode(*op.activation, signature.out[0].dtype != DType::kF32);
  if (filters.depthwise) return;
  const ConvGeometry& g = filters.geometry;
  const auto narrow = [](int64_t value) { return static_cast<int>(value); };
  const auto axis = [&](int i) -> hopper::WindowAxis {
    return {narrow(x[2 + i]),
            narrow(y[2 + i]),
            narrow(g.kernel[i]),
            narrow(g.stride[i]),
            narrow(g.dilation[i]),
            narrow(-g.pad[i]),
            narrow(g.pad[i] - g.extent(i) + 1)};
  };
  shape.down = axis(0);
  shape.across = axis(1);
  shape.depth = narrow(filters.depth);
  shape.pixel_pitch = narrow(g.groups * filters.depth);
  Shape image{x[0], shape.pixel_pitch, x[2], x[3]};
  if (filters.folds()) {
    const auto [down, across] = filters.kernel;
    image[2] = y[2] + down - 1;
    image[3] = y[3] + across - 1;
    // A row of the window counts as one wide pixel, and those overlap.
    shape.down = {narrow(image[2]), narrow(y[2]), narrow(down), 1, 1, 0, narrow(1 - down)};
    shape.across = {narrow(y[3]), narrow(y[3]), 1, 1, 1, 0, 0};
    shape.depth *= narrow(across);
  }
  if (filters.folds() || filters.inputs != filters.depth) gathered = image;
  if (image.count() > kMostGpuElements)
    throw Error("its padded codes, ", image, ", are too many for a GPU; use a smaller batch");
  shape.row_pitch = narrow(image[3] * shape.pixel_pitch);
  shape.columns = Divisor(y[3]);
  shape.rows = Divisor(y[2]);
  shape.taps_across = Divisor(shape.across.taps);
  shape.groups = Divisor(g.groups);
  shape.places = narrow(y[0] * y.pixels());
  shape.results = narrow(y[1]);
  shape.group_results = narrow(filters.outputs);
  shape.filters = narrow(filters.rows);
  shape.cuts_down = {Divisor(shape.down.dilation), narrow(filters.cuts(0))};
  shape.cuts_across = {Divisor(shape.across.dilation), narrow(filters.cuts(1))};
  const bool padded = shape.across.lower < 0 || shape.down.lower < 0;
  shape.flat = filters.taps() * shape.across.stride * shape.down.stride == 1 && !padded;
}

KernelSource Problem::Source(const std::string& header, const std::string& kernel) const {
  const Requantization steps(op);
  const bool to_codes = op.output && !op.activation;
  const bool clamps = to_codes ? steps.low > 0 || steps.high < core::Grid::kLastCode
                               : std::isfinite(steps.low) || std::isfinite(steps.high);
  return {
      header,
      Text(activation.text, "using Finish = int8::Requantizer<", TypeName(signature.out[0].dtype),
           ", ", pack(), ", ", filters.span(), ", ", steps.rounds, ", int8::Addend::",
           !op.addend     ? "kNone"
           : op.adds_last ? "kLast"
                          : "kFirst",
           ", ", clamps, ", ", op.input.zero_point != 0, ", ", filters.borders() > 1,
           ", Prologue>;\n"),
      kernel};
}

ProductShape Problem::Tiled(int rows, int columns, int run) const {
  ProductShape tiled = shape;
  tiled.runs = Divisor(CeilDiv(shape.depth, run));
  tiled.units = shape.across.taps * shape.down.taps * tiled.runs.value();
  tiled.group_tiles = Divisor(CeilDiv(shape.group_results, columns));
  tiled.teams = tiled.row_tiles = static_cast<int>(CeilDiv(shape.places, rows));
  return tiled;
}

Operands Problem::Bind(const Launch& launch) const {
  const auto* packed = launch.in<int8_t>(Int8Convolution::kCodes);
  Operands operands{{},
                    Requantization(op),
                    launch.in<uint8_t>(Int8Convolution::kX),
                    op.addend ? launch.in<uint8_t>(Int8Convolution::kAddend) : nullptr,
                    packed,
                    reinterpret_cast<const int*>(packed + filters.code_bytes()),
                    launch.in<float>(Int8Convolution::kScales),
                    launch.in<float>(Int8Convolution::kBias),
                    launch.out(),
                    op.input.zero_point};
  std::ranges::copy(activation.constants, operands.activation.constants);
  return operands;
}

Gather Problem::DescribeGather() const {
  const Filters& f = filters;
  const Shape& copy = gathered.value();
  const auto narrow = [](int64_t value) { return static_cast<int>(value); };
  const auto pair = [&](const std::vector<int64_t>& values, int sign) {
    return int2{sign * narrow(values[1]), sign * narrow(values[0])};
  };
  const bool planar = signature.in[0].plain();
  return {Divisor(f.depth / 16),
          Divisor(f.geometry.groups),
          Divisor(copy[3]),
          Divisor(copy[2]),
          Divisor(f.inputs),
          Divisor(f.patch[1]),
          narrow(f.patch[0]),
          narrow(x[3]),
          narrow(x[2]),
          f.folds() ? pair(f.geometry.stride, 1) : int2{1, 1},
          f.folds() ? pair(f.geometry.pad, -1) : int2{},
          {narrow(x.count(1)), planar ? narrow(x.pixels()) : 1, planar ? 1 : narrow(x[1])},
          static_cast<unsigned>(copy.count() / 16),
          static_cast<uint32_t>(op.input.zero_point)};
}

Kernel WithGatheredImage(const Problem& p, const Kernel& inner) {
  if (!p.gathered) return inner;
  const Gather gather = p.DescribeGather();
  return WrapKernel(inner, {static_cast<size_t>(p.gathered->count())}, [=](NestedLaunch& nested) {
    LaunchEach(GatherKernel, gather.count, nested.launch.stream, gather,
               nested.launch.in<uint8_t>(0),
               static_cast<uint4*>(nested.inputs[0] = nested.scratch[0]));
    nested.run_inner();
  });
}

}  // namespace caffe::core::cuda::int8
