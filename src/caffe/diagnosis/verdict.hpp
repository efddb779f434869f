// What `caffe verify` found, and how it is printed.
#pragma once

#include <optional>
#include <string>
#include <vector>

namespace caffe::core {

/// How far a tensor is from the other configuration's, relative to its size.
struct Deviation {
  std::string what;
  double error = 0;
  double bound = 0;

  bool within() const { return error <= bound; }
  /// Whether even zeros in the tensor's place would pass.
  bool unbounded() const { return bound >= 1; }
};

struct LayerVerdict {
  std::string name, type;
  /// The layer by itself, on the same operands: its tensor that is closest to its bound.
  std::optional<Deviation> forward, backward;
  /// The gradient of its parameters, from the whole net's plan.
  std::optional<Deviation> in_plan;
  std::string note;
};

struct Verdict {
  std::vector<LayerVerdict> layers;
  /// The plans' outputs and, in the order in which they are computed, all their gradients.
  std::vector<Deviation> inference, training, gradients;
  std::vector<std::string> notes;

  /// The first that is out of bounds, in words: a layer before a plan. Empty if there is none.
  std::string FirstFailure() const;
  /// The tables and the notes.
  std::vector<std::string> Lines() const;
};

}  // namespace caffe::core
