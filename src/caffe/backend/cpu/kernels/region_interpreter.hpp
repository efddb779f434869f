#pragma once

#include <span>
#include <vector>

#include "caffe/backend/cpu/kernels/region_code.hpp"

namespace caffe::core::cpu {

/// Runs a region's code on pieces of its domain, for one thread. `code` must outlive it.
class RegionInterpreter {
 public:
  RegionInterpreter(const RegionCode& code, std::span<void* const> inputs,
                    std::span<void* const> outputs);

  /// Computes the pixels [begin, end) of one block of image `n`, and adds their sums to `table`.
  void Run(int64_t n, int64_t block, int64_t begin, int64_t end, double* table);

 private:
  void Hoist(int64_t n, int64_t first_channel);
  void Execute(std::span<const RegionCode::Step> steps, int64_t lanes);
  void ZeroPadding(int64_t channels, int64_t lanes) const;
  void AddSums(int64_t first_channel, int64_t channels, double* table);
  void StoreSideResults(int64_t n, int64_t first_channel, int64_t channels) const;

  const RegionCode& code_;
  std::span<void*const> inputs_, outputs_;
  std::vector<float> memory_;
  std::vector<double> sums_;
  /// For each slot: its present row, and how far that moves from one chunk to the next.
  std::vector<float*> rows_;
  std::vector<int64_t> advances_;
  /// For each slot, whether a step reads it. A hoisted value needs a whole row only then.
  std::vector<bool> read_;
  /// What the hoisted rows hold.
  int64_t hoisted_image_ = -1, hoisted_channel_ = -1;
};

}  // namespace caffe::core::cpu
