// Convolutions and inner products as the BLAS's matrix products, for a build without oneDNN.
#include <algorithm>
#include <climits>

#include "caffe/backend/reference/loops.hpp"
#include "caffe/backend/reference/product/im2col.hpp"
#include "caffe/config.hpp"
#include "caffe/ops/elementwise.hpp"
#include "caffe/ops/product/convolution.hpp"

extern "C" {
#include CAFFE_BLAS_HEADER
}

namespace caffe::core {
namespace {

/// A dense row-major matrix, which may be read as its transpose.
struct Factor {
  const float* values;
  bool transposed = false;
};

/// c (m x n) = a (m x k) * b (k x n), added to what c holds if `add`.
void Multiply(int64_t m, int64_t n, int64_t k, Factor a, Factor b, float* c, bool add = false) {
  const auto order = [](Factor f) { return f.transposed ? CblasTrans : CblasNoTrans; };
  const auto size = [](int64_t count) { return static_cast<int>(count); };
  cblas_sgemm(CblasRowMajor, order(a), order(b), size(m), size(n), size(k), 1, a.values,
              size(a.transposed ? m : k), b.values, size(b.transposed ? k : n), add ? 1 : 0, c,
              size(n));
}

/// One group of one image: y (outputs x pixels) = weights (outputs x depth) * columns.
struct GroupProduct {
  GroupProduct(const ConvGeometry& geometry, const Shape& x, const Shape& y)
      : groups(geometry.groups),
        count(x.batch() * groups),
        outputs(y.channels() / groups),
        pixels(y.pixels()),
        x_size(x.count(1) / groups),
        needs_im2col(!geometry.is_product()) {
    im2col.planes = x.channels() / groups;
    for (int a = 0; a < geometry.rank(); ++a) {
      im2col.AddAxis(x[a + 2], geometry.kernel[a], geometry.stride[a], geometry.pad[a],
                     geometry.dilation[a]);
    }
    depth = im2col.planes * im2col.Count(&Im2col::Axis::kernel);
  }

  // Where the operands of product `i` start.
  int64_t x_at(int64_t i) const { return i * x_size; }
  int64_t y_at(int64_t i) const { return i * outputs * pixels; }
  int64_t weights_at(int64_t i) const { return i % groups * outputs * depth; }

  const float* Columns(const Launch& launch, const float* x) const {
    if (!needs_im2col) return x;
    auto* columns = static_cast<float*>(launch.workspace);
    reference::Im2colArray(im2col, x, columns, Device::kCpu);
    return columns;
  }

  Kernel With(std::function<void(const Launch&)> run) const {
    return {std::move(run), needs_im2col ? depth * pixels * sizeof(float) : 0, "sgemm", "BLAS"};
  }

