// Loops for kernels that keep a coefficient or a sum for each channel, in any layout.
//
// Within one block of one image, the channels repeat with the period `block`. So that memory can be
// cut into rows of some whole number of periods, in all of which a position (a lane) has the same
// channel. With its coefficients spread over the lanes of a row, a kernel is a flat loop that fills
// any vector, whether the block is 1, 16, or all of 20 channels.
#pragma once

#include <algorithm>
#include <vector>

#include "caffe/backend/cpu/loops/parallel.hpp"
#include "caffe/backend/cpu/loops/prefetch.hpp"
#include "caffe/base/tensor_desc.hpp"

namespace caffe::core::cpu {

/// Cuts a tensor that is not empty into tiles: each of its blocks into the same `parts()`. The cut
/// does not depend on the number of threads, so sums do not either.
class ChannelTiles {
 public:
  class Tile;

  /// With `by_image`, no part has pixels of two images.
  explicit ChannelTiles(const TensorDesc& desc, bool by_image = false);

  int64_t channels() const { return at_.channels; }
  /// The number of elements in one channel.
  int64_t members() const { return at_.batch * at_.pixels; }
  int64_t parts() const { return CeilDiv(at_.batch, images_) * pieces_; }
  /// The number of one channel's elements that are in `part`.
  int64_t PartSize(int64_t part) const;

  /// The size of a table with a sum for each part and channel.
  int64_t table_size() const { return parts() * channels(); }
  /// Adds all parts of such a table into its first, for the channels [begin, end).
  void Total(double* table, int64_t begin, int64_t end) const;

  /// Calls `body(tile)` for each tile, in parallel.
  template <typename Body>
  void ForEach(const Body& body) const;
  /// Calls `first(tile)` for each tile of some channels, then `between(begin, end)` for those
  /// channels, then `second(tile)`. Where threads can share out the blocks, it goes block by block,
  /// so that the second sweep finds its tiles in the cache.
  template <typename First, typename Between, typename Second>
  void SweepTwice(const First& first, const Between& between, const Second& second) const;

 private:
  Indexer at_;
  int64_t width_;   // Of a row.
  int64_t images_;  // In a part; 1 if an image has several pieces.
  int64_t pieces_;  // Of an image.
  int64_t piece_pixels_;
};

class ChannelTiles::Tile {
 public:
  /// A tile has this many rows of scratch memory, which a kernel names by their slots.
  static constexpr int kSlots = 6;

  Tile(const ChannelTiles& tiles, int64_t index, float* scratch);

  /// Its channels are [first_channel, end_channel), and its rows start with the first.
  int64_t first_channel() const { return first_channel_; }
  int64_t end_channel() const { return end_channel_; }
  int64_t part() const { return part_; }

  /// Calls `visit(offset, length)` for each row. An image's last one may be short.
  template <typename Visit>
  void ForEachRow(const Visit& visit) const {
    const Indexer& at = tiles_.at_;
    const int64_t width = tiles_.width_;
    for (int64_t image = 0; image < images_; ++image) {
      const int64_t start = start_ + image * at.blocks * at.pixels * at.block;
      for (int64_t done = 0; done < length_; done += width) {
        visit(start + done, std::min(width, length_ - done));
      }
    }
  }

  /// Prefetches the same row of the next block, for a second sweep that leaves memory idle.
  void FetchNextBlock(const float* row, int64_t length) const {
    if (tiles_.at_.blocks > 1)
      PrefetchRange<PrefetchToRead>(row + tiles_.at_.pixels * tiles_.at_.block, length);
  }

  float* Scratch(int slot) const { return scratch_ + slot * tiles_.width_; }
  float* Zeros(int slot) const;
  /// A row with each lane's entry of `per_channel`. It is 0 for padding, and if that is null.
  const float* Broadcast(int slot, const float* per_channel) const;
  /// Adds up the lanes of each channel, and stores that in this part's row of `table`.
  void ReduceLanes(const float* lanes, double* table) const;

 private:
  const ChannelTiles& tiles_;
  float* scratch_;
  int64_t part_, first_channel_, end_channel_;
  int64_t start_, length_, images_;
};

template <typename Body>
void ChannelTiles::ForEach(const Body& body) const {
  ParallelFor(parts() * at_.blocks, members() * channels(), [&](int64_t begin, int64_t end) {
    std::vector<float> scratch(Tile::kSlots * width_);
    for (int64_t index = begin; index < end; ++index) body(Tile(*this, index, scratch.data()));
  });
}

template <typename First, typename Between, typename Second>
void ChannelTiles::SweepTwice(const First& first, const Between& between,
                              const Second& second) const {
  const int threads = ThreadsForElements(members() * channels());
  // The slowest thread may have a tenth more than its share.
  if (10 * RoundUp(at_.blocks, threads) > 11 * at_.blocks) {
    ForEach(first);
    between(0, channels());
    return ForEach(second);
  }
  ParallelFor(at_.blocks, members() * channels(), [&](int64_t begin, int64_t end) {
    std::vector<float> scratch(Tile::kSlots * width_);
    for (int64_t block = begin; block < end; ++block) {
      const auto sweep = [&](const auto& body) {
        for (int64_t part = 0; part < parts(); ++part)
          body(Tile(*this, part * at_.blocks + block, scratch.data()));
      };
      sweep(first);
      between(block * at_.block, std::min((block + 1) * at_.block, channels()));
      sweep(second);
    }
  });
}

/// For a kernel that sums a tensor's rows.
inline void AddRow(const float* row, int64_t length, float* sums) {
#pragma omp simd
  for (int64_t i = 0; i < length; ++i) sums[i] += row[i];
}

}  // namespace caffe::core::cpu
