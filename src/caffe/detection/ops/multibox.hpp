// The ops of the single-shot detector (Liu et al., "SSD: single shot multibox detector").
#pragma once

#include "caffe/detection/ops/boxes.hpp"
#include "caffe/ops/loss/softmax.hpp"

namespace caffe::core {

/// -> 2 x rows x columns x sizes x 4: a box of each size around each cell, and then the variances
/// of each box. All lengths are shares of the image's.
struct PriorBoxes {
  static constexpr std::string_view kName = "PriorBoxes";
  struct Size {
    double width, height;
  };
  struct Grid {
    int rows, columns;
    Size step;
    bool clip;
    float variance[4];
  };
  /// One of a cell's priors. Its centre is in steps from the cell's corner.
  struct Prior {
    Size size;
    double x, y;
  };
  Grid grid;
  std::vector<Prior> priors;
};

/// offsets (images x priors x 4, or x classes x 4), scores (images x priors x classes), priors,
/// objects -> loss, divisor, roles. The objects are rows of ObjectColumn, after one row that starts
/// with their number. A prior's role is the row of its object, kNegative, or less if it has no
/// loss. Grad: the four inputs, dloss, divisor, roles -> doffsets?, dscores?.
struct MultiBoxLoss {
  static constexpr std::string_view kName = "MultiBoxLoss";
  enum In { kOffsets, kScores, kPriors, kObjects, kLossGradient, kSavedDivisor, kSavedRoles };
  enum Out { kLoss, kDivisor, kRoles };
  static constexpr int kNegative = -1;

  struct Matching {
    /// Once each object has a prior, each other prior takes its best object, if it overlaps so
    /// much.
    float threshold;
    /// Whether objects are matched with the priors themselves, and not with the predicted boxes.
    bool by_prior;
    bool takes_difficult, skips_crossing;
    /// Every object is of the class after the background's.
    bool agnostic;
  };
  /// The numbers are MultiBoxLossParameter's.
  enum class Choice { kAll, kHardestNegatives, kHardest };
  struct Mining {
    Choice choice;
    float negatives_per_match, negative_overlap;
    int sample_size;
    /// Above 0, a prior that overlaps a harder one by more is passed over.
    float nms_threshold;
    int nms_top_k;
    bool nms_by_prior;
  };

  int images, priors, classes, background;
  bool box_per_class;
  BoxCode code;
  /// Whether the variances divide the error, and not the target.
  bool scales_error;
  /// Gives no error to an edge in which the matched box lies beyond the image.
  bool inside_only;
  bool smooth_l1, logistic;
  float box_weight, class_weight;
  Matching matching;
  Mining mining;
  LossDivisor divisor;

  void Differentiate(Tape& tape) const {
    if (tape.dy() == kAbsent) return;
    tape.Emit(Grad<MultiBoxLoss>{*this},
              {tape.in(kOffsets), tape.in(kScores), tape.in(kPriors), tape.in(kObjects), tape.dy(),
               tape.out(kDivisor), tape.out(kRoles)},
              {kOffsets, kScores});
  }
};

}  // namespace caffe::core
