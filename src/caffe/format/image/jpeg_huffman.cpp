// The coding is that of ITU-T T.81, annexes C and F.
#include "caffe/format/image/jpeg_huffman.hpp"

#if __has_include(<jpegint.h>)

// clang-format off
#include <cstdio>
#include <jpeglib.h>
#include <jpegint.h>
// clang-format on

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>
#include <cstring>
#include <optional>
#include <vector>

namespace caffe::core {
namespace {

constexpr int kLastCoefficient = DCTSIZE2 - 1;
constexpr int kLongestCode = 16;
/// The most bits in a magnitude.
constexpr int kLargestSize = 11;
/// Tables are indexed by this many of the next bits.
constexpr int kIndexBits = 11;
/// A step from a table takes at most this many bits, so three fit between two refills.
constexpr int kMostStepBits = 18;
constexpr int kStepsPerRefill = 3;
/// A HuffmanSkip starts its last symbol at most this many coefficients on.
constexpr int kMostSkipLead = 10;

/// Where each coefficient of the zigzag lies in its block. Steps that overshoot land on the last.
constexpr auto kZigzag = [] {
  std::array<uint8_t, 2 * DCTSIZE2> places{};
  places.fill(kLastCoefficient);
  for (int diagonal = 0, k = 0; diagonal < 2 * DCTSIZE - 1; ++diagonal) {
    for (int i = 0; i <= diagonal; ++i) {
      const int row = diagonal % 2 == 1 ? i : diagonal - i;
      if (row < DCTSIZE && diagonal - row < DCTSIZE) places[k++] = row * DCTSIZE + diagonal - row;
    }
  }
  return places;
}();

/// The value of magnitude m of size s is at 2^s - 1 + m. Those below 2^(s-1) are negative.
constexpr auto kMagnitudeValues = [] {
  std::array<JCOEF, 2 << kLargestSize> values{};
  for (int mask = 1; mask < 1 << kLargestSize; mask = 2 * mask + 1) {
    for (int m = 0; m <= mask; ++m)
      values[mask + m] = static_cast<JCOEF>(2 * m < mask ? m - mask : m);
  }
  return values;
}();

/// A code and the magnitude that follows it.
struct HuffmanStep {
  /// Of both. In a table, 0 means that they are too long for it.
  uint8_t bits = 0;
  /// How far it moves along the zigzag. The end of a block moves past the end.
  uint8_t advance = 0;
  uint16_t magnitude_mask = 0;
};

/// Several steps at once, for blocks whose values are not wanted.
struct HuffmanSkip {
  uint8_t bits = 0, advance = 0;
};

/// The next bits of a scan from which the stuffed zeros have been removed.
class ScanBits {
 public:
  explicit ScanBits(const uint8_t* start) : next_(start) {}

  /// Makes at least 56 bits available, without a branch.
  void Refill() {
    uint64_t word = 0;
    std::memcpy(&word, next_, sizeof(word));
    if constexpr (std::endian::native == std::endian::little) word = __builtin_bswap64(word);
    buffer_ |= word >> count_;
    next_ += (63 - count_) / 8;
    count_ |= 56;
  }
  /// `bits` is from 1 to 32.
  unsigned Peek(unsigned bits) const { return buffer_ >> (-bits % 64); }
  void Drop(unsigned bits) {
    buffer_ <<= bits;
    count_ -= bits;
  }
  /// Drops the step, and returns its value.
  JCOEF Take(HuffmanStep step) {
    const unsigned magnitude = Peek(step.bits) & step.magnitude_mask;
    Drop(step.bits);
    return kMagnitudeValues[step.magnitude_mask + magnitude];
  }
  /// Past the last byte of which a bit has been taken.
  const uint8_t* end_of_taken() const { return next_ - count_ / 8; }

