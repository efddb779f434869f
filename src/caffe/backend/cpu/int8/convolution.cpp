// Int8Convolution. A task takes bands of output rows, and for each band some chunks of outputs.
#include <cstring>

#include "caffe/backend/cpu/convolution/conv_problem.hpp"
#include "caffe/backend/cpu/features.hpp"
#include "caffe/backend/cpu/int8/requantize.hpp"
#include "caffe/backend/cpu/int8/saturation.hpp"
#include "caffe/backend/cpu/loops/parallel.hpp"
#include "caffe/backend/cpu/loops/prefetch.hpp"
#include "caffe/error.hpp"

namespace caffe::core::cpu {
namespace {

struct WindowAxis {
  int64_t size = 1, results = 1, kernel = 1, stride = 1, pad = 0, dilation = 1;

  /// The pixels, padding included, that so many adjacent results read.
  int64_t Reach(int64_t count) const { return (count - 1) * stride + (kernel - 1) * dilation + 1; }
};

class Int8ConvolutionKernel {
 public:
  Int8ConvolutionKernel(const Int8Convolution& op, const Signature& signature)
      : filters_(op.geometry, op.weights, op.input.zero_point),
        requantizer_(op),
        zero_point_(static_cast<uint8_t>(op.input.zero_point)),
        images_(signature.in[0].shape.batch()),
        channels_(signature.in[0].shape.channels()),
        planar_(!signature.in[0].channels_last()),
        code_bytes_(filters_.depthwise ? 1 : 4 / filters_.word),
        result_bytes_(static_cast<int64_t>(SizeOf(signature.out[0].dtype))) {
    SetAxes(op.geometry, signature.in[0].shape, signature.out[0].shape);
    copies_ = planar_ || code_bytes_ > 1 || rows_.pad + columns_.pad > 0 ||
              op.geometry.groups > 1 ||
              channels_ % (saturates() ? LargeWords::kPieceCodes : filters_.word) != 0;
    SetOffsets();
    ShareOut(static_cast<double>(signature.out[0].shape.count() * op.weights.count(1)));
  }

  size_t workspace_bytes() const { return line_parts_ * chunk_parts_ * task_bytes_; }

  void Run(const Launch& launch) const {
    ForEachTask(line_parts_ * chunk_parts_, [&](int task) {
      RunTask(launch, static_cast<std::byte*>(launch.workspace) + task * task_bytes_,
              Range{0, static_cast<int>(images_ * rows_.results)}.Part(task / chunk_parts_,
                                                                       line_parts_),
              Range{0, static_cast<int>(filters_.chunks.size())}.Part(task % chunk_parts_,
                                                                      chunk_parts_));
    });
  }

 private:
  static constexpr int64_t kLine = 64;
  static constexpr size_t kSumsBytes = sizeof(int32_t) * Requantizer::kMostPixels * kChunkOutputs;

  bool saturates() const { return filters_.products == WordProducts::kPairs; }

  /// A product is one image with a pixel in each row.
  void SetAxes(const ConvGeometry& g, const Shape& x, const Shape& y) {
    if (g.is_product()) {
      rows_.size = rows_.results = std::exchange(images_, 1) * x.pixels();
      return;
    }
    for (int i = 0; i < g.rank(); ++i) {
      (i == g.rank() - 1 ? columns_ : rows_) = {x[2 + i],    y[2 + i], g.kernel[i],
                                                g.stride[i], g.pad[i], g.dilation[i]};
    }
  }

  void SetOffsets() {
    // A band's inputs stay in the second-level cache, while all chunks pass over it.
    constexpr int64_t kBandPixels = 8 * int64_t{Requantizer::kMostPixels}, kBandBytes = 256 << 10;
    const int64_t pixel_bytes = channels_ * code_bytes_;
    row_bytes_ = (columns_.size + 2 * columns_.pad) * pixel_bytes;
    band_rows_ = std::clamp<int64_t>(
        std::min(kBandPixels / columns_.results, kBandBytes / (row_bytes_ * rows_.stride)), 1,
        rows_.results);
    const size_t band_bytes = rows_.Reach(band_rows_) * row_bytes_;
    if (band_bytes > INT32_MAX) throw Error("a band of its image is too large for int8");
    for (int64_t i = 0; i < band_rows_ * columns_.results; ++i) {
      pixel_offsets_.push_back(
          static_cast<int32_t>(i / columns_.results * rows_.stride * row_bytes_ +
                               i % columns_.results * columns_.stride * pixel_bytes));
    }
    for (int64_t tap = 0; tap < filters_.taps; tap += filters_.run_taps) {
      run_offsets_.push_back(
          static_cast<int32_t>(tap / columns_.kernel * rows_.dilation * row_bytes_ +
                               tap % columns_.kernel * columns_.dilation * pixel_bytes));
    }
    run_offsets_.resize(RoundUp(std::ssize(run_offsets_), filters_.word));
    task_bytes_ = kSumsBytes + filters_.chunks.size() * sizeof(ChunkTerms) +
                  (copies_ ? RoundUp(static_cast<int64_t>(band_bytes), kLine) + kLine : 0);
  }

