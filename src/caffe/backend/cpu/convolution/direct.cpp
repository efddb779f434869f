// Convolution, and the gradient of its weights, as an implicit GEMM: the im2col matrix is never
// stored. An element of that matrix lies in the image at the offset of its pixel plus that of its
// tap (a channel and a position in the kernel), so PanelProduct's two offset tables describe the
// matrix and its transpose. The work goes by bands of output rows; with padding, a band's input is
// copied first.
#include "caffe/backend/cpu/convolution/direct.hpp"

#include <memory>
#include <vector>

#include "caffe/backend/cpu/convolution/panel_product.hpp"
#include "caffe/backend/cpu/loops/parallel.hpp"
#include "caffe/backend/cpu/loops/prefetch.hpp"
#include "caffe/backend/cpu/onednn/formats.hpp"

namespace caffe::core::cpu {
namespace {

// The input that all panels sweep stays in the L2 cache, and a piece of a panel in L1.
constexpr int64_t kBandFloats = 57344;
constexpr int kDepthPiece = 256, kForwardDepthPiece = 384, kBandPixels = 64;
// Whole tiles of any height, and whole vectors.
constexpr int kSlabUnit = 48;
// The cycles that it takes to read one vector from another core's cache.
constexpr double kRemoteCacheCycles = 16;
// Whole blocks of channels are read tap by tap. Other counts would be padded in that order.
bool HasWholeBlocks(const ConvProblem& problem) {
  return problem.weights.shape[1] % VectorLanes() == 0;
}

const std::vector<int64_t> kOnes = {1, 1};

class DirectPlan {
 public:
  DirectPlan(const ConvProblem& problem, BandMaker make_band)
      : make_band_(std::move(make_band)),
        geometry_(problem.geometry),
        x_(problem.x),
        y_(problem.y),
        source_(x_),
        forward_(problem.direction == Direction::kForward),
        relu_(problem.relu),
        vectors_(static_cast<int>(CeilDiv(y_.channels, lanes_))),
        group_vectors_(static_cast<int>(vectors_ / geometry_.groups)),
        group_channels_(static_cast<int>(problem.weights.shape[1])),
        padded_(geometry_.pad[0] > 0 || geometry_.pad[1] > 0),
        blocked_(x_.pixel_stride == lanes_ && geometry_.kernel == kOnes &&
                 geometry_.stride == kOnes),
        band_images_(forward_ ? 1 : ImagesInBand()),
        grid_(ChooseGrid(problem)),
        sums_(problem.weights, forward_ ? TaskGrid() : grid_) {
    const int64_t row_floats = x_.image_stride / x_.height * geometry_.stride[0];
    // A band of few pixels would use each panel of weights too briefly.
    by_pieces_ = forward_ && blocked_ && !padded_ && !make_band_.run && geometry_.groups == 1 &&
                 group_channels_ > kForwardDepthPiece &&
                 kBandFloats / row_floats * y_.width <
                     std::min(kBandPixels, y_.height * y_.width * y_.batch / grid_.parts);
    const int64_t floats_in_use = by_pieces_ ? kForwardDepthPiece * y_.width : row_floats;
    // A band's pixels are the depth of the gradient's products, which are slow when shallow.
    const int64_t fewest_rows = forward_ ? 1 : std::max(kDepthPiece / y_.width, 1);
    band_rows_ = static_cast<int>(
        std::min<int64_t>(std::max(kBandFloats / floats_in_use, fewest_rows), y_.height));
    if (padded_ || make_band_.run) {
      const Shape band = {1, x_.channels, InputRows(band_rows_), x_.width + 2 * geometry_.pad[1]};
      source_ = Planes({band, DType::kF32, problem.x.layout});
      band_at_ = scratch_.Add(band_images_ * source_.image_stride);
    }
    if (band_images_ > 1) joined_at_ = scratch_.Add(band_images_ * y_.image_stride);
    maker_at_ = scratch_.Add(make_band_.scratch_floats);
    bias_at_ = scratch_.Add(int64_t{vectors_} * lanes_);
    ListOffsets(HasWholeBlocks(problem) ? lanes_ : group_channels_);
    const int64_t slabs = std::max<int64_t>(
        row_floats * band_rows_ * band_images_ / geometry_.groups / kBandFloats, 1);
    slab_taps_ = static_cast<int>(RoundUp(CeilDiv(std::ssize(taps_), slabs), kSlabUnit));
  }

