// Any permutation of axes. Where the last one stays, whole runs of it move in words of 16 bytes.
#include "caffe/ops/movement/transpose.hpp"

#include <numeric>

#include "caffe/backend/cuda/formats.hpp"
#include "caffe/backend/cuda/packs.cuh"

namespace caffe::core::cuda {
namespace {

/// The result's axes, innermost first, and how far each moves in the source.
struct Permutation {
  static constexpr int kMostAxes = 8;
  Divisor sizes[kMostAxes];
  int steps[kMostAxes], rank;
  unsigned count;
};

template <typename Word>
__global__ void PermuteKernel(DependentLaunch dependency, const __grid_constant__ Permutation p,
                              const void* from, void* to) {
  dependency.Wait();
  if (ThreadIndex() >= p.count) return;
  int rest = static_cast<int>(ThreadIndex()), offset = 0;
  for (int axis = 0; axis < p.rank; ++axis) offset += p.sizes[axis].DivMod(rest) * p.steps[axis];
  static_cast<Word*>(to)[ThreadIndex()] = static_cast<const Word*>(from)[offset];
}

bool ChooseTranspose(const Transpose& op, const Target& /*target*/, Signature& s) {
  MakePlain(s.in[0].dtype, {&s.in[0], &s.out[0]});
  return !AnyEmpty(s) && op.from.rank() <= Permutation::kMostAxes && IsReal(s.in[0].dtype);
}

Kernel MakeTranspose(const Transpose& op, const Target& /*target*/, const Signature& s) {
  const int rank = op.from.rank();
  int moved = rank;
  while (moved > 0 && op.order[moved - 1] == moved - 1) --moved;
  const auto element = static_cast<int64_t>(SizeOf(s.in[0].dtype));
  const int64_t run = op.from.count(moved) * element, word = run % 16 == 0 ? 16 : element;
  Permutation p{.count = static_cast<unsigned>(op.from.count() * element / word)};
  if (run > word) {
    p.sizes[0] = Divisor(run / word);
    p.steps[p.rank++] = 1;
  }
  for (int k = moved - 1; k >= 0; --k) {
    p.sizes[p.rank] = Divisor(op.from[op.order[k]]);
    p.steps[p.rank++] = static_cast<int>(op.from.count(op.order[k] + 1) * element / word);
  }
  const auto kernel = word == 16  ? PermuteKernel<uint4>
                      : word == 4 ? PermuteKernel<uint32_t>
                                  : PermuteKernel<uint16_t>;
  return {[=](const Launch& launch) {
    LaunchEach(kernel, p.count, launch.stream, p, launch.in(0), launch.out());
  }};
}

const bool kTransposeProvided = Provide<Transpose>(Backend::kCuda, ChooseTranspose, MakeTranspose);

}  // namespace
}  // namespace caffe::core::cuda
