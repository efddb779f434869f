#pragma once

#include <array>
#include <span>

#include "caffe/backend/kernel.hpp"
#include "caffe/compiler/passes/folding.hpp"
#include "caffe/compiler/runtime/storage.hpp"

namespace caffe::core {

/// The results of a Folding, kept for as long as the parameters that they come from stay the same.
class FoldedWeights {
 public:
  explicit FoldedWeights(const Folding& folding);

  /// `sources` hold the folding's inputs, and are null where those are absent.
  void Refresh(const Folding& folding, const Target& target, std::span<Storage* const> sources);
  Storage& output(int index) { return outputs_[index]; }

 private:
  std::array<Storage, 2> outputs_;
  Buffer workspace_;
  std::vector<uint64_t> versions_;  // Of the sources.
};

}  // namespace caffe::core