 private:
  const uint8_t* next_;
  uint64_t buffer_ = 0;
  unsigned count_ = 0;
};

class HuffmanTable {
 public:
  /// libjpeg has checked `table`.
  HuffmanTable(const JHUFF_TBL& table, bool dc) : table_(table), dc_(dc) {
    std::array<uint8_t, 1 << kIndexBits> code_lengths{};
    size_t at = 0;
    for (int length = 1, symbol = 0; length <= kIndexBits; ++length) {
      const size_t repeats = size_t{1} << (kIndexBits - length);
      for (int i = 0; i < table.bits[length]; ++i, at += repeats) {
        const HuffmanStep step = StepOf(length, table.huffval[symbol++]);
        if (step.bits > kMostStepBits) continue;
        std::fill_n(&steps_[at], repeats, step);
        std::fill_n(&code_lengths[at], repeats, length);
      }
    }
    if (!dc) FillSkips(code_lengths);
  }

  /// Leaves the bits refilled if the step is a long one.
  [[gnu::always_inline]] HuffmanStep Next(ScanBits& bits) const {
    const HuffmanStep step = steps_[bits.Peek(kIndexBits)];
    if (step.bits != 0) [[likely]]
      return step;
    bits.Refill();
    return Search(bits.Peek(kLongestCode));
  }
  HuffmanSkip skip(const ScanBits& bits) const { return skips_[bits.Peek(kIndexBits)]; }

 private:
  HuffmanStep StepOf(int length, int symbol) const {
    constexpr int kLongestRun = 15;
    const int size = dc_ ? symbol : symbol % 16;
    const int run = symbol / 16;
    if (size > kLargestSize) throw IrregularScan();
    const bool ends = size == 0 && run != kLongestRun;
    return {static_cast<uint8_t>(length + size), static_cast<uint8_t>(ends ? DCTSIZE2 : run + 1),
            static_cast<uint16_t>((1 << size) - 1)};
  }

  [[gnu::noinline]] HuffmanStep Search(unsigned next_bits) const {
    unsigned first_code = 0;
    for (int length = 1, symbol = 0; length <= kLongestCode; ++length) {
      const unsigned rank = (next_bits >> (kLongestCode - length)) - first_code;
      if (rank < table_.bits[length]) return StepOf(length, table_.huffval[symbol + rank]);
      symbol += table_.bits[length];
      first_code = (first_code + table_.bits[length]) * 2;
    }
    throw IrregularScan();
  }

  /// A skip holds each step whose code lies within the index.
  void FillSkips(const std::array<uint8_t, 1 << kIndexBits>& code_lengths) {
    for (size_t index = 0; index < skips_.size(); ++index) {
      int bits = steps_[index].bits;
      int advance = steps_[index].advance;
      while (bits != 0 && bits < kIndexBits && advance <= kMostSkipLead) {
        const size_t rest = (index << bits) % skips_.size();
        const HuffmanStep step = steps_[rest];
        if (step.bits == 0 || bits + code_lengths[rest] > kIndexBits ||
            bits + step.bits > kMostStepBits)
          break;
        bits += step.bits;
        advance += step.advance;
      }
      skips_[index] = {static_cast<uint8_t>(bits), static_cast<uint8_t>(advance)};
    }
  }