  int64_t groups, count, outputs, pixels, x_size, depth = 0;
  bool needs_im2col;
  Im2col im2col;
};

/// Adds what is not null to y (channels x pixels), and rectifies it if asked.
void Finish(float* y, int64_t channels, int64_t pixels, const float* bias, const float* addend,
            bool relu) {
  for (int64_t c = 0; c < channels; ++c) {
    const float shift = bias != nullptr ? bias[c] : 0;
    for (int64_t i = c * pixels; i < (c + 1) * pixels; ++i) {
      const float sum = y[i] + shift + (addend != nullptr ? addend[i] : 0);
      y[i] = relu ? Rectify(sum) : sum;
    }
  }
}

const float* Advanced(const float* values, int64_t by) {
  return values != nullptr ? values + by : nullptr;
}

Kernel MakeConvolution(const Convolution& op, const Target&, const Signature& operands) {
  const GroupProduct p(op.geometry, operands.in[Convolution::kX].shape, operands.out[0].shape);
  return p.With([p, relu = op.relu](const Launch& launch) {
    for (int64_t i = 0; i < p.count; ++i) {
      float* y = launch.out<float>() + p.y_at(i);
      Multiply(p.outputs, p.pixels, p.depth,
               {launch.in<float>(Convolution::kWeights) + p.weights_at(i)},
               {p.Columns(launch, launch.in<float>(Convolution::kX) + p.x_at(i))}, y);
      Finish(y, p.outputs, p.pixels,
             Advanced(launch.in<float>(Convolution::kBias), i % p.groups * p.outputs),
             Advanced(launch.in<float>(Convolution::kAddend), p.y_at(i)), relu);
    }
  });
}

Kernel MakeDataGrad(const ConvolutionDataGrad& op, const Target&, const Signature& operands) {
  using Grad = ConvolutionDataGrad;
  const GroupProduct p(op.geometry, operands.out[0].shape, operands.in[Grad::kDy].shape);
  return p.With([p](const Launch& launch) {
    for (int64_t i = 0; i < p.count; ++i) {
      float* dx = launch.out<float>() + p.x_at(i);
      float* columns = p.needs_im2col ? static_cast<float*>(launch.workspace) : dx;
      Multiply(p.depth, p.pixels, p.outputs,
               {launch.in<float>(Grad::kWeights) + p.weights_at(i), true},
               {launch.in<float>(Grad::kDy) + p.y_at(i)}, columns);
      if (p.needs_im2col) reference::Col2imArray(p.im2col, columns, dx, Device::kCpu);
    }
  });
}

Kernel MakeWeightGrad(const ConvolutionWeightGrad& op, const Target&, const Signature& operands) {
  using Grad = ConvolutionWeightGrad;
  const GroupProduct p(op.geometry, operands.in[Grad::kX].shape, operands.in[Grad::kDy].shape);
  return p.With([p](const Launch& launch) {
    for (int64_t i = 0; i < p.count; ++i) {
      Multiply(p.outputs, p.depth, p.pixels, {launch.in<float>(Grad::kDy) + p.y_at(i)},
               {p.Columns(launch, launch.in<float>(Grad::kX) + p.x_at(i)), true},
               launch.out<float>() + p.weights_at(i), /*add=*/i >= p.groups);
    }
  });
}

Kernel MakeInnerProduct(const InnerProduct& op, const Target&, const Signature& operands) {
  const Shape x = operands.in[InnerProduct::kX].shape;
  const int64_t outputs = operands.out[0].shape.count(1);
  const auto run = [=](const Launch& launch) {
    auto* y = launch.out<float>();
    Multiply(x[0], outputs, x.count(1), {launch.in<float>(InnerProduct::kX)},
             {launch.in<float>(InnerProduct::kWeights), !op.transposed}, y);
    for (int64_t row = 0; row < x[0]; ++row) {
      Finish(y + row * outputs, outputs, 1, launch.in<float>(InnerProduct::kBias), nullptr,
             op.relu);
    }
  };
  return {run, 0, "sgemm", "BLAS"};
}

Kernel MakeInnerDataGrad(const InnerProductDataGrad& op, const Target&, const Signature& operands) {
  const Shape dy = operands.in[InnerProductDataGrad::kDy].shape;
  const int64_t inputs = operands.out[0].shape.count(1);
  const auto run = [=](const Launch& launch) {
    Multiply(dy[0], inputs, dy.count(1), {launch.in<float>(InnerProductDataGrad::kDy)},
             {launch.in<float>(InnerProductDataGrad::kWeights), op.transposed},
             launch.out<float>());
  };
  return {run, 0, "sgemm", "BLAS"};
}

Kernel MakeInnerWeightGrad(const InnerProductWeightGrad& op, const Target&,
                           const Signature& operands) {
  // The result is left's transpose times right.
  const int left = op.transposed ? InnerProductWeightGrad::kX : InnerProductWeightGrad::kDy;
  const int right = 1 - left;
  const auto run = [=](const Launch& launch) {
    const Shape& a = operands.in[left].shape;
    Multiply(a.count(1), operands.in[right].shape.count(1), a[0], {launch.in<float>(left), true},
             {launch.in<float>(right)}, launch.out<float>());
  };
  return {run, 0, "sgemm", "BLAS"};
}

/// Registers `make` as the CPU back end's kernel for nodes with at most `inputs` inputs and one
/// output. Nodes with empty operands, which the BLAS refuses, are left to the reference.
template <typename OpT>
bool ProvideBlas(size_t inputs, Kernel (*make)(const OpT&, const Target&, const Signature&)) {
  const auto choose = [inputs](const OpT&, const Target& target, Signature& signature) {
    reference::MakePlain(target, signature);
    const auto fits = [](const TensorDesc& desc) {
      return !desc.present() || (desc.shape.count() > 0 && desc.shape.count() <= INT_MAX);
    };
    return signature.in.size() <= inputs && signature.out.size() == 1 &&
           std::ranges::all_of(signature.in, fits) && fits(signature.out[0]);
  };
  return Provide<OpT>(Backend::kCpu, choose, make);
}

const bool kBlasProvided[] = {ProvideBlas(Convolution::kAddend + 1, MakeConvolution),
                              ProvideBlas(2, MakeDataGrad),
                              ProvideBlas(2, MakeWeightGrad),
                              ProvideBlas(InnerProduct::kBias + 1, MakeInnerProduct),
                              ProvideBlas(2, MakeInnerDataGrad),
                              ProvideBlas(2, MakeInnerWeightGrad)};

}  // namespace
}  // namespace caffe::core
