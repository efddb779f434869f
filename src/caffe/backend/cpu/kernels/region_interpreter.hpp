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
  /// For each slot: its present row, and how far that moves from one chunk to the next.
  struct Rows {
    std::vector<float*> starts;
    std::vector<int64_t> advances;
  };

  void Hoist(int64_t n);
  void Spread(int64_t first_channel, int64_t channels);
  void Execute(std::span<const RegionCode::Step> steps, const Rows& rows, int64_t lanes);
  void ZeroPadding(int64_t channels, int64_t lanes) const;
  void AddSums(int64_t first_channel, int64_t channels, double* table);
  void StoreSideResults(int64_t n, int64_t first_channel, int64_t channels) const;

  const RegionCode& code_;
  std::span<void*const> inputs_, outputs_;
  std::vector<float> memory_;
  std::vector<double> sums_;
  Rows rows_;
  /// The hoisted instructions' values for all channels of `hoisted_image_`.
  Rows hoisted_;
  int64_t hoisted_image_ = -1;
  /// The hoisted instructions that steps read, which therefore need rows too.
  std::vector<int> spread_;
  int64_t spread_channel_ = -1;
};

}  // namespace caffe::core::cpu