  const JHUFF_TBL& table_;
  bool dc_;
  std::array<HuffmanStep, 1 << kIndexBits> steps_;
  std::array<HuffmanSkip, 1 << kIndexBits> skips_;
};

/// `block` holds zeros.
[[gnu::always_inline]] inline void ReadAcCoefficients(const HuffmanTable& table, ScanBits& bits,
                                                      JCOEF* block) {
  // Each value is stored one step late. Where a load may not overtake a store of unknown address,
  // as in many virtual machines, the look-up in the zigzag would otherwise delay the next step.
  size_t place = kLastCoefficient;
  JCOEF value = 0;
  for (size_t k = 0;;) {
    bits.Refill();
#pragma GCC unroll 3
    for (int i = 0; i < kStepsPerRefill; ++i) {
      const HuffmanStep step = table.Next(bits);
      block[place] = value;
      k += step.advance;
      place = kZigzag[k];
      value = bits.Take(step);
      if (k >= kLastCoefficient) {
        block[place] = value;
        return;
      }
      if (step.bits > kMostStepBits) break;
    }
  }
}

[[gnu::always_inline]] inline void SkipAcCoefficients(const HuffmanTable& table, ScanBits& bits) {
  // A full block has no end code, so near its end a skip might run into the next block.
  constexpr unsigned kSkipsEnd = kLastCoefficient - kMostSkipLead;
  unsigned k = 0;
  const auto step_once = [&]() __attribute__((always_inline)) {
    const HuffmanStep step = table.Next(bits);
    k += step.advance;
    bits.Drop(step.bits);
  };
  while (k < kSkipsEnd) {
    bits.Refill();
    for (int i = 0; i < kStepsPerRefill && k < kSkipsEnd; ++i) {
      const HuffmanSkip skip = table.skip(bits);
      if (skip.bits == 0) [[unlikely]] {
        step_once();
        break;
      }
      k += skip.advance;
      bits.Drop(skip.bits);
    }
  }
  while (k < kLastCoefficient) {
    bits.Refill();
    step_once();
  }
}

/// It stands in for libjpeg's data source, which is how libjpeg's call finds it.
class ScanDecoder final : public FastHuffman, public jpeg_source_mgr {
 public:
  ScanDecoder(jpeg_decompress_struct& jpeg, unsigned left, unsigned right)
      : jpeg_source_mgr(*jpeg.src), jpeg_(jpeg), bits_(nullptr) {
    Unstuff();
    for (int i = 0; i < jpeg.blocks_in_MCU; ++i) {
      const int member = jpeg.MCU_membership[i];
      const jpeg_component_info& component = *jpeg.cur_comp_info[member];
      auto& dc = dc_tables_[component.dc_tbl_no];
      auto& ac = ac_tables_[component.ac_tbl_no];
      if (!dc) dc.emplace(*jpeg.dc_huff_tbl_ptrs[component.dc_tbl_no], /*dc=*/true);
      if (!ac) ac.emplace(*jpeg.ac_huff_tbl_ptrs[component.ac_tbl_no], /*dc=*/false);
      blocks_[i] = {&*dc, &*ac, member, component.component_needed != 0};
    }
    const unsigned blocks_across = jpeg.comps_in_scan == 1 ? 1 : jpeg.max_h_samp_factor;
    const unsigned mcu_width = blocks_across * DCTSIZE * jpeg.scale_num / jpeg.scale_denom;
    first_column_ = left / mcu_width;
    last_column_ = (right - 1) / mcu_width;
    jpeg.src = this;
    jpeg.entropy->decode_mcu = Portable;
#ifdef __x86_64__
    if (__builtin_cpu_supports("bmi2")) jpeg.entropy->decode_mcu = WithBmi2;
#endif
  }

 private:
  struct Block {
    const HuffmanTable* dc;
    const HuffmanTable* ac;
    int component;
    bool needed;
  };

  static boolean Portable(j_decompress_ptr jpeg, JBLOCKROW* out) {
    static_cast<ScanDecoder*>(jpeg->src)->DecodeMcu(out);
    return TRUE;
  }
#ifdef __x86_64__
  /// Each step shifts by a variable, which is slow on x86 without these instructions.
  [[gnu::target("bmi2")]] static boolean WithBmi2(j_decompress_ptr jpeg, JBLOCKROW* out) {
    static_cast<ScanDecoder*>(jpeg->src)->DecodeMcu(out);
    return TRUE;
  }
#endif

