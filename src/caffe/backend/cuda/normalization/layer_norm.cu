#include "caffe/backend/cuda/normalization/layer_norm.hpp"

#include "caffe/backend/cuda/formats.hpp"
#include "caffe/backend/cuda/normalization/layer_norm.cuh"
#include "caffe/backend/cuda/partials.hpp"
#include "caffe/error.hpp"
#include "caffe/ops/normalization/layer_norm.hpp"

namespace caffe::core::cuda {
namespace {

/// How a pixel is shared among threads. See PixelPart.
struct PixelTiling {
  explicit PixelTiling(const Shape& x)
      : pixels(static_cast<int>(x.batch() * x.pixels())),
        channels(static_cast<int>(x.channels())),
        width(channels % kWide == 0 ? kWide : 1) {
    while (lanes < kNormThreads && packs() > (width > 1 ? 3 : 8)) lanes *= 2;
  }

  int packs() const { return static_cast<int>(CeilDiv(channels, width * lanes)); }
  int blocks() const { return static_cast<int>(CeilDiv(pixels, kNormThreads / lanes)); }
  bool fits() const { return packs() * width <= 48; }

  int pixels, channels, width, lanes = 1;
};

bool ChooseLayerNorm(const LayerNorm& /*op*/, const Target& /*target*/, Signature& s) {
  const DType dtype = s.in[LayerNorm::kX].dtype;
  ArrangeImages(s.in, dtype, {LayerNorm::kX});
  ArrangeImages(s.out, dtype, {0});
  return !AnyEmpty(s) && PixelTiling(s.out[0].shape).fits();
}

bool ChooseLayerNormGrad(const Grad<LayerNorm>& /*op*/, const Target& /*target*/, Signature& s) {
  const DType dtype = s.in[LayerNorm::kX].dtype;
  ArrangeImages(s.in, dtype, {LayerNorm::kX, LayerNorm::kDy, LayerNorm::kGradAddend});
  ArrangeImages(s.out, dtype, {LayerNorm::kX});
  return !AnyEmpty(s) && PixelTiling(s.in[LayerNorm::kX].shape).fits();
}

LayerNormArguments ArgumentsOf(const LayerNorm& op, const PixelTiling& tiling,
                               const Launch& launch) {
  return {.x = launch.in(LayerNorm::kX),
          .gamma = launch.in<float>(LayerNorm::kGamma),
          .result = launch.out(),
          .pixels = tiling.pixels,
          .channels = tiling.channels,
          .epsilon = static_cast<float>(op.epsilon),
          .centred = op.centred};
}

Kernel MakeLayerNorm(const LayerNorm& op, const Target& /*target*/, const Signature& s) {
  const PixelTiling tiling(s.out[0].shape);
  return {[=, kernel = JitKernel(LayerNormSource(s.out[0], false))](const Launch& launch) {
    LayerNormArguments arguments = ArgumentsOf(op, tiling, launch);
    arguments.beta = launch.in<float>(LayerNorm::kBeta);
    LaunchCompiled(kernel.get(), {dim3(tiling.blocks()), kNormThreads}, launch.stream, arguments);
  }};
}

Kernel MakeLayerNormGrad(const Grad<LayerNorm>& grad, const Target& /*target*/,
                         const Signature& s) {
  const TensorDesc& x = s.in[LayerNorm::kX];
  const PixelTiling tiling(x.shape);
  const int blocks =
      std::min(tiling.blocks(), (IsHalf(x.dtype) ? 3 : 2) * CurrentGpuInfo().multiprocessors);
  const auto run = [=, kernel = JitKernel(LayerNormSource(x, true))](const Launch& launch) {
    LayerNormArguments arguments = ArgumentsOf(grad.forward, tiling, launch);
    arguments.dy = launch.in(LayerNorm::kDy);
    arguments.addend = launch.in(LayerNorm::kGradAddend);
    arguments.partials = static_cast<float*>(launch.workspace);
    LaunchCompiled(kernel.get(), {dim3(blocks), kNormThreads}, launch.stream, arguments);
    SumPartials({arguments.partials, blocks, 3 * tiling.channels},
                {launch.out(LayerNorm::kGamma), launch.out(LayerNorm::kBeta),
                 launch.out(LayerNorm::kGradSums)},
                tiling.channels, DType::kF32, launch.stream);
  };
  return {run, sizeof(float) * blocks * 3 * tiling.channels};
}

const bool kLayerNormProvided =
    Provide<LayerNorm>(Backend::kCuda, ChooseLayerNorm, MakeLayerNorm) &&
    Provide<Grad<LayerNorm>>(Backend::kCuda, ChooseLayerNormGrad, MakeLayerNormGrad);

}  // namespace

KernelSource LayerNormSource(const TensorDesc& x, bool backward) {
  const PixelTiling tiling(x.shape);
  return {"caffe/backend/cuda/normalization/layer_norm.cuh", "",
          Text(backward ? "LayerNormGradKernel<" : "LayerNormKernel<", TypeName(x.dtype), ", ",
               tiling.width, ", ", tiling.lanes, ", ", tiling.packs(), '>')};
}

}  // namespace caffe::core::cuda