  /// Tasks that share rows each read all weights, and those that share chunks the whole image.
  void ShareOut(double products) {
    constexpr double kProductsPerByte = 8, kDepthwiseEffort = 16;
    if (filters_.depthwise) products *= kDepthwiseEffort;
    const int threads = ThreadsForProducts(products / filters_.word);
    const auto largest_share = [](int64_t count, int parts) {
      return static_cast<double>(CeilDiv(count, parts)) / static_cast<double>(count);
    };
    double least = INFINITY;
    for (int parts = 1; parts <= threads; ++parts) {
      const double lines = largest_share(images_ * rows_.results, threads / parts);
      const double chunks = largest_share(std::ssize(filters_.chunks), parts);
      const double bytes = chunks * static_cast<double>(filters_.bytes) +
                           2 * lines * static_cast<double>(images_ * rows_.size * row_bytes_);
      const double cost = lines * chunks * products + kProductsPerByte * bytes;
      if (cost >= least) continue;
      least = cost;
      line_parts_ = threads / parts;
      chunk_parts_ = parts;
    }
  }

  /// Copies `count` rows from `first` on, which may be padding, of the image at `x`.
  template <typename Code>
  void CopyBand(const uint8_t* x, int64_t first, int64_t count, Code* band) const {
    const int64_t width = columns_.size, channels = channels_, plane = rows_.size * width;
    const int64_t length = width * channels, margin = columns_.pad * channels;
    for (int64_t row = first; row < first + count; ++row) {
      if (row < 0 || row >= rows_.size) {
        band = std::fill_n(band, length + 2 * margin, zero_point_);
        continue;
      }
      band = std::fill_n(band, margin, zero_point_);
      if (!planar_) std::copy_n(x + row * length, length, band);
      for (int64_t c = 0; planar_ && c < channels; ++c) {
        const uint8_t* from = x + c * plane + row * width;
#pragma GCC unroll 8
        for (int64_t i = 0; i < width; ++i) band[i * channels + c] = from[i];
      }
      band = std::fill_n(band + length, margin, zero_point_);
    }
  }

  /// Where the windows of `count` output rows from `line` on start, in the image or in `band`.
  const std::byte* Windows(const uint8_t* x, int64_t line, int64_t count, std::byte* band) const {
    const int64_t first = line % rows_.results * rows_.stride - rows_.pad;
    x += line / rows_.results * rows_.size * columns_.size * channels_;
    if (!copies_) return reinterpret_cast<const std::byte*>(x) + first * row_bytes_;
    if (code_bytes_ == 1) {
      CopyBand(x, first, rows_.Reach(count), reinterpret_cast<uint8_t*>(band));
    } else {
      RunAvx2(
          [&](int64_t, int64_t) {
            CopyBand(x, first, rows_.Reach(count), reinterpret_cast<int16_t*>(band));
          },
          0, 0);
    }
    return band;
  }

  int OutputsOf(int chunk) const {
    return std::min(filters_.outputs - chunk * kChunkOutputs, kChunkOutputs);
  }

  void RunTask(const Launch& launch, std::byte* memory, Range lines, Range chunks) const {
    const auto* packed = launch.in<std::byte>(Int8Convolution::kCodes);
    const auto* bias = launch.in<float>(Int8Convolution::kBias);
    void* const sums = memory;
    auto* terms = reinterpret_cast<ChunkTerms*>(memory + kSumsBytes);
    auto* band = reinterpret_cast<std::byte*>(terms + filters_.chunks.size());
    const std::unique_ptr<RegionInterpreter> activation = requantizer_.NewActivation(&sums);
    LargeWords large;
    for (int64_t line = lines.begin; line < lines.end;) {
      const int64_t left = std::min(lines.end - line, rows_.results - line % rows_.results);
      const int64_t count = CeilDiv(left, CeilDiv(left, band_rows_));
      const auto pixels = static_cast<int>(count * columns_.results);
      Int8Sums job{.image = Windows(launch.in<uint8_t>(Int8Convolution::kX), line, count, band),
                   .pixel_offsets = pixel_offsets_.data(),
                   .run_offsets = run_offsets_.data(),
                   .pixels = pixels,
                   .filters = packed,
                   .sums = static_cast<int32_t*>(sums)};
      if (saturates()) large.Find(job, filters_);
      for (int chunk = chunks.begin; chunk < chunks.end; ++chunk) {
        const int first = chunk * kChunkOutputs;
        if (line == lines.begin) {
          requantizer_.SetTerms(
              reinterpret_cast<const int32_t*>(packed + filters_.chunks[chunk].offset),
              launch.in<float>(Int8Convolution::kScales) + first,
              bias != nullptr ? bias + first : nullptr, OutputsOf(chunk), terms[chunk]);
        }
        RunChunk(launch, job, chunk, terms[chunk], line * columns_.results, pixels, large,
                 activation.get());
      }
      line += count;
    }
  }

