// Max and average pooling, vectorised over the channels of a block. The gradients gather: each
// pixel of dx looks at the windows that cover it, and is written once.
// The argmax is as the op declares it, in the layout of y; only its padding, which no one
// reads, is not zero.
#include "caffe/ops/pooling.hpp"

#include <algorithm>
#include <cmath>
#include <vector>

#include "caffe/backend/onednn/layouts.hpp"
#include "caffe/backend/onednn/parallel.hpp"

namespace caffe::core::onednn {
namespace {

// The pixels [begin, end) that a result's pixel reads along one axis.
struct Reach {
  int begin, end;
};

// A pass from one image to another: from x to y, or from dy to dx.
struct PoolPass {
  int64_t planes;  // Blocks in the whole batch.
  int64_t block;
  int source_height, source_width;
  std::vector<Reach> rows, columns;  // For each of the result's.
  // One over an average's divisor, for each row and column of windows.
  std::vector<float> row_shares, column_shares;
};

PoolPass PlanPass(const PoolGeometry& geometry, const TensorDesc& image, const Shape& pooled,
                  bool backward) {
  const auto plan_axis = [&](const PoolAxis& axis, int index, std::vector<Reach>& reaches,
                             std::vector<float>& shares) {
    const auto size = static_cast<int>(image.shape[index]);
    const auto windows = static_cast<int>(pooled[index]);
    for (int i = 0; i < windows; ++i)
      shares.push_back(1.0F / static_cast<float>(axis.Span(i, size)));
    for (int i = 0; i < (backward ? size : windows); ++i) {
      reaches.push_back(backward ? Reach{axis.First(i), axis.Last(i, windows) + 1}
                                 : Reach{axis.Begin(i), axis.End(i, size)});
    }
  };
  const Shape& source = backward ? pooled : image.shape;
  PoolPass pass = {image.shape.batch() * image.indexer().blocks, image.layout.block,
                   static_cast<int>(source[2]), static_cast<int>(source[3])};
  plan_axis(geometry.rows, 2, pass.rows, pass.row_shares);
  plan_axis(geometry.columns, 3, pass.columns, pass.column_shares);
  return pass;
}

// Some adjacent channels of one pixel of the result.
struct Site {
  int64_t at;      // Their offset in the result.
  int64_t source;  // That of the same channels in the first pixel of the source's plane.
  int64_t block;
  int row, column, place;  // place = row * width + column
  int source_width;
  Reach rows, columns;

  // Calls `visit(offset, row, column)` for each source pixel within reach.
  template <typename Visit>
  void ForEachSource(const Visit& visit) const {
    for (int r = rows.begin; r < rows.end; ++r) {
      for (int c = columns.begin; c < columns.end; ++c) {
        visit(source + (int64_t{r} * source_width + c) * block, r, c);
      }
    }
  }
};

template <int kLanes, typename Pooler>
void PoolRows(const PoolPass& pass, const Pooler pooler, int64_t begin, int64_t end) {
  const auto height = static_cast<int>(pass.rows.size());
  const auto width = static_cast<int>(pass.columns.size());
  const int64_t block = pass.block;
  const int source_width = pass.source_width;
  for (int64_t line = begin; line < end; ++line) {
    const auto row = static_cast<int>(line % height);
    const int64_t source = line / height * pass.source_height * source_width * block;
    const Reach rows = pass.rows[row];
    for (int column = 0; column < width; ++column) {
      for (int64_t done = 0; done < block; done += kLanes) {
        // A last vector that would be short overlaps the one before.
        const int64_t lane = std::min(done, block - kLanes);
        pooler.template Run<kLanes>({(line * width + column) * block + lane, source + lane, block,
                                     row, column, row * width + column, source_width, rows,
                                     pass.columns[column]});
      }
    }
  }
}

template <typename Pooler>
void RunPass(const PoolPass& pass, const Pooler& pooler) {
  const int64_t pixels = std::max<int64_t>(int64_t{pass.source_height} * pass.source_width,
                                           std::ssize(pass.rows) * std::ssize(pass.columns));
  ParallelFor(pass.planes * std::ssize(pass.rows), pass.planes * pass.block * pixels,
              [&](int64_t begin, int64_t end) {
                if (pass.block >= 16) return PoolRows<16>(pass, pooler, begin, end);
                if (pass.block >= 8) return PoolRows<8>(pass, pooler, begin, end);
                if (pass.block >= 4) return PoolRows<4>(pass, pooler, begin, end);
                PoolRows<1>(pass, pooler, begin, end);
              });
}

// The sums below live in C arrays, which compilers keep in vector registers.

struct MaxPooler {
  const float* x;
  float* y;
  int32_t* argmax;

