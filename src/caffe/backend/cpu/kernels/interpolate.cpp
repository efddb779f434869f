// Interpolate and its gradient in any layout, as a sparse matrix times the pixels along one axis.
#include "caffe/backend/reference/pooling/interpolate.hpp"

#include <algorithm>

#include "caffe/backend/cpu/loops/layouts.hpp"
#include "caffe/backend/cpu/loops/parallel.hpp"
#include "caffe/backend/cpu/loops/vectors.hpp"

namespace caffe::core::cpu {
namespace {

// Longer sums are left to the reference, which adds in double.
constexpr int64_t kLongestFilter = 64;

struct FilterTerm {
  int64_t offset;
  float weight;
};

template <int kLanes>
void FilterLanes(const std::vector<FilterTerm>& terms, const float* source, int64_t& done,
                 int64_t count, float* result) {
  for (; done + kLanes <= count; done += kLanes) {
    Floats<kLanes> sum = {};
    for (const FilterTerm& term : terms) {
      Floats<kLanes> value;
      LoadLanes(value, source + term.offset + done);
      sum += value * term.weight;
    }
    StoreLanes(sum, result + done);
  }
}

Kernel MakeFilter(const Interpolate& op, bool backward, const Signature& signature) {
  const Shape &from = signature.in[0].shape, &to = signature.out[0].shape;
  // An image of one pixel may call itself plain.
  const int64_t block = std::max(signature.in[0].layout.block, signature.out[0].layout.block);
  const int64_t inner = to.count(op.axis + 1) * block, size = to[op.axis];
  std::vector<std::vector<FilterTerm>> rows(size);
  for (const auto& each : reference::InterpolationWeights(op, (backward ? from : to)[op.axis])) {
    rows[backward ? each.source : each.result].push_back(
        {(backward ? each.result : each.source) * inner, static_cast<float>(each.weight)});
  }
  const auto run = [rows, inner, size, count = signature.out[0].stored_count(),
                    item = from[op.axis] * inner](const Launch& launch) {
    ParallelFor(count / inner, count, [&](int64_t begin, int64_t end) {
      const float* source = launch.in<float>(0) + begin / size * item;
      float* result = launch.out<float>() + begin * inner;
      for (int64_t line = begin, row = begin % size; line < end; ++line, result += inner) {
        int64_t done = 0;
        FilterLanes<8>(rows[row], source, done, inner, result);
        FilterLanes<1>(rows[row], source, done, inner, result);
        if (++row < size) continue;
        row = 0;
        source += item;
      }
    });
  };
  return {run, 0, IsaName()};
}

bool ChooseFilter(const Interpolate& op, bool backward, Signature& signature) {
  const Shape &from = signature.in[0].shape, &to = signature.out[0].shape;
  if (op.axis < 2 || from.count() == 0 || to.count() == 0) return false;
  std::vector<int64_t> lengths(to[op.axis]);
  for (const auto& each : reference::InterpolationWeights(op, (backward ? from : to)[op.axis])) {
    if (++lengths[backward ? each.source : each.result] > kLongestFilter) return false;
  }
  SetBlock(signature, LeadingBlock({signature.in[0], signature.out[0]}));
  return true;
}

const bool kInterpolateProvided =
    Provide<Interpolate>(
        Backend::kCpu,
        [](const Interpolate& op, const Target&, Signature& signature) {
          return ChooseFilter(op, /*backward=*/false, signature);
        },
        [](const Interpolate& op, const Target&, const Signature& signature) {
          return MakeFilter(op, /*backward=*/false, signature);
        }) &&
    Provide<Grad<Interpolate>>(
        Backend::kCpu,
        [](const Grad<Interpolate>& grad, const Target&, Signature& signature) {
          return ChooseFilter(grad.forward, /*backward=*/true, signature);
        },
        [](const Grad<Interpolate>& grad, const Target&, const Signature& signature) {
          return MakeFilter(grad.forward, /*backward=*/true, signature);
        });

}  // namespace
}  // namespace caffe::core::cpu