  /// Copies the scan up to the end of the image, and notes where each restart interval ends.
  void Unstuff() {
    // More than one MCU can take, so that the end need only be looked for between them.
    constexpr size_t kPadding = D_MAX_BLOCKS_IN_MCU * DCTSIZE2 * 4 + 16;
    constexpr size_t kRestartMarkers = 8;
    data_.reserve(bytes_in_buffer + kPadding);
    const uint8_t* const end = next_input_byte + bytes_in_buffer;
    for (const uint8_t* at = next_input_byte;;) {
      const auto* const mark = static_cast<const uint8_t*>(std::memchr(at, 0xff, end - at));
      if (mark == nullptr || mark + 1 == end) throw IrregularScan();
      data_.insert(data_.end(), at, mark[1] == 0 ? mark + 1 : mark);
      at = mark + 2;
      if (mark[1] == 0) continue;
      ends_.push_back(data_.size());
      if (mark[1] == JPEG_EOI) break;
      if (mark[1] != JPEG_RST0 + (ends_.size() - 1) % kRestartMarkers) throw IrregularScan();
    }
    data_.resize(data_.size() + kPadding);
  }

  void StartInterval() {
    if (intervals_ == ends_.size()) throw IrregularScan();
    bits_ = ScanBits(&data_[intervals_ == 0 ? 0 : ends_[intervals_ - 1]]);
    end_ = &data_[ends_[intervals_++]];
    mcus_left_ = jpeg_.restart_interval > 0 ? jpeg_.restart_interval : SIZE_MAX;
    predictions_ = {};
  }

  /// `out` is null for the rows that are skipped.
  [[gnu::always_inline]] void DecodeMcu(JBLOCKROW* out) {
    if (mcus_left_ == 0) StartInterval();
    --mcus_left_;
    const bool wanted = out != nullptr && column_ >= first_column_ && column_ <= last_column_;
    if (++column_ == jpeg_.MCUs_per_row) column_ = 0;
    ScanBits bits = bits_;  // A local stays in registers.
    for (int i = 0; i < jpeg_.blocks_in_MCU; ++i) {
      const Block& block = blocks_[i];
      bits.Refill();
      const unsigned dc = predictions_[block.component] += bits.Take(block.dc->Next(bits));
      if (wanted && block.needed) {
        (*out[i])[0] = static_cast<JCOEF>(dc);
        ReadAcCoefficients(*block.ac, bits, *out[i]);
      } else {
        SkipAcCoefficients(*block.ac, bits);
      }
    }
    if (bits.end_of_taken() > end_) throw IrregularScan();
    bits_ = bits;
  }

  const jpeg_decompress_struct& jpeg_;
  std::array<std::optional<HuffmanTable>, NUM_HUFF_TBLS> dc_tables_, ac_tables_;
  std::array<Block, D_MAX_BLOCKS_IN_MCU> blocks_{};
  unsigned first_column_, last_column_, column_ = 0;

  std::vector<uint8_t> data_;
  std::vector<size_t> ends_;
  size_t intervals_ = 0, mcus_left_ = 0;
  ScanBits bits_;
  const uint8_t* end_ = nullptr;
  std::array<unsigned, MAX_COMPS_IN_SCAN> predictions_{};
};

}  // namespace

std::unique_ptr<FastHuffman> FastHuffman::Attach(jpeg_decompress_struct& jpeg, unsigned left,
                                                 unsigned right) {
  constexpr size_t kBytesThatRepayTables = 8 << 10;
  if (jpeg.src->bytes_in_buffer < kBytesThatRepayTables) return nullptr;
  // A scan whose coefficients do not start at 0 is lossless, and has no blocks.
  if (jpeg_has_multiple_scans(&jpeg) || jpeg.arith_code || jpeg.Ss != 0) return nullptr;
  return std::make_unique<ScanDecoder>(jpeg, left, right);
}

}  // namespace caffe::core

#else

namespace caffe::core {

std::unique_ptr<FastHuffman> FastHuffman::Attach(jpeg_decompress_struct&, unsigned, unsigned) {
  return nullptr;
}

}  // namespace caffe::core

#endif
