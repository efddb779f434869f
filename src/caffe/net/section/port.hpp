#pragma once

#include <compare>
#include <optional>
#include <utility>

#include "caffe/blob.hpp"

namespace caffe::core {

/// The memory outside a section's graph that a PortId stands for.
struct Port {
  enum class Kind { kData, kDiff, kParam, kParamDiff, kKey, kFolded };
  /// What identifies a port in any graph of the same layers.
  struct Key {
    bool written;  // First, so that inputs sort before results.
    Kind kind;
    const BlobBase* blob;
    int layer, param;

    auto operator<=>(const Key&) const = default;  // NOLINT(modernize-use-nullptr)
  };

  Kind kind;
  int layer = 0;
  /// The blob of kData and kDiff. Parameters go by layer and index, as users may replace them.
  const BlobBase* blob = nullptr;
  int param = 0;
  /// For kData and kParam: whether the forward pass writes it rather than reads it.
  bool written = false;
  /// For an input that the section overwrites in place: the first layer to do so, and its top.
  std::optional<std::pair<int, int>> overwriter;
  /// For kParamDiff: whether another port of the section adds to the same memory.
  bool contended = false;
  Storage* folded = nullptr;

  /// Whether it stands for the data of a blob or of a parameter.
  bool is_data() const { return kind == Kind::kData || kind == Kind::kParam; }
  Key key() const { return {written, kind, blob, blob != nullptr ? 0 : layer, param}; }
};

}  // namespace caffe::core
