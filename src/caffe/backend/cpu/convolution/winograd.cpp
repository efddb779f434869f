// Convolution by Winograd's algorithm, in its three directions. See winograd_plan.hpp.
#include <memory>

#include "caffe/backend/cpu/convolution/panel_product.hpp"
#include "caffe/backend/cpu/convolution/winograd_plan.hpp"
#include "caffe/backend/cpu/convolution/winograd_transforms.hpp"
#include "caffe/backend/cpu/loops/parallel.hpp"
#include "caffe/backend/cpu/loops/prefetch.hpp"
#include "caffe/backend/cpu/onednn/formats.hpp"

namespace caffe::core::cpu {
namespace {

// A tile's square of one image, which may reach beyond it.
struct Square {
  int64_t offset;   // Of its first pixel.
  uint64_t inside;  // Bit 8 * row + column.
  int64_t row_stride, pixel_stride;

  bool Has(int row, int column) const { return (inside >> (8 * row + column) & 1) != 0; }
  int64_t At(int row, int column) const {
    return offset + row * row_stride + column * pixel_stride;
  }
};

// The matrices of a panel, one for each point, and where their rows lie in the source's.
struct PanelSpectra {
  float* data;
  int64_t stride;
  int size;
  const int32_t* offsets;
};

template <int kLanes, int kKernel>
class WinogradTask {
 public:
  WinogradTask(const WinogradPlan& plan, const Launch& launch, int task, float* scratch)
      : plan_(plan),
        launch_(launch),
        task_(task),
        scratch_(scratch),
        vectors_(plan.VectorsOf(task)) {}

  void Forward(const PieceVisitor& visit) {
    float* bias = scratch_ + plan_.bias_offset;
    CopyBias(launch_.in<float>(Convolution::kBias), plan_.y.channels, vectors_, kLanes, bias);
    ForEachChunk([&] {
      ExpandSource<ImageSide>(launch_.in<float>(Convolution::kX));
      ForEachPanel([&] {
        MultiplyByWeights();
        WriteResult(bias);
        if (visit) ReportChunk(visit);
      });
    });
  }

  void DataGradient(const PieceVisitor& visit) {
    ZeroDataGradient();
    ForEachChunk([&] {
      ExpandSource<Result>(launch_.in<float>(ConvolutionDataGrad::kDy));
      ForEachPanel([&] {
        MultiplyByWeights();
        AddToDataGradient();
      });
    });
    const Range tiles = plan_.TilesOf(task_);
    for (int n = tiles.begin / plan_.image_tiles; visit && n < tiles.end / plan_.image_tiles; ++n) {
      for (int v = vectors_.begin; v < vectors_.end; ++v)
        visit(task_, n, v, {0, plan_.x.height * plan_.x.width});
    }
  }

  void WeightGradient(float* sums) {
    const int64_t floats = WeightOffset(1, 0);
    std::fill(sums + vectors_.begin * floats, sums + vectors_.end * floats, 0.0F);
    ForEachChunk([&] {
      ExpandSource<ImageSide>(launch_.in<float>(ConvolutionWeightGrad::kX));
      ForEachPanel([&] {
        ForEachTargetVector<Result>([&](const Square& square, int, float* spectrum) {
          ExpandSquare<Result>(launch_.in<float>(ConvolutionWeightGrad::kDy), square, spectrum,
                               plan_.target.stride);
        });
        ForEachSlab([&](Range channels, const float* source) {
          MultiplyAtEachPoint(channels, source);
          AddToWeightGradient(channels, sums);
        });
      });
    });
  }

 private:
  using Vector = Floats<kLanes>;
  using Result = ResultSide<kKernel>;
  using Weights = WeightSide<kKernel>;
  static constexpr int kTaps = kKernel * kKernel;
  static constexpr int kTapStride = kLanes * kLanes;

  template <typename Visit>
  void ForEachChunk(const Visit& visit) {
    const Range tiles = plan_.TilesOf(task_);
    for (int first = tiles.begin; first < tiles.end; first += plan_.chunk_tiles) {
      tiles_ = {first, std::min(first + plan_.chunk_tiles, tiles.end)};
      LocateSquares<ImageSide>(plan_.top_pad, plan_.left_pad);
      LocateSquares<Result>(0, 0);
      visit();
    }
  }

  template <typename Visit>
  void ForEachPanel(const Visit& visit) {
    for (int v = vectors_.begin; v < vectors_.end; v = panel_.end) {
      panel_ = {v, v + PanelWidth(vectors_.end - v)};
      visit();
    }
  }

