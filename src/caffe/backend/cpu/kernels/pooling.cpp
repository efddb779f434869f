// Max and average pooling, vectorised over the channels of a block. The gradients gather: each
// pixel of dx looks at the windows that cover it, and is written once.
// The argmax is as the op declares it, in the layout of y; only its padding, which no one
// reads, is not zero.
#include "caffe/ops/pooling/pooling.hpp"

#include <algorithm>
#include <cmath>
#include <vector>

#include "caffe/backend/cpu/loops/layouts.hpp"
#include "caffe/backend/cpu/loops/parallel.hpp"
#include "caffe/backend/cpu/loops/vectors.hpp"

namespace caffe::core::cpu {
namespace {

// The pixels [begin, end) that a result's pixel reads along one axis.
struct SourceRange {
  int begin, end;
};

// A pass from one image to another: from x to y, or from dy to dx.
struct PoolPass {
  int64_t planes;  // Blocks in the whole batch.
  int64_t block;
  int source_height, source_width;
  std::vector<SourceRange> rows, columns;  // For each of the result's.
  // One over an average's divisor, for each row and column of windows.
  std::vector<float> row_shares, column_shares;
};

PoolPass PlanPass(const PoolGeometry& geometry, const TensorDesc& image, const Shape& pooled,
                  bool backward) {
  const auto plan_axis = [&](const PoolAxis& axis, int index, std::vector<SourceRange>& ranges,
                             std::vector<float>& shares) {
    const auto size = static_cast<int>(image.shape[index]);
    const auto windows = static_cast<int>(pooled[index]);
    for (int i = 0; i < windows; ++i)
      shares.push_back(1.0F / static_cast<float>(axis.Span(i, size)));
    for (int i = 0; i < (backward ? size : windows); ++i) {
      ranges.push_back(backward ? SourceRange{axis.First(i), axis.Last(i, windows) + 1}
                                : SourceRange{axis.Begin(i), axis.End(i, size)});
    }
  };
  const Shape& source = backward ? pooled : image.shape;
  const int rows = source.Axis(-2);
  PoolPass pass = {image.shape.batch() * image.indexer().blocks * source.count(2, rows),
                   image.layout.block, static_cast<int>(source[rows]),
                   static_cast<int>(source[rows + 1])};
  plan_axis(geometry.rows, rows, pass.rows, pass.row_shares);
  plan_axis(geometry.columns, rows + 1, pass.columns, pass.column_shares);
  return pass;
}

template <int kSide>
using Side = std::integral_constant<int, kSide>;

// Some adjacent channels of one pixel of the result.
struct OutputPixel {
  int64_t at;      // Their offset in the result.
  int64_t source;  // That of the same channels in the first pixel of the source's plane.
  int64_t block;
  int row, column, place;  // place = row * width + column
  int source_width;
  SourceRange rows, columns;

  // Calls `visit(offset, row, column)` for each source pixel within reach.
  template <typename Visit>
  void ForEachSource(const Visit& visit) const {
    const auto at = [&](int r, int c) {
      visit(source + (int64_t{r} * source_width + c) * block, r, c);
    };
    // The usual squares are worth code without loops.
    const auto square = [&]<int kSide>(Side<kSide>) {
      if (rows.end - rows.begin != kSide || columns.end - columns.begin != kSide) return false;
      Unroll<kSide * kSide>([&](int i) { at(rows.begin + i / kSide, columns.begin + i % kSide); });
      return true;
    };
    if (square(Side<1>()) || square(Side<2>()) || square(Side<3>())) return;
    for (int r = rows.begin; r < rows.end; ++r) {
      for (int c = columns.begin; c < columns.end; ++c) at(r, c);
    }
  }

