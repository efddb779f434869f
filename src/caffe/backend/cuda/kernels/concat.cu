// Concat and Slice. In memory both are rows of the whole, each cut into one run for each part.
#include <numeric>

#include "caffe/backend/cuda/formats.hpp"
#include "caffe/backend/cuda/packs.cuh"
#include "caffe/ops/movement/movement.hpp"

namespace caffe::core::cuda {
namespace {

constexpr int kPartsAtOnce = 8;

/// Consecutive parts; part k covers columns [edges[k], edges[k + 1]) of the whole, in words.
struct PartTable {
  void* memory[kPartsAtOnce];
  int edges[kPartsAtOnce + 1];
};

template <typename Word, bool kJoin>
__global__ void PartsKernel(DependentLaunch dependency, Word* whole, int whole_width,
                            const __grid_constant__ PartTable parts, Divisor width,
                            unsigned count) {
  dependency.Wait();
  if (ThreadIndex() >= count) return;
  int row = ThreadIndex();
  const int column = parts.edges[0] + width.DivMod(row);
  int k = 0;
  while (column >= parts.edges[k + 1]) ++k;
  Word* part = static_cast<Word*>(parts.memory[k]);
  Word& in_whole = whole[row * whole_width + column];
  const int at = row * (parts.edges[k + 1] - parts.edges[k]) + column - parts.edges[k];
  if constexpr (kJoin) {
    in_whole = part != nullptr ? part[at] : Word{};
  } else if (part != nullptr) {
    part[at] = in_whole;
  }
}

struct Rows {
  int64_t count;
  std::vector<int64_t> run_bytes;  // By part.
};

template <typename Word, bool kJoin>
void MoveParts(const Rows& rows, const Launch& launch) {
  const std::span<void* const> parts = kJoin ? launch.inputs : launch.outputs;
  auto* whole = static_cast<Word*>(kJoin ? launch.outputs[0] : launch.inputs[0]);
  const auto words = [](int64_t bytes) { return static_cast<int>(bytes / sizeof(Word)); };
  const int whole_width = words(std::reduce(rows.run_bytes.begin(), rows.run_bytes.end()));
  int edge = 0;
  for (size_t first = 0; first < parts.size(); first += kPartsAtOnce) {
    PartTable table{.edges = {edge}};
    for (size_t k = 0; k < kPartsAtOnce && first + k < parts.size(); ++k) {
      table.memory[k] = parts[first + k];
      table.edges[k + 1] = edge += words(rows.run_bytes[first + k]);
    }
    const int width = edge - table.edges[0];
    LaunchEach(PartsKernel<Word, kJoin>, rows.count * width, launch.stream, whole, whole_width,
               table, Divisor(width), static_cast<unsigned>(rows.count * width));
  }
}

template <typename OpT>
bool ChooseParts(const OpT& op, const Target&, Signature& signature) {
  const TensorDesc format = CommonFormat(signature.in);
  if (!IsReal(format.dtype)) return false;
  const bool channels_last = format.channels_last() && op.axis <= 1;
  for (auto* operands : {&signature.in, &signature.out}) {
    for (TensorDesc& desc : *operands) {
      desc = channels_last ? desc.ChannelsLast(format.dtype) : desc.Plain(format.dtype);
    }
  }
  return true;
}

template <typename OpT>
Kernel MakeParts(const OpT& op, const Target&, const Signature& signature) {
  constexpr bool kJoin = std::is_same_v<OpT, Concat>;
  const TensorDesc& whole = kJoin ? signature.out[0] : signature.in[0];
  const int64_t inner = op.axis == 1 && !whole.plain() ? 1 : whole.shape.count(op.axis + 1);
  Rows rows{whole.shape.count() / (whole.shape[op.axis] * inner)};
  int64_t word = 16;
  for (const int64_t size : op.sizes) {
    rows.run_bytes.push_back(size * inner * static_cast<int64_t>(SizeOf(whole.dtype)));
    word = std::gcd(word, rows.run_bytes.back());
  }
  const auto run = word == 16  ? MoveParts<uint4, kJoin>
                   : word >= 4 ? MoveParts<uint32_t, kJoin>
                               : MoveParts<uint16_t, kJoin>;
  return {[=](const Launch& launch) { run(rows, launch); }};
}

const bool kPartsProvided =
    Provide<Concat>(Backend::kCuda, ChooseParts<Concat>, MakeParts<Concat>) &&
    Provide<Slice>(Backend::kCuda, ChooseParts<Slice>, MakeParts<Slice>);

}  // namespace
}  // namespace caffe::core::cuda