  // Calls `visit(channels, their spectra)`.
  template <typename Visit>
  void ForEachSlab(const Visit& visit) const {
    float* spectra = scratch_ + plan_.source.offset;
    for (int c = 0; c < plan_.source_channels; c += plan_.slab) {
      visit(Range{c, std::min(c + plan_.slab, plan_.source_channels)}, spectra);
      spectra += kSpectrum * plan_.source.stride;
    }
  }

  template <typename Side>
  const Planes& PlanesOf() const {
    return std::is_same_v<Side, ImageSide> ? plan_.x : plan_.y;
  }
  template <typename Side>
  std::vector<Square>& SquaresOf() {
    return std::is_same_v<Side, ImageSide> ? x_squares_ : y_squares_;
  }

  template <typename Side>
  void LocateSquares(int top_pad, int left_pad) {
    const Planes& planes = PlanesOf<Side>();
    std::vector<Square>& squares = SquaresOf<Side>();
    squares.resize(tiles_.size());
    for (int tile = tiles_.begin; tile < tiles_.end; ++tile) {
      const int within = tile % plan_.image_tiles;
      const int top = within / plan_.tiles_across * plan_.tile - top_pad;
      const int left = within % plan_.tiles_across * plan_.tile - left_pad;
      uint64_t rows = 0;
      uint64_t columns = 0;
      for (int i = 0; i < Side::kMatrix.kColumns; ++i) {
        rows |= uint64_t{top + i >= 0 && top + i < planes.height} << 8 * i;
        columns |= uint64_t{left + i >= 0 && left + i < planes.width} << i;
      }
      squares[tile - tiles_.begin] = {tile / plan_.image_tiles * planes.image_stride +
                                          top * planes.row_stride + left * planes.pixel_stride,
                                      rows * columns, planes.row_stride, planes.pixel_stride};
    }
  }

  template <typename Side>
  static void ExpandSquare(const float* image, const Square square, float* spectrum,
                           int64_t stride) {
    const auto load = [&](Vector& value, int row, int column) {
      value = Vector{};
      if (square.Has(row, column)) [[likely]]
        LoadLanes(value, image + square.At(row, column));
    };
    Expand<Side, kLanes>(load, spectrum, stride);
  }

  template <typename Side>
  void ExpandSource(const float* image) {
    const int64_t vector_stride = PlanesOf<Side>().vector_stride(kLanes);
    ForEachSlab([&](Range channels, float* spectra) {
      for (int c = channels.begin; c < channels.end; c += kLanes) {
        float* spectrum = spectra + plan_.channel_offsets[c - channels.begin];
        for (const Square& square : SquaresOf<Side>()) {
          ExpandSquare<Side>(image + c / kLanes * vector_stride, square, spectrum,
                             plan_.source.stride);
          spectrum += kLanes;
        }
      }
    });
  }

  // Calls `visit(square, vector, its spectrum)` for each tile and vector of the panel.
  template <typename Side, typename Visit>
  void ForEachTargetVector(const Visit& visit) {
    const int64_t vector_stride = PlanesOf<Side>().vector_stride(kLanes);
    float* spectrum = scratch_ + plan_.target.offset;
    for (int v = panel_.begin; v < panel_.end; ++v) {
      for (Square square : SquaresOf<Side>()) {
        square.offset += v * vector_stride;
        visit(square, v, spectrum);
        spectrum += kLanes;
      }
    }
  }

  // The offset of the first tap for a vector of the target and a channel of the source. The weights
  // are blocks of outputs x blocks of inputs x taps x the source's lanes x the target's.
  int64_t WeightOffset(int vector, int channel) const {
    const int64_t input_blocks = CeilDiv(plan_.x.channels, kLanes);
    const int64_t block = plan_.direction == Direction::kData
                              ? channel / kLanes * input_blocks + vector
                              : vector * input_blocks + channel / kLanes;
    return block * kTaps * kTapStride + channel % kLanes * kLanes;
  }

  // Calls `visit(offset in the weights, spectrum)` for each channel and vector of the panel.
  template <typename Visit>
  void ForEachWeightVector(Range channels, const Visit& visit) const {
    float* spectrum = scratch_ + plan_.weights.offset;
    for (int v = panel_.begin; v < panel_.end; ++v) {
      for (int c = channels.begin; c < channels.end; ++c, spectrum += kLanes) {
        visit(WeightOffset(v, c), spectrum);
      }
    }
  }

  void MultiplyByWeights() const {
    const auto* weights = launch_.in<float>(1);
    const int64_t next_block = WeightOffset(0, 2 * kLanes);
    const int64_t stride = plan_.weights.stride;
    ForEachSlab([&](Range channels, const float* source) {
      ForEachWeightVector(channels, [&](int64_t at, float* spectrum) {
        const auto load = [&](Vector& value, int row, int column) {
          const float* tap = weights + at + (row * kKernel + column) * kTapStride;
          LoadLanes(value, tap);
          PrefetchToRead(tap + next_block);
        };
        Expand<Weights, kLanes>(load, spectrum, stride);
      });
      MultiplyAtEachPoint(channels, source);
    });
  }