  // Sets `sum` to what the calls `add(sum, offset, row, column)` for all sources would add up to. A
  // float loses digits in a long sum, so there each run of terms is added to a double.
  template <int kLanes, typename Add>
  void SumSources(Floats<kLanes>& sum, const Add& add) const {
    constexpr int kRun = 64;
    sum = Floats<kLanes>{};
    if ((rows.end - rows.begin) * (columns.end - columns.begin) <= kRun) {
      return ForEachSource([&](int64_t offset, int r, int c) { add(sum, offset, r, c); });
    }
    double totals[kLanes] = {};
    float lanes[kLanes];
    for (int r = rows.begin; r < rows.end; ++r) {
      for (int first = columns.begin; first < columns.end; first += kRun) {
        Floats<kLanes> run = {};
        for (int c = first; c < std::min(first + kRun, columns.end); ++c)
          add(run, source + (int64_t{r} * source_width + c) * block, r, c);
        StoreLanes(run, lanes);
        for (int lane = 0; lane < kLanes; ++lane) totals[lane] += lanes[lane];
      }
    }
    for (int lane = 0; lane < kLanes; ++lane) lanes[lane] = static_cast<float>(totals[lane]);
    LoadLanes(sum, lanes);
  }
};

template <int kLanes, typename Pooler>
void PoolRows(const PoolPass& pass, const int64_t block, const Pooler pooler, int64_t begin,
              int64_t end) {
  const auto height = static_cast<int>(pass.rows.size());
  const auto width = static_cast<int>(pass.columns.size());
  const SourceRange* const columns = pass.columns.data();
  const int source_width = pass.source_width;
  for (int64_t line = begin; line < end; ++line) {
    const auto row = static_cast<int>(line % height);
    const int64_t source = line / height * pass.source_height * source_width * block;
    const SourceRange rows = pass.rows[row];
    for (int column = 0; column < width; ++column) {
      for (int64_t done = 0; done < block; done += kLanes) {
        // A last vector that would be short overlaps the one before.
        const int64_t lane = std::min(done, block - kLanes);
        pooler.template Run<kLanes>({(line * width + column) * block + lane, source + lane, block,
                                     row, column, row * width + column, source_width, rows,
                                     columns[column]});
      }
    }
  }
}

template <typename Pooler>
void RunPass(const PoolPass& pass, const Pooler& pooler) {
  const int64_t pixels = std::max<int64_t>(int64_t{pass.source_height} * pass.source_width,
                                           std::ssize(pass.rows) * std::ssize(pass.columns));
  // Vectors wider than the processor's would be compared lane by lane.
  const bool wide = BestIsa() != Isa::kBaseline;
  ParallelFor(pass.planes * std::ssize(pass.rows), pass.planes * pass.block * pixels,
              [&](int64_t begin, int64_t end) {
                if (pass.block == 8 && wide) return PoolRows<8>(pass, 8, pooler, begin, end);
                if (pass.block > 8 && wide)
                  return PoolRows<8>(pass, pass.block, pooler, begin, end);
                if (pass.block >= 4) return PoolRows<4>(pass, pass.block, pooler, begin, end);
                PoolRows<1>(pass, pass.block, pooler, begin, end);
              });
}

struct MaxPooler {
  const float* x;
  float* y;
  int32_t* argmax;

  template <int kLanes>
  void Run(const OutputPixel& pixel) const {
    const bool empty =
        pixel.rows.begin >= pixel.rows.end || pixel.columns.begin >= pixel.columns.end;
    Floats<kLanes> best = {};
    Ints<kLanes> winner = {};
    best += empty ? 0.0F : -INFINITY;
    winner += empty ? -1 : pixel.rows.begin * pixel.source_width + pixel.columns.begin;
    pixel.ForEachSource([&](int64_t at, int row, int column) {
      Floats<kLanes> value;
      LoadLanes(value, x + at);
      // NOLINTNEXTLINE(misc-redundant-expression): a NaN wins too.
      const auto wins = (value > best) | (value != value);
      best = wins ? value : best;
      winner = wins ? row * pixel.source_width + column : winner;
    });
    StoreLanes(best, y + pixel.at);
    if (argmax != nullptr) StoreLanes(winner, argmax + pixel.at);
  }
};

struct MaxUnpooler {
  const float* dy;
  const int32_t* argmax;
  float* dx;

