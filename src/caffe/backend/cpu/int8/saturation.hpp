// Makes the sums of WordProducts::kPairs exact.
#pragma once

#include "caffe/backend/cpu/int8/sums.hpp"

namespace caffe::core::cpu {

/// The words of a band's windows whose products may saturate.
class LargeWords {
 public:
  /// A run of taps is read in pieces of this many codes, which may reach beyond its end.
  static constexpr int kPieceCodes = 32;

  /// For all pixels of `band`.
  void Find(const Int8Sums& band, const Int8Filters& layout);
  /// Adds what a block has lost, which starts at that pixel of the band.
  void Correct(const Int8Sums& block, int first_pixel, const Int8Filters& layout, int chunk) const;

 private:
  struct Word {
    int pixel, index;
    int32_t codes;
  };
  std::vector<Word> words_;
};

}  // namespace caffe::core::cpu