  size_t workspace_bytes() const { return sums_.workspace_bytes(); }
  int tasks() const { return grid_.tasks(); }

  void Run(const Launch& launch, const PieceVisitor& visit) const {
    const std::span scratch = TaskScratch(grid_.tasks(), scratch_.floats());
    ForEachTask(grid_.tasks(), [&](int index) {
      const Task task = {launch, index, grid_.part(index),
                         Range{0, vectors_}.Part(grid_.share(index), grid_.shares),
                         scratch[index].data<float>()};
      forward_ ? Forward(task, visit) : WeightGradient(task);
    });
    sums_.AddUp(launch);
  }

 private:
  struct Task {
    const Launch& launch;
    int index, part;
    Range vectors;
    float* scratch;
  };

  int ImagesInBand() const {
    const int64_t padded_image = int64_t{x_.channels + lanes_} *
                                 (x_.height + 2 * geometry_.pad[0]) *
                                 (x_.width + 2 * geometry_.pad[1]);
    const int64_t images = std::min(kDepthPiece / (int64_t{y_.height} * y_.width),
                                    INT32_MAX / std::max(padded_image, x_.image_stride) / 2);
    return static_cast<int>(std::clamp<int64_t>(images, 1, y_.batch));
  }

  TaskGrid ChooseGrid(const ConvProblem& problem) const {
    const int rows = y_.batch * y_.height, unit = band_images_ > 1 ? y_.height : 1;
    const auto taps = static_cast<double>(problem.weights.shape.count(1));
    return CheapestGrid(problem.threads(), rows / unit, vectors_, [&](TaskGrid grid) {
      // Two vectors are multiplied in a cycle. Weights are fetched meanwhile, but neighbouring
      // layers cut images by position, so a share of the channels means waiting for other cores.
      const auto pixels = static_cast<double>(CeilDiv(rows / unit, grid.parts) * unit * y_.width);
      const double weights = static_cast<double>(CeilDiv(vectors_, grid.shares)) * taps;
      const double images = (static_cast<double>(problem.x.shape.count()) +
                             static_cast<double>(problem.y.shape.count()) / grid.shares) /
                            lanes_;
      const double remote = images / grid.parts * (grid.shares - 1) / grid.shares;
      const double partial_sums = forward_ || grid.parts == 1 ? 0 : weights;
      return pixels * weights / 2 + weights + kRemoteCacheCycles * (remote + partial_sums);
    });
  }

  int64_t InputRows(int output_rows) const {
    return (output_rows - 1) * geometry_.stride[0] + geometry_.extent(0);
  }

  // The taps are in the order of the weights: by group of channels, place, and channel.
  void ListOffsets(int group) {
    const auto offset = [&](int64_t row, int64_t column) {
      return row * source_.row_stride + column * source_.pixel_stride;
    };
    const int band_pixels = band_rows_ * y_.width;
    pixels_.resize(size_t{1} * band_images_ * band_pixels);
    for (int i = 0; i < std::ssize(pixels_); ++i) {
      pixels_[i] = static_cast<int32_t>(i / band_pixels * source_.image_stride +
                                        offset(i % band_pixels / y_.width * geometry_.stride[0],
                                               i % y_.width * geometry_.stride[1]));
    }
    const int64_t width = geometry_.kernel[1];
    const int64_t places = geometry_.kernel[0] * width;
    taps_.resize(places * group_channels_);
    for (int i = 0; i < std::ssize(taps_); ++i) {
      const int64_t place = i / group % places;
      taps_[i] = static_cast<int32_t>(
          source_.ChannelOffset(i / (group * places) * group + i % group) +
          offset(place / width * geometry_.dilation[0], place % width * geometry_.dilation[1]));
    }
  }