  template <int kLanes>
  void Run(const OutputPixel& pixel) const {
    Floats<kLanes> total;
    pixel.SumSources<kLanes>(total, [&](auto& sum, int64_t at, int, int) {
      Floats<kLanes> gradient;
      LoadLanes(gradient, dy + at);
      Ints<kLanes> winner;
      LoadLanes(winner, argmax + at);
      sum += winner == pixel.place ? gradient : 0.0F;
    });
    StoreLanes(total, dx + pixel.at);
  }
};

struct AveragePooler {
  const float *x, *row_shares, *column_shares;
  float* y;

  template <int kLanes>
  void Run(const OutputPixel& pixel) const {
    Floats<kLanes> total;
    pixel.SumSources<kLanes>(total, [&](auto& sum, int64_t at, int, int) {
      Floats<kLanes> value;
      LoadLanes(value, x + at);
      sum += value;
    });
    StoreLanes(total * (row_shares[pixel.row] * column_shares[pixel.column]), y + pixel.at);
  }
};

struct AverageUnpooler {
  const float *dy, *row_shares, *column_shares;
  float* dx;

  template <int kLanes>
  void Run(const OutputPixel& pixel) const {
    Floats<kLanes> total;
    pixel.SumSources<kLanes>(total, [&](auto& sum, int64_t at, int row, int column) {
      Floats<kLanes> gradient;
      LoadLanes(gradient, dy + at);
      sum += gradient * (row_shares[row] * column_shares[column]);
    });
    StoreLanes(total, dx + pixel.at);
  }
};

void RunPool(const MaxPool&, const PoolPass& pass, const Launch& launch) {
  RunPass(pass, MaxPooler{launch.in<float>(0), launch.out<float>(MaxPool::kY),
                          launch.out<int32_t>(MaxPool::kArgmax)});
}
void RunPool(const Grad<MaxPool>&, const PoolPass& pass, const Launch& launch) {
  RunPass(pass, MaxUnpooler{launch.in<float>(0), launch.in<int32_t>(1), launch.out<float>()});
}
void RunPool(const AveragePool&, const PoolPass& pass, const Launch& launch) {
  RunPass(pass, AveragePooler{launch.in<float>(0), pass.row_shares.data(),
                              pass.column_shares.data(), launch.out<float>()});
}
void RunPool(const Grad<AveragePool>&, const PoolPass& pass, const Launch& launch) {
  RunPass(pass, AverageUnpooler{launch.in<float>(0), pass.row_shares.data(),
                                pass.column_shares.data(), launch.out<float>()});
}

template <typename OpT>
Kernel PoolKernel(const OpT& op, const PoolPass& pass) {
  return {[op, pass](const Launch& launch) { RunPool(op, pass, launch); }, 0, IsaName()};
}

// A public argmax is for readers that know nothing of blocks.
int PoolBlock(const MaxPool& op, const TensorDesc& image) {
  return op.public_argmax ? 1 : LeadingBlock({image});
}
int PoolBlock(const AveragePool&, const TensorDesc& image) { return LeadingBlock({image}); }

// Both directions work in the layout of x, which is what is proposed for dx.
template <typename Pool>
bool ProvidePool() {
  return Provide<Pool>(
             Backend::kCpu,
             [](const Pool& op, const Target&, Signature& signature) {
               SetBlock(signature, PoolBlock(op, signature.in[0]));
               return true;
             },
             [](const Pool& op, const Target&, const Signature& signature) {
               return PoolKernel(op, PlanPass(op.geometry, signature.in[0], signature.out[0].shape,
                                              /*backward=*/false));
             }) &&
         Provide<Grad<Pool>>(
             Backend::kCpu,
             [](const Grad<Pool>& op, const Target&, Signature& signature) {
               SetBlock(signature, PoolBlock(op.forward, signature.out[0]));
               return true;
             },
             [](const Grad<Pool>& op, const Target&, const Signature& signature) {
               return PoolKernel(op, PlanPass(op.forward.geometry, signature.out[0],
                                              signature.in[0].shape, /*backward=*/true));
             });
}

const bool kPoolsProvided = ProvidePool<MaxPool>() && ProvidePool<AveragePool>();

}  // namespace
}  // namespace caffe::core::cpu
