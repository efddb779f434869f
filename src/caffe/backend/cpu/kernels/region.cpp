// Runs a region's instructions in turn over rows that stay in the first-level cache. A row is a
// whole number of pixels of one block of channels, so a position in it, a lane, keeps its channel.
#include "caffe/ops/expression/region.hpp"

#include <algorithm>

#include "caffe/backend/cpu/loops/layouts.hpp"
#include "caffe/backend/cpu/loops/parallel.hpp"
#include "caffe/backend/cpu/loops/vector_math.hpp"
#include "caffe/ops/expression/instructions.hpp"

namespace caffe::core::cpu {
namespace {

template <Primitive kPrimitive>
void ApplyToLanes(const float* a, const float* b, const float* c, int64_t lanes, float* result) {
#pragma omp simd
  for (int64_t i = 0; i < lanes; ++i)
    result[i] = Evaluate<float, VectorMath>(kPrimitive, a[i], b[i], c[i]);
}

void ApplyToLanes(Primitive primitive, const float* a, const float* b, const float* c,
                  int64_t lanes, float* result) {
  switch (primitive) {
#define CAFFE_APPLY(name, arity, value) \
  case Primitive::k##name:              \
    return ApplyToLanes<Primitive::k##name>(a, b, c, lanes, result);
    CAFFE_PRIMITIVES(CAFFE_APPLY)
#undef CAFFE_APPLY
    default:
      return;
  }
}

std::vector<int> PresentOutputs(const Signature& signature) {
  std::vector<int> present;
  for (int k = 0; k < std::ssize(signature.out); ++k) {
    if (signature.has_out(k)) present.push_back(k);
  }
  return present;
}

std::vector<Expr> ValuesAt(const Region& op, const std::vector<int>& outputs) {
  std::vector<Expr> values;
  values.reserve(outputs.size());
  for (const int k : outputs) values.push_back(op.outputs[k].value);
  return values;
}

/// The domain as its tensors lie in memory. A flat one is taken as a single plane.
Indexer IndexerOf(const Region& op, const Signature& signature) {
  const Extent& domain = op.domain;
  int64_t block = domain.pixels == 1 ? domain.channels : LeadingBlock(signature.in);
  if (block == 1) block = LeadingBlock(signature.out);
  if (op.flat() && domain.channels % block == 0) return {1, 1, domain.count(), 1, 1};
  return {domain.batch, domain.channels, domain.pixels, block, CeilDiv(domain.channels, block)};
}

class RegionKernel {
 public:
  RegionKernel(const Region& op, const Signature& signature)
      : op_(op),
        formats_(signature.out),
        outputs_(PresentOutputs(signature)),
        code_(ValuesAt(op, outputs_)),
        registers_(code_.AssignRegisters([&](const Instruction& each) { return !Varies(each); })),
        at_(IndexerOf(op, signature)),
        row_pixels_(std::clamp<int64_t>(kRowLanes / at_.block, 1, at_.pixels)),
        pieces_(CeilDiv(at_.pixels, row_pixels_ * kTileRows)) {
    for (const int k : outputs_) sum_slots_.push_back(op.outputs[k].summed ? sums_++ : -1);
  }

  size_t workspace_bytes() const { return sums_ * table_size() * sizeof(double); }

  void Run(const Launch& launch) const {
    const auto elements = op_.domain.count() * std::max<int64_t>(std::ssize(code_.list) / 4, 1);
    ParallelFor(at_.batch * at_.blocks * pieces_, elements, [&](int64_t begin, int64_t end) {
      std::vector<float> memory((std::ranges::max(registers_) + 1 + sums_) * width());
      std::vector<const float*> values(code_.list.size());
      for (int64_t tile = begin; tile < end; ++tile) RunTile(tile, launch, memory.data(), values);
    });
    for (size_t j = 0; j < outputs_.size(); ++j) {
      const int k = outputs_[j];
      if (sum_slots_[j] >= 0) Total(Table(launch, j), op_.outputs[k].extent, launch.out<float>(k));
      ZeroPadding(formats_[k], launch.out<float>(k));
    }
  }

 private:
  /// A lane adds up at most kTileRows terms in fp32. The rest of a sum is in double.
  static constexpr int64_t kRowLanes = 512, kTileRows = 32;

  bool Varies(const Instruction& each) const { return each.extent == op_.domain; }
  int64_t width() const { return row_pixels_ * at_.block; }
  int64_t table_size() const { return at_.batch * pieces_ * at_.channels; }
  double* Table(const Launch& launch, size_t output) const {
    return static_cast<double*>(launch.workspace) + sum_slots_[output] * table_size();
  }
  static int64_t IndexIn(const Extent& extent, int64_t n, int64_t c) {
    return (extent.batch > 1 ? n * extent.channels : 0) + (extent.channels > 1 ? c : 0);
  }

  void Apply(size_t i, int64_t lanes, float* row, std::vector<const float*>& values) const {
    const auto& [a, b, c] = code_.list[i].arguments;
    ApplyToLanes(code_.list[i].primitive, values[a], values[b < 0 ? a : b], values[c < 0 ? a : c],
                 lanes, row);
  }

