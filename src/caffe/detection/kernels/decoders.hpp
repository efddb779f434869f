// How each detector's raw outputs stand for scored boxes, on the CPU and the GPU. A decoder has
//
//   places               How many places of an image may have a box.
//   lists                Into how many lists an image's boxes go. Each is suppressed by itself.
//   Offer(image, place, offer)   Calls offer(list, score) for the candidates at a place.
//   Decode(image, list, place)   Returns one of those.
#pragma once

#include "caffe/detection/layers/detections.hpp"

namespace caffe::core {

/// A place is a prior, and a list a class.
struct SsdDecoder {
  int places, lists;
  const float *offsets, *scores, *priors;
  float least_score;
  int background;
  BoxCode code;
  bool box_per_class, uses_variances, clips;

  template <typename Take>
  CAFFE_HOST_DEVICE void Offer(int image, int place, Take offer) const {
    const float* own = scores + (int64_t{image} * places + place) * lists;
    for (int c = 0; c < lists; ++c) {
      if (own[c] > least_score && c != background) offer(c, own[c]);
    }
  }

  CAFFE_HOST_DEVICE Detection Decode(int image, int list, int place) const {
    const int64_t prior = int64_t{image} * places + place, scored = prior * lists + list;
    const Box box = DecodeBox(code, Box::At(priors + 4 * int64_t{place}),
                              offsets + 4 * (box_per_class ? scored : prior),
                              uses_variances ? priors + 4 * (int64_t{places} + place) : nullptr);
    return {scores[scored], place, list, clips ? box.Clipped() : box};
  }
};

/// The places go by scale, then by cell, then by anchor. A box has only its best class: the others
/// would not survive the suppression, which compares all classes.
struct YoloDecoder {
  /// Each anchor's channels: x, y, width, height, whether there is an object, and then its class.
  static constexpr int kPresence = 4, kBoxChannels = 5;
  struct Anchor {
    /// The bottom of its scale, and the first of that scale's places.
    const float* values;
    int rows, columns, first_place;
    /// Its own size and that of a cell, in pixels.
    float width, height, cell_size;
  };

  int places, lists = 1;
  /// By scale, `per_scale` for each.
  const Anchor* anchors;
  int per_scale, classes;
  float least_score;

  template <typename Take>
  CAFFE_HOST_DEVICE void Offer(int image, int place, Take offer) const {
    const Prediction at = Find(image, place);
    if (!(at.Squashed(kPresence) > least_score)) return;
    if (const float score = at.Score(BestClass(at)); score > least_score) offer(0, score);
  }

  CAFFE_HOST_DEVICE Detection Decode(int image, int /*list*/, int place) const {
    const Prediction at = Find(image, place);
    const Anchor& anchor = at.anchor;
    const auto columns = static_cast<float>(anchor.columns), rows = static_cast<float>(anchor.rows);
    const int y = at.cell / anchor.columns, x = at.cell % anchor.columns, best = BestClass(at);
    return {at.Score(best), place, best + 1,
            Box::Around((static_cast<float>(x) + at.Squashed(0)) / columns,
                        (static_cast<float>(y) + at.Squashed(1)) / rows,
                        std::exp(at.Channel(2)) * anchor.width / (anchor.cell_size * columns),
                        std::exp(at.Channel(3)) * anchor.height / (anchor.cell_size * rows))};
  }

  struct Prediction {
    Anchor anchor;
    int cell;
    const float* first;

    CAFFE_HOST_DEVICE float Channel(int c) const { return first[c * anchor.rows * anchor.columns]; }
    CAFFE_HOST_DEVICE float Squashed(int c) const { return 1 / (1 + std::exp(-Channel(c))); }
    CAFFE_HOST_DEVICE float Score(int c) const {
      return Squashed(kPresence) * Squashed(kBoxChannels + c);
    }
  };

  CAFFE_HOST_DEVICE Prediction Find(int image, int place) const {
    const Anchor* scale = anchors;
    while (place - scale->first_place >= scale->rows * scale->columns * per_scale)
      scale += per_scale;
    const int cell = (place - scale->first_place) / per_scale, a = place % per_scale;
    const int plane = (image * per_scale + a) * (kBoxChannels + classes);
    return {scale[a], cell, scale->values + plane * scale->rows * scale->columns + cell};
  }

  CAFFE_HOST_DEVICE int BestClass(const Prediction& at) const {
    int best = 0;
    float highest = at.Channel(kBoxChannels);
    for (int c = 1; c < classes; ++c) {
      const float score = at.Channel(kBoxChannels + c);
      if (!(score > highest)) continue;
      best = c;
      highest = score;
    }
    return best;
  }
};

/// Faster R-CNN's regions. The places go by cell, then by anchor.
struct ProposalDecoder {
  int places, lists = 1;
  const float *scores, *offsets;
  /// Rows of an image's height, width, and one scale or that of its height and its width.
  const float* infos;
  int info_rows, info_columns;
  /// Those of the first cell.
  const Box* anchors;
  int anchor_count, columns;
  int64_t stride;
  float least_side;

  template <typename Take>
  CAFFE_HOST_DEVICE void Offer(int image, int place, Take offer) const {
    const Detection region = Decode(image, 0, place);
    const float* info = Info(image);
    if (region.box.side(0, 1) >= least_side * info[info_columns > 3 ? 3 : 2] &&
        region.box.side(1, 1) >= least_side * info[2] && !std::isnan(region.score)) {
      offer(0, region.score);
    }
  }

  CAFFE_HOST_DEVICE Detection Decode(int image, int /*list*/, int place) const {
    const int cells = places / anchor_count, cell = place / anchor_count, a = place % anchor_count;
    const int row = cell / columns, column = cell % columns;
    Box anchor = anchors[a];
    float shift[4];
    for (int i = 0; i < 4; ++i) {
      anchor.edge[i] += static_cast<float>((i % 2 == 0 ? column : row) * stride);
      shift[i] = offsets[4 * image * places + (4 * a + i) * cells + cell];
    }
    const Box box = DecodeBox<float>(BoxCode::kCenterSize, anchor, shift, nullptr);
    return {scores[(2 * image + 1) * places + a * cells + cell], place, 0,
            box.Clipped(Info(image)[1] - 1, Info(image)[0] - 1)};
  }

  CAFFE_HOST_DEVICE const float* Info(int image) const {
    return infos + image % info_rows * info_columns;
  }
};

}  // namespace caffe::core
