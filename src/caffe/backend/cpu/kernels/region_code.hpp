// A region's instructions, arranged for an interpreter that takes each over a whole row at a time.
// A row is some pixels of one block of channels, so a position in it, a lane, keeps its channel.
#pragma once

#include <array>
#include <vector>

#include "caffe/backend/kernel.hpp"
#include "caffe/ops/expression/instructions.hpp"
#include "caffe/ops/expression/region.hpp"

namespace caffe::core::cpu {

/// Values are named by slots: one for each instruction, and then those that the outputs need.
struct RegionCode {
  /// The interpreter's loops take this many lanes in an iteration.
  static constexpr int64_t kChunk = 32;

  /// Every step stores a row, which bounds its speed, so the commonest pairs are one step.
  enum class Form : uint8_t {
    kPrimitive,
    kCopy,
    kMultiplyAdd,      ///< a * b + c
    kGate,             ///< sigmoid(a) * c
    kSelectLess,       ///< a < b ? c : d
    kSelectLessEqual,  ///< a <= b ? c : d
    kSum,              ///< Adds to the sum that `result` numbers.
  };
  struct Step {
    Form form;
    Primitive primitive;
    /// Those that it does not take repeat the first.
    std::array<int, 4> arguments;
    int result;
  };
  /// A slot whose rows are those of a whole operand.
  struct Tensor {
    int slot;
    bool is_output;
    int operand;
    int64_t offset;
    /// Whether it has bytes. The slot then has a row of its own, which is converted.
    bool codes = false;
  };
  /// One of the op's outputs, and the instruction that gives its value.
  struct Result {
    int output, instruction;
    Extent extent;
  };

  /// `at` is how the whole tensors lie in memory. Outputs that `signature` lacks are left out.
  RegionCode(const Region& op, const Signature& signature, const Indexer& at);

  /// Whether an instruction is computed for each row. The others are hoisted out of the loop.
  bool Varies(int instruction) const;
  /// The doubles in a table that has each sum for each channel.
  int64_t table_size() const { return std::ssize(sums) * at.channels; }
  /// Adds up `count` tables, of which each image has `image_tables`, and writes the summed outputs.
  void Total(const double* tables, int64_t count, int64_t image_tables,
             std::span<void* const> outputs) const;

  Extent domain;
  Indexer at;
  int64_t row_pixels;
  /// Whether the channels repeat in each chunk, so that one chunk serves as a whole hoisted row.
  bool periodic;
  /// The lanes of a hoisted row, and of a sum.
  int64_t period;

  Signature operands;
  std::vector<Instruction> instructions;
  std::vector<Step> steps;
  std::vector<Tensor> tensors;
  /// The outputs that are summed, and those that are hoisted values without pixels.
  std::vector<Result> sums, side_results;
  /// For each slot but those of tensors, where its row starts in `floats` of scratch memory.
  std::vector<int64_t> offsets;
  int64_t floats = 0;

 private:
  void ListSteps(const std::vector<int>& results);
  void AddStores(std::vector<Result> whole);
  void PlaceRows();
};

/// Where a value of that extent, which has no pixels, holds image `n`'s channel `c`.
inline int64_t IndexIn(const Extent& extent, int64_t n, int64_t c) {
  return (extent.batch > 1 ? n * extent.channels : 0) + (extent.channels > 1 ? c : 0);
}

RegionCode::Step StepOf(const Instruction& instruction, int slot);

}  // namespace caffe::core::cpu
