#include "caffe/backend/cpu/loops/channel_tiles.hpp"

#include <numeric>

namespace caffe::core::cpu {

ChannelTiles::ChannelTiles(const TensorDesc& desc, bool by_image) : at_(desc.indexer()) {
  // A tile stays in the cache from one sweep to the next, and a lane adds up so few terms that
  // float holds their sum well. Beyond a tile, sums are doubles.
  constexpr int64_t kRowWidth = 128;
  constexpr int64_t kTileElements = 16384;
  constexpr int64_t kMinRows = 32;
  constexpr int64_t kWidestVector = 16;

  if (desc.channels_last()) {
    const int64_t images = by_image ? at_.batch : 1;
    at_ = {images, at_.channels, at_.batch / images * at_.pixels, at_.channels, 1};
  }
  const int64_t period = at_.block < kRowWidth ? std::lcm(at_.block, kWidestVector) : at_.block;
  width_ = std::min(RoundUp(kRowWidth, period), at_.pixels * at_.block);

  const int64_t rows = std::clamp(kTileElements / width_, kMinRows, kTileElements / kRowWidth);
  const int64_t image_rows = CeilDiv(at_.pixels * at_.block, width_);
  images_ = by_image ? 1 : std::max<int64_t>(rows / image_rows, 1);
  piece_pixels_ = CeilDiv(image_rows, CeilDiv(image_rows, rows)) * (width_ / at_.block);
  pieces_ = CeilDiv(at_.pixels, piece_pixels_);
}

int64_t ChannelTiles::PartSize(int64_t part) const {
  return std::min(images_, at_.batch - part / pieces_ * images_) *
         std::min(piece_pixels_, at_.pixels - part % pieces_ * piece_pixels_);
}

void ChannelTiles::Total(double* table, int64_t begin, int64_t end) const {
  for (int64_t part = 1; part < parts(); ++part) {
    const double* sums = table + part * channels();
    for (int64_t c = begin; c < end; ++c) table[c] += sums[c];
  }
}

ChannelTiles::Tile::Tile(const ChannelTiles& tiles, int64_t index, float* scratch)
    : tiles_(tiles), scratch_(scratch), part_(index / tiles.at_.blocks) {
  const Indexer& at = tiles.at_;
  const int64_t image = part_ / tiles.pieces_ * tiles.images_;
  const int64_t pixel = part_ % tiles.pieces_ * tiles.piece_pixels_;
  first_channel_ = index % at.blocks * at.block;
  end_channel_ = std::min(first_channel_ + at.block, at.channels);
  start_ = at(image, first_channel_, pixel);
  length_ = std::min(tiles.piece_pixels_, at.pixels - pixel) * at.block;
  images_ = std::min(tiles.images_, at.batch - image);
}

float* ChannelTiles::Tile::Zeros(int slot) const {
  std::fill_n(Scratch(slot), tiles_.width_, 0.0F);
  return Scratch(slot);
}

const float* ChannelTiles::Tile::Broadcast(int slot, const float* per_channel) const {
  if (per_channel == nullptr) return Zeros(slot);
  float* lanes = Scratch(slot);
  float* padding = std::copy(per_channel + first_channel_, per_channel + end_channel_, lanes);
  std::fill(padding, lanes + tiles_.at_.block, 0.0F);
  for (int64_t done = tiles_.at_.block; done < tiles_.width_; done *= 2) {
    std::copy_n(lanes, std::min(done, tiles_.width_ - done), lanes + done);
  }
  return lanes;
}

void ChannelTiles::Tile::ReduceLanes(const float* lanes, double* table) const {
  double* sums = table + part_ * tiles_.channels() + first_channel_;
  for (int64_t c = 0; c < end_channel_ - first_channel_; ++c) {
    double sum = 0;
    for (int64_t lane = c; lane < tiles_.width_; lane += tiles_.at_.block) sum += lanes[lane];
    sums[c] = sum;
  }
}

}  // namespace caffe::core::cpu