  const float* CopyBand(const float* image, Range rows, float* band) const {
    const int64_t margin = geometry_.pad[1] * x_.pixel_stride;
    const int64_t top = rows.begin * geometry_.stride[0] - geometry_.pad[0];
    for (int64_t block = 0; block < x_.image_stride / x_.block_stride; ++block) {
      for (int64_t row = 0; row < InputRows(rows.size()); ++row) {
        float* to = band + block * source_.block_stride + row * source_.row_stride;
        if (top + row < 0 || top + row >= x_.height) {
          std::fill_n(to, source_.row_stride, 0.0F);
          continue;
        }
        const float* from = image + block * x_.block_stride + (top + row) * x_.row_stride;
        to = std::copy_n(from, x_.row_stride, std::fill_n(to, margin, 0.0F));
        std::fill_n(to, margin, 0.0F);
      }
    }
    return band;
  }

  // Prefetches a band of the input. The products read its cache lines a few at a time, in an order
  // that the hardware prefetcher cannot predict.
  const float* FetchBand(const float* image, Range rows) const {
    const int64_t floats = InputRows(rows.size()) * x_.row_stride;
    image += rows.begin * geometry_.stride[0] * x_.row_stride;
    // The gradient reads each block in order, and a blocked product fetches for itself.
    for (int64_t block = 0; forward_ && !blocked_ && block < x_.image_stride;
         block += x_.block_stride) {
      PrefetchRange<PrefetchToRead>(image + block, floats);
    }
    return image;
  }

  const float* InputOf(const Task& task, int image, Range rows) const {
    float* band = task.scratch + band_at_;
    if (make_band_.run) {
      make_band_.run(task.launch, image, rows, source_, band, task.scratch + maker_at_);
      return band;
    }
    const float* x = task.launch.in<float>(0) + image * x_.image_stride;
    return padded_ ? CopyBand(x, rows, band) : FetchBand(x, rows);
  }

  // The width of the panel that starts at vector `v`, which stays within one group.
  int WidthAt(int v, Range vectors) const {
    return PanelWidth(std::min(vectors.end - v, group_vectors_ - v % group_vectors_));
  }
  int64_t GroupOffset(int v) const {
    return source_.ChannelOffset(int64_t{v} / group_vectors_ * group_channels_);
  }

  // Calls `visit(input, image, pixels of y)` for each band of a task.
  template <typename Visit>
  void ForEachBand(const Task& task, const Visit& visit) const {
    ForEachImageOf(y_, task.part, grid_.parts, [&](int image, Range all_rows) {
      const int64_t bands = CeilDiv(all_rows.size(), band_rows_);
      for (int64_t band = 0; band < bands; ++band) {
        const Range rows = all_rows.Part(band, bands);
        visit(InputOf(task, image, rows), image, Range{rows.begin * y_.width, rows.end * y_.width});
      }
    });
  }