  void RunChunk(const Launch& launch, Int8Sums& job, int chunk, const ChunkTerms& terms,
                int64_t first_pixel, int pixels, const LargeWords& large,
                RegionInterpreter* activation) const {
    const size_t next = chunk + 1 < std::ssize(filters_.chunks) ? chunk + 1 : chunk;
    job.starts = terms.starts;
    job.upcoming = job.filters + filters_.chunks[next].offset;
    job.upcoming_step = Int8Sums::UpcomingStep(filters_, pixels);
    const auto* addend = launch.in<uint8_t>(Int8Convolution::kAddend);
    const int64_t pitch = filters_.outputs;
    for (int done = 0; done < pixels; done += job.pixels) {
      const int left = pixels - done;
      // Whole tiles, but for the last block, which should not be short.
      const int64_t even = CeilDiv(left, CeilDiv(left, Requantizer::kMostPixels));
      job.pixels = std::min(left, static_cast<int>(RoundUp(even, filters_.tile_pixels)));
      job.pixel_offsets = pixel_offsets_.data() + done;
      const int64_t at = (first_pixel + done) * pitch + int64_t{chunk} * kChunkOutputs;
      std::byte* result = launch.out<std::byte>() + at * result_bytes_;
      for (int pixel = 0; pixel < job.pixels; ++pixel) {
        PrefetchToWrite(result + pixel * pitch * result_bytes_);
        if (addend != nullptr) PrefetchToRead(addend + at + pixel * pitch);
      }
      job.Sum(filters_, chunk);
      if (saturates()) large.Correct(job, done, filters_, chunk);
      requantizer_.Finish({job.sums, job.pixels, OutputsOf(chunk), terms,
                           addend != nullptr ? addend + at : nullptr, result, pitch},
                          activation);
    }
  }

  Int8Filters filters_;
  Requantizer requantizer_;
  uint8_t zero_point_;
  int64_t images_, channels_;
  bool planar_, copies_ = false;
  int64_t code_bytes_, result_bytes_;
  WindowAxis rows_, columns_;
  int64_t row_bytes_ = 0, band_rows_ = 0;
  std::vector<int32_t> pixel_offsets_, run_offsets_;
  size_t task_bytes_ = 0;
  int line_parts_ = 1, chunk_parts_ = 1;
};

bool ChooseInt8Convolution(const Int8Convolution& op, const Target& /*target*/, Signature& s) {
  constexpr int kMostPlanes = 4;  // The copy of a band interleaves those of a picture.
  TensorDesc& x = s.in[Int8Convolution::kX];
  if (!x.plain() || x.shape.channels() > kMostPlanes || op.geometry.is_product())
    x = x.ChannelsLast(DType::kU8);
  s.in[Int8Convolution::kBias] = s.in[Int8Convolution::kBias].Plain(DType::kF32);
  if (op.addend) s.in.back() = s.in.back().ChannelsLast(DType::kU8);
  s.out[0] = s.out[0].ChannelsLast(s.out[0].dtype);
  return !s.has_out(Int8Convolution::kMeans);
}

const bool kInt8ConvolutionProvided = Provide<Int8Convolution>(
    Backend::kCpu, ChooseInt8Convolution,
    [](const Int8Convolution& op, const Target&, const Signature& signature) {
      const auto kernel = std::make_shared<const Int8ConvolutionKernel>(op, signature);
      return Kernel{[kernel](const Launch& launch) { kernel->Run(launch); },
                    kernel->workspace_bytes(), CpuHasVnni() ? "simd:vnni" : IsaName()};
    });

}  // namespace
}  // namespace caffe::core::cpu