  /// Fills the rows of the instructions that are the same for all pixels.
  void Hoist(int64_t n, int64_t first_channel, const Launch& launch, float* memory,
             std::vector<const float*>& values) const {
    for (size_t i = 0; i < code_.list.size(); ++i) {
      const Instruction& each = code_.list[i];
      if (Varies(each)) continue;
      float* row = memory + registers_[i] * width();
      values[i] = row;
      if (each.primitive == Primitive::kConstant) {
        std::fill_n(row, at_.block, static_cast<float>(each.constant));
      } else if (each.primitive == Primitive::kOperand) {
        const float* from = launch.in<float>(each.operand.id) + each.operand.offset;
        for (int64_t lane = 0; lane < at_.block; ++lane)
          row[lane] =
              from[IndexIn(each.extent, n, std::min(first_channel + lane, at_.channels - 1))];
      } else {
        Apply(i, at_.block, row, values);
      }
      for (int64_t filled = at_.block; filled < width(); filled *= 2)
        std::copy_n(row, std::min(filled, width() - filled), row + filled);
    }
  }

  void RunRow(int64_t start, int64_t lanes, const Launch& launch, float* memory, float* sums,
              std::vector<const float*>& values) const {
    for (size_t i = 0; i < code_.list.size(); ++i) {
      const Instruction& each = code_.list[i];
      if (!Varies(each)) continue;
      float* row = memory + registers_[i] * width();
      values[i] = row;
      if (each.primitive == Primitive::kOperand) {
        values[i] = launch.in<float>(each.operand.id) + each.operand.offset + start;
      } else if (each.primitive == Primitive::kConstant) {  // In a domain of one element.
        std::fill_n(row, lanes, static_cast<float>(each.constant));
      } else {
        Apply(i, lanes, row, values);
      }
    }
    for (size_t j = 0; j < outputs_.size(); ++j) {
      const float* result = values[code_.results[j]];
      if (sum_slots_[j] >= 0) {
        float* sum = sums + sum_slots_[j] * width();
        ApplyToLanes<Primitive::kAdd>(sum, result, result, lanes, sum);
      } else if (op_.outputs[outputs_[j]].extent == op_.domain) {
        std::copy_n(result, lanes, launch.out<float>(outputs_[j]) + start);
      }
    }
  }

  void RunTile(int64_t tile, const Launch& launch, float* memory,
               std::vector<const float*>& values) const {
    const int64_t piece = tile % pieces_, n = tile / pieces_ / at_.blocks;
    const int64_t first_channel = tile / pieces_ % at_.blocks * at_.block;
    float* sums = memory + (std::ranges::max(registers_) + 1) * width();
    std::fill_n(sums, sums_ * width(), 0.F);
    Hoist(n, first_channel, launch, memory, values);
    const int64_t end = std::min((piece + 1) * row_pixels_ * kTileRows, at_.pixels);
    for (int64_t pixel = piece * row_pixels_ * kTileRows; pixel < end; pixel += row_pixels_) {
      RunRow(at_(n, first_channel, pixel), std::min(row_pixels_, end - pixel) * at_.block, launch,
             memory, sums, values);
    }

    for (size_t j = 0; j < outputs_.size(); ++j) {
      const Extent& extent = op_.outputs[outputs_[j]].extent;
      if (sum_slots_[j] < 0 && extent == op_.domain) continue;
      for (int64_t lane = 0; lane < std::min(at_.block, at_.channels - first_channel); ++lane) {
        const int64_t c = first_channel + lane;
        if (sum_slots_[j] >= 0) {
          double sum = 0;
          for (int64_t i = lane; i < width(); i += at_.block)
            sum += sums[sum_slots_[j] * width() + i];
          Table(launch, j)[(n * pieces_ + piece) * at_.channels + c] = sum;
        } else if (piece == 0 && n < extent.batch && c < extent.channels) {
          launch.out<float>(outputs_[j])[IndexIn(extent, n, c)] = values[code_.results[j]][lane];
        }
      }
    }
  }

  void Total(const double* table, const Extent& extent, float* result) const {
    std::vector<double> totals(extent.count());
    for (int64_t part = 0; part < at_.batch * pieces_; ++part) {
      for (int64_t c = 0; c < at_.channels; ++c)
        totals[IndexIn(extent, part / pieces_, c)] += table[part * at_.channels + c];
    }
    std::ranges::copy(totals, result);
  }

  Region op_;
  std::vector<TensorDesc> formats_;
  std::vector<int> outputs_;
  Instructions code_;
  std::vector<int> registers_;
  Indexer at_;
  int64_t row_pixels_, pieces_;
  std::vector<int> sum_slots_;  // For each of outputs_; -1 unless it is summed.
  int sums_ = 0;
};

bool ChooseRegion(const Region& op, const Target& /*target*/, Signature& signature) {
  if (op.domain.count() == 0) return false;
  const auto image = [](const Extent& extent) { return extent.pixels > 1; };
  std::vector<TensorDesc> images;
  for (const Operand& input : op.inputs) {
    if (image(input.extent)) images.push_back(signature.in[input.id]);
  }
  const int block =
      LeadingBlock(images.empty() && image(op.outputs[0].extent) ? signature.out : images);
  for (const Operand& input : op.inputs)
    SetBlock(signature.in, {input.id}, image(input.extent) ? block : 1);
  for (int k = 0; k < std::ssize(op.outputs); ++k)
    SetBlock(signature.out, {k}, image(op.outputs[k].extent) ? block : 1);
  return true;
}

const bool kRegionProvided = Provide<Region>(
    Backend::kCpu, ChooseRegion, [](const Region& op, const Target&, const Signature& signature) {
      const auto kernel = std::make_shared<const RegionKernel>(op, signature);
      return Kernel{[kernel](const Launch& launch) { kernel->Run(launch); },
                    kernel->workspace_bytes(), IsaName()};
    });

}  // namespace
}  // namespace caffe::core::cpu