  void Forward(const Task& task, const PieceVisitor& visit) const {
    const Launch& launch = task.launch;
    const Range vectors = task.vectors;
    const auto depth = static_cast<int>(taps_.size());
    const auto piece_depth = static_cast<int>(
        RoundUp(CeilDiv(depth, CeilDiv(depth, kForwardDepthPiece)), PanelProduct::kRun));
    const int64_t pieces = CeilDiv(depth, piece_depth);
    const int64_t vector_floats = int64_t{depth} * lanes_;
    const auto* addend = launch.in<float>(Convolution::kAddend);
    float* bias = task.scratch + bias_at_;
    CopyBias(launch.in<float>(Convolution::kBias), y_.channels, vectors, lanes_, bias);

    const auto sweep = [&](const float* input, int image, Range pixels, Range slab) {
      const int64_t at = image * y_.image_stride + pixels.begin * y_.pixel_stride;
      for (int v = vectors.begin, width = 0; v < vectors.end; v += width) {
        width = WidthAt(v, vectors);
        const float* weights = launch.in<float>(Convolution::kWeights) + v * vector_floats;
        const int64_t place = at + v * y_.vector_stride(lanes_);
        float* y = launch.out<float>() + place;
        const int64_t upcoming = by_pieces_ ? int64_t{piece_depth} * lanes_
                                            : WidthAt(v + width, vectors) * vector_floats / pieces;
        for (int piece = slab.begin; piece < slab.end; ++piece) {
          const Range taps = {piece * piece_depth, std::min((piece + 1) * piece_depth, depth)};
          const float* first_addend = addend != nullptr ? addend + place : nullptr;
          Multiply({.rows = pixels.size(),
                    .depth = taps.size(),
                    .vectors = width,
                    .a = input + GroupOffset(v),
                    .row_offsets = blocked_ ? nullptr : pixels_.data(),
                    .depth_offsets = taps_.data() + taps.begin,
                    .b = weights + int64_t{taps.begin} * lanes_,
                    .b_vector_stride = vector_floats,
                    .c = y,
                    .c_row_stride = y_.pixel_stride,
                    .c_vector_stride = y_.vector_stride(lanes_),
                    .bias = piece == 0 ? bias + int64_t{v} * lanes_ : nullptr,
                    .addend = piece == 0 ? first_addend : y,
                    .relu = relu_ && piece == pieces - 1,
                    .cold = piece == slab.begin,
                    .cold_a = v == vectors.begin,
                    .upcoming = weights + width * vector_floats + piece * upcoming,
                    .upcoming_bytes = upcoming * sizeof(float),
                    .upcoming_gap = by_pieces_ ? vector_floats * sizeof(float) : 0});
        }
        for (int done = v; visit && slab.end == pieces && done < v + width; ++done)
          visit(task.index, image, done, pixels);
      }
    };
    ForEachBand(task, [&](const float* input, int image, Range pixels) {
      const auto together = static_cast<int>(by_pieces_ ? 1 : pieces);
      for (int piece = 0; piece < pieces; piece += together)
        sweep(input, image, pixels, {piece, piece + together});
    });
  }

  void WeightGradient(const Task& task) const {
    const auto* dy = task.launch.in<float>(ConvolutionWeightGrad::kDy);
    bool first = true;
    if (band_images_ == 1) {
      return ForEachBand(task, [&](const float* input, int image, Range pixels) {
        AddToGradient(task, input, dy + image * y_.image_stride + int64_t{pixels.begin} * lanes_,
                      y_.block_stride, pixels.size(), std::exchange(first, false));
      });
    }
    const Range all = Range{0, y_.batch}.Part(task.part, grid_.parts);
    const int64_t bands = CeilDiv(all.size(), band_images_);
    float* joined = task.scratch + joined_at_;
    for (int64_t band = 0; band < bands; ++band) {
      const Range images = all.Part(band, bands);
      const int64_t stride = images.size() * y_.block_stride;
      const float* x = task.launch.in<float>(0) + images.begin * x_.image_stride;
      float* padded = task.scratch + band_at_;
      for (int i = 0; i < images.size(); ++i) {
        if (padded_)
          CopyBand(x + i * x_.image_stride, {0, y_.height}, padded + i * source_.image_stride);
        for (int v = task.vectors.begin; v < task.vectors.end; ++v) {
          std::copy_n(dy + (images.begin + i) * y_.image_stride + v * y_.block_stride,
                      y_.block_stride, joined + v * stride + i * y_.block_stride);
        }
      }
      AddToGradient(task, padded_ ? padded : x, joined, stride,
                    images.size() * y_.height * y_.width, band == 0);
    }
  }