  // Makes the weights' spectra from the target's for their gradient, and otherwise the reverse.
  void MultiplyAtEachPoint(Range channels, const float* source) const {
    PanelSpectra given = {scratch_ + plan_.weights.offset, plan_.weights.stride, channels.size(),
                          plan_.channel_offsets.data()};
    PanelSpectra made = {scratch_ + plan_.target.offset, plan_.target.stride, tiles_.size(),
                         plan_.tile_offsets.data()};
    const bool gradient = plan_.direction == Direction::kWeights;
    if (gradient) std::swap(given, made);
    for (int point = 0; point < kSpectrum; ++point, source += plan_.source.stride) {
      float* c = made.data + point * made.stride;
      Multiply(PanelProduct{.rows = made.size,
                            .depth = given.size,
                            .vectors = panel_.size(),
                            .a = source,
                            .row_offsets = gradient ? made.offsets : nullptr,
                            .depth_offsets = given.offsets,
                            .b = given.data + point * given.stride,
                            .b_vector_stride = int64_t{given.size} * kLanes,
                            .c = c,
                            .c_row_stride = kLanes,
                            .c_vector_stride = int64_t{made.size} * kLanes,
                            .addend = gradient || channels.begin == 0 ? nullptr : c,
                            .upcoming = source + plan_.source.stride,
                            .upcoming_bytes = sizeof(float) * plan_.source.stride});
    }
  }

  static void AddLanes(const Vector& value, float* to) {
    Vector sum;
    LoadLanes(sum, to);
    StoreLanes(sum + value, to);
  }

  void WriteResult(const float* biases) {
    const auto* addend = launch_.in<float>(Convolution::kAddend);
    auto* y = launch_.out<float>();
    const bool relu = plan_.relu;
    const int64_t stride = plan_.target.stride;
    ForEachTargetVector<Result>([&](const Square square, int vector, const float* spectrum) {
      Vector bias;
      LoadLanes(bias, biases + vector * kLanes);
      Contract<Result, kLanes>(spectrum, stride, [&](const Vector& sum, int row, int column) {
        if (!square.Has(row, column)) [[unlikely]]
          return;
        Vector value = {};
        if (addend != nullptr) LoadLanes(value, addend + square.At(row, column));
        value += sum + bias;
        if (relu) RectifyLanes(value);
        StoreLanes(value, y + square.At(row, column));
      });
    });
  }

  // Whole rows of tiles are one run of pixels. A part of one has a run in each row of pixels.
  void ReportChunk(const PieceVisitor& visit) const {
    const int side = plan_.tile, across = plan_.tiles_across, width = plan_.y.width;
    for (int tile = tiles_.begin, count = 0; tile < tiles_.end; tile += count) {
      const int image = tile / plan_.image_tiles, within = tile % plan_.image_tiles;
      const int column = within % across, top = within / across * side;
      const int rest = std::min(tiles_.end - tile, plan_.image_tiles - within);
      const bool whole = column == 0 && rest >= across;
      count = whole ? rest / across * across : std::min(rest, across - column);
      const int bottom = std::min(top + (whole ? count / across : 1) * side, plan_.y.height);
      const Range columns = {column * side, std::min((column + count) * side, width)};
      for (int v = panel_.begin; v < panel_.end; ++v) {
        if (whole) visit(task_, image, v, {top * width, bottom * width});
        for (int row = top; !whole && row < bottom; ++row)
          visit(task_, image, v, {row * width + columns.begin, row * width + columns.end});
      }
    }
  }

  void ZeroDataGradient() const {
    const Planes& x = plan_.x;
    const Range tiles = plan_.TilesOf(task_);
    const int64_t vector_stride = x.vector_stride(kLanes);
    for (int n = tiles.begin / plan_.image_tiles; n < tiles.end / plan_.image_tiles; ++n) {
      for (int v = vectors_.begin; v < vectors_.end; ++v) {
        float* plane = launch_.out<float>() + n * x.image_stride + v * vector_stride;
        for (int64_t at = 0; at < x.block_stride; at += x.pixel_stride) {
          StoreLanes(Vector{}, plane + at);
        }
      }
    }
  }

  void AddToDataGradient() {
    auto* dx = launch_.out<float>();
    const int64_t stride = plan_.target.stride;
    ForEachTargetVector<ImageSide>([&](const Square square, int, const float* spectrum) {
      Contract<ImageSide, kLanes>(spectrum, stride, [&](const Vector& value, int row, int column) {
        if (square.Has(row, column)) [[likely]]
          AddLanes(value, dx + square.At(row, column));
      });
    });
  }