  template <int kLanes>
  void Run(const Site& site) const {
    const bool empty = site.rows.begin >= site.rows.end || site.columns.begin >= site.columns.end;
    float best[kLanes];
    int32_t winner[kLanes];
    const float lowest = empty ? 0.0F : -INFINITY;
    const int32_t first = empty ? -1 : site.rows.begin * site.source_width + site.columns.begin;
#pragma omp simd
    for (int i = 0; i < kLanes; ++i) {
      best[i] = lowest;
      winner[i] = first;
    }
    site.ForEachSource([&](int64_t at, int row, int column) {
      const int32_t place = row * site.source_width + column;
#pragma omp simd
      for (int i = 0; i < kLanes; ++i) {
        const float value = x[at + i];
        const float held = best[i];
        const int32_t holder = winner[i];
        const bool wins = (value > held) | std::isnan(value);
        best[i] = wins ? value : held;
        winner[i] = wins ? place : holder;
      }
    });
#pragma omp simd
    for (int i = 0; i < kLanes; ++i) y[site.at + i] = best[i];
    if (argmax == nullptr) return;
#pragma omp simd
    for (int i = 0; i < kLanes; ++i) argmax[site.at + i] = winner[i];
  }
};

// result = the sum of `term(offset, row, column)` over the sources, times `factor`.
template <int kLanes, typename Term>
void SumSources(const Site& site, float factor, float* result, const Term& term) {
  float sums[kLanes];
#pragma omp simd
  for (int i = 0; i < kLanes; ++i) sums[i] = 0;
  site.ForEachSource([&](int64_t at, int row, int column) {
#pragma omp simd
    for (int i = 0; i < kLanes; ++i) sums[i] += term(at + i, row, column);
  });
#pragma omp simd
  for (int i = 0; i < kLanes; ++i) result[site.at + i] = sums[i] * factor;
}

struct MaxUnpooler {
  const float* dy;
  const int32_t* argmax;
  float* dx;

  template <int kLanes>
  void Run(const Site& site) const {
    SumSources<kLanes>(site, 1, dx, [&](int64_t at, int, int) {
      const float gradient = dy[at];
      return argmax[at] == site.place ? gradient : 0.0F;
    });
  }
};

struct AveragePooler {
  const float *x, *row_shares, *column_shares;
  float* y;

  template <int kLanes>
  void Run(const Site& site) const {
    SumSources<kLanes>(site, row_shares[site.row] * column_shares[site.column], y,
                       [&](int64_t at, int, int) { return x[at]; });
  }
};

struct AverageUnpooler {
  const float *dy, *row_shares, *column_shares;
  float* dx;

  template <int kLanes>
  void Run(const Site& site) const {
    SumSources<kLanes>(site, 1, dx, [&](int64_t at, int row, int column) {
      return dy[at] * (row_shares[row] * column_shares[column]);
    });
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
             Backend::kOneDnn,
             [](const Pool& op, const Target&, Signature& signature) {
               SetBlock(signature, PoolBlock(op, signature.in[0]));
               return true;
             },
             [](const Pool& op, const Target&, const Signature& signature) {
               return PoolKernel(op, PlanPass(op.geometry, signature.in[0], signature.out[0].shape,
                                              /*backward=*/false));
             }) &&
         Provide<Grad<Pool>>(
             Backend::kOneDnn,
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
}  // namespace caffe::core::onednn