  // The taps go by slabs, whose part of the input stays in the cache while all panels sweep it.
  void AddToGradient(const Task& task, const float* input, const float* dy, int64_t dy_stride,
                     int pixels, bool first) const {
    const auto taps = static_cast<int>(taps_.size());
    const int64_t vector_floats = int64_t{taps} * lanes_;
    const int64_t pieces = CeilDiv(pixels, kDepthPiece);
    for (int tap = 0; tap < taps; tap += slab_taps_) {
      for (int v = task.vectors.begin, width = 0; v < task.vectors.end; v += width) {
        width = WidthAt(v, task.vectors);
        float* sums = sums_.Of(task.part, task.launch) + v * vector_floats + int64_t{tap} * lanes_;
        for (int piece = 0; piece < pieces; ++piece) {
          const Range range = Range{0, pixels}.Part(piece, pieces);
          Multiply({.rows = std::min(slab_taps_, taps - tap),
                    .depth = range.size(),
                    .vectors = width,
                    .a = input + GroupOffset(v),
                    .row_offsets = taps_.data() + tap,
                    .depth_offsets = pixels_.data() + range.begin,
                    .b = dy + v * dy_stride + int64_t{range.begin} * lanes_,
                    .b_vector_stride = dy_stride,
                    .c = sums,
                    .c_row_stride = lanes_,
                    .c_vector_stride = vector_floats,
                    .addend = first && piece == 0 ? nullptr : sums,
                    .cold = piece == 0});
        }
      }
    }
  }

  int lanes_ = VectorLanes();
  BandMaker make_band_;
  ConvGeometry geometry_;
  Planes x_, y_;
  Planes source_;  // What the offsets are in: x, or a band in scratch memory.
  bool forward_, relu_;
  int vectors_, group_vectors_, group_channels_;
  bool padded_, blocked_;
  bool by_pieces_;   // Whether all panels take one piece of the depth before any takes the next.
  int band_images_;  // Only the gradient joins small images.
  TaskGrid grid_;
  PartialSums sums_;
  int band_rows_, slab_taps_;
  ScratchLayout scratch_;  // Of a task.
  int64_t band_at_ = 0, joined_at_ = 0, maker_at_, bias_at_;
  std::vector<int32_t> pixels_, taps_;
};

bool ChooseDirect(ConvProblem& problem) {
  if (!SuitsOwnKernels(problem)) return false;
  if (problem.direction == Direction::kData || problem.y.shape.pixels() == 1) return false;
  const int lanes = VectorLanes();
  const Shape& shape = problem.weights.shape;
  const int64_t groups = problem.geometry.groups, outputs = shape[0] / groups;
  if (outputs <= lanes) return false;  // One vector is too narrow a panel.
  if (groups > 1 && (outputs % lanes != 0 || !HasWholeBlocks(problem))) return false;

  // Any layout of x will do, but many plain channels would each be a stream through the cache.
  const bool many_planes = problem.x.plain() && problem.x.shape[1] >= lanes;
  if (many_planes || groups > 1) problem.x = VectorFormat(problem.x, problem.x);
  problem.y = problem.direction == Direction::kForward ? VectorFormat(problem.y, problem.x)
                                                       : problem.y.Blocked(lanes, DType::kF32);
  using Tag = dnnl::memory::format_tag;
  const Tag by_block = lanes == 16 ? Tag::OIhw16i16o : Tag::OIhw8i8o;
  const Tag by_place = lanes == 16 ? Tag::Ohwi16o : Tag::Ohwi8o;
  problem.weights = PackedFormat(shape, HasWholeBlocks(problem) ? by_block : by_place);
  return true;
}

PiecewiseKernel MakeDirectByPieces(const ConvProblem& problem) {
  return MakeDirectOnBands(problem, {});
}

Kernel MakeDirect(const ConvProblem& problem) { return MakeDirectByPieces(problem).Whole(); }

}  // namespace

PiecewiseKernel MakeDirectOnBands(const ConvProblem& problem, BandMaker make_band) {
  const auto plan = std::make_shared<const DirectPlan>(problem, std::move(make_band));
  return {plan->tasks(),
          [plan](const Launch& launch, const PieceVisitor& visit) { plan->Run(launch, visit); },
          plan->workspace_bytes(), std::string("direct, ") + IsaName()};
}

const ConvAlgorithm kDirectConvolution = {ChooseDirect, MakeDirect, MakeDirectByPieces};

}  // namespace caffe::core::cpu