  void AddToWeightGradient(Range channels, float* sums) const {
    const int64_t stride = plan_.weights.stride;
    ForEachWeightVector(channels, [&](int64_t at, const float* spectrum) {
      Contract<Weights, kLanes>(spectrum, stride, [&](const Vector& value, int row, int column) {
        AddLanes(value, sums + at + (row * kKernel + column) * kTapStride);
      });
    });
  }

  const WinogradPlan& plan_;
  const Launch& launch_;
  int task_;
  float* scratch_;
  Range vectors_;
  // The chunk of tiles and the panel that are being computed.
  Range tiles_ = {}, panel_ = {};
  std::vector<Square> x_squares_, y_squares_;
};

template <int kKernel, Direction kDirection>
void RunWinograd(const WinogradPlan& plan, const Launch& launch, const PieceVisitor& visit) {
  const std::span scratch = TaskScratch(plan.grid.tasks(), plan.scratch.floats());
  ForEachTask(plan.grid.tasks(), [&](int index) {
    WithLanes([&](auto lanes) {
      WinogradTask<lanes, kKernel> task(plan, launch, index, scratch[index].data<float>());
      if constexpr (kDirection == Direction::kForward) task.Forward(visit);
      if constexpr (kDirection == Direction::kData) task.DataGradient(visit);
      if constexpr (kDirection == Direction::kWeights) {
        task.WeightGradient(plan.sums.Of(plan.grid.part(index), launch));
      }
    });
  });
  plan.sums.AddUp(launch);
}

#ifdef CAFFE_SMALL
constexpr bool kWinogradGradients = false;  // That build is for inference.
#else
constexpr bool kWinogradGradients = true;
#endif

template <int kKernel>
auto* WinogradRunner([[maybe_unused]] Direction direction) {
  if constexpr (kWinogradGradients) {
    if (direction == Direction::kData) return RunWinograd<kKernel, Direction::kData>;
    if (direction == Direction::kWeights) return RunWinograd<kKernel, Direction::kWeights>;
  }
  return RunWinograd<kKernel, Direction::kForward>;
}

bool ChooseWinograd(ConvProblem& problem) {
  using Sizes = std::vector<int64_t>;
  const ConvGeometry& geometry = problem.geometry;
  if (!SuitsOwnKernels(problem) || geometry.groups != 1 || geometry.stride != Sizes{1, 1} ||
      geometry.dilation != Sizes{1, 1} ||
      (geometry.kernel != Sizes{3, 3} && geometry.kernel != Sizes{5, 5})) {
    return false;
  }
  if (!kWinogradGradients && problem.direction != Direction::kForward) return false;
  const int lanes = VectorLanes();
  const Shape& shape = problem.weights.shape;
  if (std::min(shape[0], shape[1]) < 16) return false;
  if (problem.x.shape.pixels() == 1 || problem.y.shape.pixels() == 1) return false;

  const TensorDesc model = problem.x;
  problem.x = VectorFormat(problem.x, model);
  problem.y = VectorFormat(problem.y, model);
  using Tag = dnnl::memory::format_tag;
  const Tag inputs_last = lanes == 16 ? Tag::OIhw16o16i : Tag::OIhw8o8i;
  const Tag outputs_last = lanes == 16 ? Tag::OIhw16i16o : Tag::OIhw8i8o;
  problem.weights =
      PackedFormat(shape, problem.direction == Direction::kData ? inputs_last : outputs_last);

  // It rounds a little more than a direct sum, so it must promise a clear gain.
  constexpr double kLeastGain = 1.2;
  const WinogradPlan plan(problem);
  const double direct_cycles = problem.products() / (2 * lanes) / problem.threads();
  return kLeastGain * plan.Cycles(plan.grid) < direct_cycles;
}

PiecewiseKernel MakeWinogradByPieces(const ConvProblem& problem) {
  const auto plan = std::make_shared<const WinogradPlan>(problem);
  auto* const run =
      plan->kernel == 3 ? WinogradRunner<3>(plan->direction) : WinogradRunner<5>(plan->direction);
  return {
      plan->grid.tasks(),
      [plan, run](const Launch& launch, const PieceVisitor& visit) { run(*plan, launch, visit); },
      plan->sums.workspace_bytes(), std::string("winograd, ") + IsaName()};
}

Kernel MakeWinograd(const ConvProblem& problem) { return MakeWinogradByPieces(problem).Whole(); }

}  // namespace

const ConvAlgorithm kWinogradConvolution = {ChooseWinograd, MakeWinograd, MakeWinogradByPieces};

}  // namespace caffe::core::cpu
