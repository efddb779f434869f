// Concat and Slice. In a suitable layout, the whole is a matrix of which each part holds some
// adjacent columns.
#include <algorithm>
#include <vector>

#include "caffe/backend/cpu/kernels/shuffle.hpp"
#include "caffe/backend/cpu/loops/layouts.hpp"
#include "caffe/backend/cpu/loops/parallel.hpp"
#include "caffe/ops/movement/movement.hpp"

namespace caffe::core::cpu {
namespace {

// Keeps blocks if no part ends within one; otherwise channels-last is the nearest that works.
template <typename OpT>
bool ChooseConcatLayout(const OpT& op, const Target&, Signature& signature) {
  std::vector<TensorDesc> operands = signature.in;
  operands.insert(operands.end(), signature.out.begin(), signature.out.end());
  if (op.axis != 1) {
    SetBlock(signature, LeadingBlock(operands));
    return true;
  }
  const bool all_plain = LeadingBlock(operands) == 1;
  // Channels-last says nothing about a block that the other parts could share.
  std::erase_if(operands, [](const TensorDesc& desc) { return desc.channels_last(); });
  const int block = LeadingBlock(operands);
  const auto fills_blocks = [&](int64_t size) { return size % block == 0; };
  if (all_plain || (block > 1 && std::ranges::all_of(op.sizes, fills_blocks))) {
    SetBlock(signature, block);
    return true;
  }
  for (TensorDesc& desc : signature.in) desc = desc.ChannelsLast(DType::kF32);
  for (TensorDesc& desc : signature.out) desc = desc.ChannelsLast(DType::kF32);
  return true;
}

class ConcatMatrix {
 public:
  ConcatMatrix(int axis, const std::vector<int64_t>& sizes, const TensorDesc& whole) {
    const Shape& shape = whole.shape;
    if (axis == 1) {
      const bool channels_last =
          std::ranges::any_of(sizes, [&](int64_t size) { return size % whole.layout.block != 0; });
      rows_ = shape.batch() * (channels_last ? shape.pixels() : 1);
    } else if (axis > 1) {
      rows_ = shape.batch() * whole.indexer().blocks * shape.count(2, axis);
    }
    const int64_t unit = whole.stored_count() / rows_ / shape[axis];
    for (const int64_t size : sizes) edges_.push_back(edges_.back() + size * unit);
  }

  // Calls `move(part, offset in the part, offset in the whole, length)` until all is covered.
  // Threads share the whole by elements, since it may have just one row.
  template <typename Move>
  void ForEachRun(const Move& move) const {
    const int64_t width = edges_.back();
    ParallelFor(rows_ * width, rows_ * width, [&](int64_t begin, int64_t end) {
      for (int64_t row = begin / width; row * width < end; ++row) {
        for (int part = 0; part + 1 < std::ssize(edges_); ++part) {
          const int64_t start = row * width + edges_[part];
          const int64_t length = edges_[part + 1] - edges_[part];
          const int64_t from = std::max(start, begin);
          const int64_t to = std::min(start + length, end);
          if (from < to) move(part, row * length + from - start, from, to - from);
        }
      }
    });
  }

 private:
  int64_t rows_ = 1;
  std::vector<int64_t> edges_ = {0};  // The first column of each part, and then the width.
};

Kernel MakeConcat(const Concat& op, const Target&, const Signature& signature) {
  const auto run = [matrix =
                        ConcatMatrix(op.axis, op.sizes, signature.out[0])](const Launch& launch) {
    matrix.ForEachRun([&](int part, int64_t in_part, int64_t in_whole, int64_t length) {
      float* to = launch.out<float>() + in_whole;
      if (const auto* from = launch.in<float>(part)) {
        std::copy_n(from + in_part, length, to);
      } else {
        std::fill_n(to, length, 0.0F);
      }
    });
  };
  return {run, 0, "copy"};
}

Kernel MakeSlice(const Slice& op, const Target&, const Signature& signature) {
  const auto run = [matrix =
                        ConcatMatrix(op.axis, op.sizes, signature.in[0])](const Launch& launch) {
    matrix.ForEachRun([&](int part, int64_t in_part, int64_t in_whole, int64_t length) {
      if (auto* to = launch.out<float>(part))
        std::copy_n(launch.in<float>(0) + in_whole, length, to + in_part);
    });
  };
  return {run, 0, "copy"};
}

// Parts that end within a vector of channels are moved as by a shuffle with one group.
template <typename OpT>
bool ProvideAsShuffle() {
  const auto choose = [](const OpT& op, const Target&, Signature& signature) {
    const int lanes = VectorLanes();
    const auto in_vectors = [&](const TensorDesc& desc) {
      return desc.layout.block == lanes && desc.shape.pixels() > 1;
    };
    if (op.axis != 1 || std::ranges::none_of(signature.in, in_vectors) ||
        std::ranges::all_of(op.sizes, [&](int64_t size) { return size % lanes == 0; })) {
      return false;
    }
    SetBlock(signature, lanes);
    return true;
  };
  const auto make = [](const OpT& op, const Target&, const Signature& signature) {
    ShuffleChannels shuffle = {1, op.sizes, {std::reduce(op.sizes.begin(), op.sizes.end())}};
    if (std::is_same_v<OpT, Slice>) std::swap(shuffle.input_sizes, shuffle.output_sizes);
    return ShuffleVectors(shuffle, signature);
  };
  return Provide<OpT>(Backend::kCpu, choose, make);
}

const bool kConcatProvided =
    ProvideAsShuffle<Concat>() && ProvideAsShuffle<Slice>() &&
    Provide<Concat>(Backend::kCpu, ChooseConcatLayout<Concat>, MakeConcat) &&
    Provide<Slice>(Backend::kCpu, ChooseConcatLayout<Slice>, MakeSlice);

}  // namespace
}  // namespace caffe::core::cpu
