// Convolution in its three directions, by oneDNN.
//
// The layouts follow from the shapes alone, not from what the inputs have: a convolution in its
// best layout gains more than a Convert costs, and neighbours of like shapes agree anyway.
#include <limits>
#include <optional>
#include <string_view>
#include <vector>

#include "caffe/backend/cpu/convolution/conv_problem.hpp"
#include "caffe/backend/cpu/loops/parallel.hpp"
#include "caffe/backend/cpu/onednn/formats.hpp"
#include "caffe/backend/cpu/onednn/primitive.hpp"
#include "caffe/ops/elementwise.hpp"

namespace caffe::core::cpu {
namespace {

// oneDNN's names for a direction's operands, in the op's order: its inputs, then its output.
std::vector<int> RolesOf(Direction direction) {
  if (direction == Direction::kData)
    return {DNNL_ARG_DIFF_DST, DNNL_ARG_WEIGHTS, DNNL_ARG_DIFF_SRC};
  if (direction == Direction::kWeights)
    return {DNNL_ARG_SRC, DNNL_ARG_DIFF_DST, DNNL_ARG_DIFF_WEIGHTS};
  return {DNNL_ARG_SRC, DNNL_ARG_WEIGHTS, DNNL_ARG_DST, DNNL_ARG_BIAS};
}

struct ImageFormats {
  Format x, y;
};

// One implementation, with the formats that it needs.
struct ConvImplementation {
  dnnl::primitive_desc desc;
  ImageFormats formats;
  MemoryDesc weights;
};

// Whether some window may lie wholly in the padding, or straddle the image without touching it.
bool HasEmptyWindows(const ConvProblem& problem) {
  const ConvGeometry& geometry = problem.geometry;
  for (int axis = 0; axis < geometry.rank(); ++axis) {
    const bool straddles =
        geometry.kernel[axis] > 1 && geometry.dilation[axis] > problem.x.shape[axis + 2];
    if (straddles || geometry.pad[axis] >= geometry.extent(axis)) return true;
  }
  return false;
}

std::optional<ConvImplementation> ImplementationOf(const dnnl::primitive_desc& desc,
                                                   Direction direction) {
  // oneDNN's reference loops are slower than ours.
  if (!desc || std::string_view(desc.impl_info_str()).starts_with("ref")) return std::nullopt;
  const auto operand = [&](int role) { return desc.query_md(dnnl::query::exec_arg_md, role); };
  const int x = direction == Direction::kData ? DNNL_ARG_DIFF_SRC : DNNL_ARG_SRC;
  const int weights = direction == Direction::kWeights ? DNNL_ARG_DIFF_WEIGHTS : DNNL_ARG_WEIGHTS;
  const int y = direction == Direction::kForward ? DNNL_ARG_DST : DNNL_ARG_DIFF_DST;
  const std::optional<Format> x_format = FormatOf(operand(x));
  const std::optional<Format> y_format = FormatOf(operand(y));
  if (!x_format || !y_format) return std::nullopt;
  return ConvImplementation{desc, {*x_format, *y_format}, operand(weights)};
}

// The data type that a primitive for `direction` uses for the tensor that `maker` computes. A
// primitive's result is fp32, and its inputs have the type of the factors.
DType TypeIn(const ConvProblem& problem, Direction direction, Direction maker) {
  return direction == maker ? DType::kF32 : problem.factors;
}

// Asks oneDNN for its best implementation of one direction with images in these formats. It
// chooses the weights' layout, unless that is given. The result is empty if there is none.
dnnl::primitive_desc QueryPrimitive(const ConvProblem& problem, Direction direction,
                                    ImageFormats formats,
                                    const MemoryDesc* given_weights = nullptr) {
  constexpr auto kDirect = dnnl::algorithm::convolution_direct;
  const ConvGeometry& geometry = problem.geometry;
  const auto x_in = [&](Direction each) {
    return ImageDesc(problem.x.shape.dims(), formats.x, TypeIn(problem, each, Direction::kData));
  };
  const auto y_in = [&](Direction each) {
    return ImageDesc(problem.y.shape.dims(), formats.y, TypeIn(problem, each, Direction::kForward));
  };
  Dims weight_dims = problem.weights.shape.dims();
  if (geometry.groups > 1) {
    weight_dims[0] /= geometry.groups;
    weight_dims.insert(weight_dims.begin(), geometry.groups);
  }
  const auto weights_in = [&](Direction each) {
    if (given_weights != nullptr && each == direction) return *given_weights;
    return MemoryDesc(weight_dims, LibraryType(TypeIn(problem, each, Direction::kWeights)),
                      dnnl::memory::format_tag::any);
  };
  const MemoryDesc bias =
      problem.bias ? DenseDesc({problem.y.shape[1]}, DType::kF32) : MemoryDesc();
  Dims gaps = geometry.dilation;
  for (auto& gap : gaps) --gap;

  // The brgemm kernels of oneDNN 3.6 can crash on empty windows.
  const PrimitiveOptions options{BaseAttributes(), HasEmptyWindows(problem) ? "brg" : ""};
  // Even for inference: otherwise oneDNN may pick layouts that its backward kernels are slow in.
  auto forward = ForwardDesc<dnnl::convolution_forward>(
      Engine(), options, dnnl::prop_kind::forward_training, kDirect, x_in(Direction::kForward),
      weights_in(Direction::kForward), bias, y_in(Direction::kForward), geometry.stride, gaps,
      geometry.pad, geometry.pad);
  if (direction == Direction::kForward || !forward) return forward;
  const MemoryDesc x = x_in(direction);
  const MemoryDesc weights = weights_in(direction);
  const MemoryDesc y = y_in(direction);
  if (direction == Direction::kData) {
    return BackwardDesc<dnnl::convolution_backward_data>(Engine(), options, forward, kDirect, x,
                                                         weights, y, geometry.stride, gaps,
                                                         geometry.pad, geometry.pad);
  }
  return BackwardDesc<dnnl::convolution_backward_weights>(Engine(), options, forward, kDirect, x,
                                                          weights, y, geometry.stride, gaps,
                                                          geometry.pad, geometry.pad);
}

bool UsesIm2col(std::string_view kernel) {
  return kernel.find("gemm") != std::string_view::npos && !kernel.starts_with("brg");
}

// Ranks an implementation; 0 is best. Those that use im2col are slow, and so are channel blocks
// that are mostly padding, because the kernels compute the padding too.
int Penalty(const ConvProblem& problem, const ConvImplementation& impl) {
  const auto mostly_padding = [](const Shape& shape, Format format) {
    return InFormat(shape, format).stored_count() >= 2 * shape.count();
  };
  if (UsesIm2col(impl.desc.impl_info_str())) return 2;
  return mostly_padding(problem.x.shape, impl.formats.x) ||
                 mostly_padding(problem.y.shape, impl.formats.y)
             ? 1
             : 0;
}

std::optional<ConvImplementation> BestImplementation(const ConvProblem& problem,
                                                     Direction direction) {
  constexpr ImageFormats kOneDnnsPick = {Format::kAny, Format::kAny};
  constexpr ImageFormats kChannelsLast = {Format::kChannelsLast, Format::kChannelsLast};
  std::vector<ImageFormats> candidates;
  const int64_t inputs = problem.x.shape[1], outputs = problem.y.shape[1];
  if (direction != Direction::kForward) {
    // In the forward pass's formats nothing needs converting. Our own kernels pad their blocks.
    const int lanes = VectorLanes();
    if (lanes > 0 && problem.factors == DType::kF32 && problem.geometry.rank() == 2 &&
        (inputs % lanes != 0 || outputs % lanes != 0)) {
      const Format blocks = lanes == 16 ? Format::kBlock16 : Format::kBlock8;
      candidates.push_back({blocks, blocks});
    }
    if (const auto forward = BestImplementation(problem, Direction::kForward)) {
      candidates.push_back(forward->formats);
    }
  }
  // Channels that fill no whole blocks run faster without padding. For the three or fewer of an
  // input image, oneDNN has kernels that read it plain.
  if ((inputs > 3 && inputs % 8 != 0) || outputs % 8 != 0) {
    candidates.insert(candidates.end(), {kChannelsLast, kOneDnnsPick});
  } else {
    candidates.insert(candidates.end(), {kOneDnnsPick, kChannelsLast});
  }

  std::optional<ConvImplementation> best;
  for (const ImageFormats formats : candidates) {
    auto impl = ImplementationOf(QueryPrimitive(problem, direction, formats), direction);
    if (!impl || (best && Penalty(problem, *best) <= Penalty(problem, *impl))) continue;
    best = std::move(impl);
    if (Penalty(problem, *best) == 0) break;
  }
  return best;
}

// Finds the best implementation, and writes its formats into the problem.
std::optional<ConvImplementation> ChooseImplementation(ConvProblem& problem) {
  std::optional<ConvImplementation> impl = BestImplementation(problem, problem.direction);
  if (!impl) return std::nullopt;
  problem.x = InFormat(problem.x.shape, impl->formats.x,
                       TypeIn(problem, problem.direction, Direction::kData));
  problem.y = InFormat(problem.y.shape, impl->formats.y,
                       TypeIn(problem, problem.direction, Direction::kForward));
  problem.weights = PackedFormat(problem.weights.shape, impl->weights);
  return impl;
}

bool ChooseFromLibrary(ConvProblem& problem) {
  if (problem.geometry.rank() < 1 || problem.geometry.rank() > 3) return false;
  const TeamSize team(problem.threads());
  return Checked([&] { return ChooseImplementation(problem).has_value(); });
}

// Applies the addend and the ReLU in a separate pass, because oneDNN's post-ops do not serve. Its
// sum needs the addend to be in y already, and few of its kernels take another tensor. Its ReLU
// turns NaN into 0, which would hide divergence, and its leaky ReLU turns -inf into NaN.
void AddAndRectify(const float* addend, bool relu, int64_t count, float* y) {
  ParallelFor(count, count, [=](int64_t begin, int64_t end) {
#pragma omp simd
    for (int64_t i = begin; i < end; ++i) {
      const float sum = addend != nullptr ? y[i] + addend[i] : y[i];
      y[i] = relu ? Rectify(sum) : sum;
    }
  });
}

Kernel MakeFromLibrary(const ConvProblem& chosen) {
  const TeamSize team(chosen.threads());
  const Primitive primitive = Checked([&] {
    ConvProblem problem = chosen;
    const std::optional<ConvImplementation> impl = ChooseImplementation(problem);
    if (!impl || problem.x != chosen.x || problem.weights != chosen.weights ||
        problem.y != chosen.y) {
      throw Error("oneDNN has no convolution from ", chosen.x, " to ", chosen.y);
    }
    return Primitive(impl->desc, RolesOf(problem.direction), [problem, planned = *impl] {
      return QueryPrimitive(problem, problem.direction, planned.formats, &planned.weights);
    });
  });
  const auto run = [primitive, chosen](const Launch& launch) {
    const TeamSize running_team(primitive.threads());
    const FlushDenormals flush;
    if (chosen.bias) {
      primitive.Run({launch.in(0), launch.in(1), launch.out(), launch.in(2)}, launch.workspace);
    } else {
      primitive.Run({launch.in(0), launch.in(1), launch.out()}, launch.workspace);
    }
    if (chosen.addend || chosen.relu) {
      AddAndRectify(launch.in<float>(Convolution::kAddend), chosen.relu, chosen.y.stored_count(),
                    launch.out<float>());
    }
  };
  const bool general = UsesIm2col(primitive.name()) || primitive.name().starts_with("ref");
  return {
      run, primitive.scratchpad_bytes(), primitive.name(), "oneDNN",
      general ? "oneDNN has no direct kernel for this convolution, and takes a general one" : ""};
}

bool ChooseInBf16(ConvProblem& problem) {
  const Shape& weights = problem.weights.shape;
  return problem.factors == DType::kBF16 && weights[1] >= 16 && ChooseFromLibrary(problem);
}

bool ChooseInFp32(ConvProblem& problem) {
  problem.factors = DType::kF32;
  return ChooseFromLibrary(problem);
}

Kernel MakeInFp32(const ConvProblem& chosen) {
  ConvProblem problem = chosen;
  problem.factors = DType::kF32;
  return MakeFromLibrary(problem);
}

}  // namespace

const ConvAlgorithm kBf16Convolution = {ChooseInBf16, MakeFromLibrary};
const ConvAlgorithm kLibraryConvolution = {ChooseInFp32, MakeInFp32};

}  // namespace caffe::core::cpu
