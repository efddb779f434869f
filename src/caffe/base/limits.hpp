// The limits on what files may declare. docs/reference/formats.md states them.
#pragma once

#include <cstddef>

namespace caffe::core {

/// The size limit of text files, images and binary messages. It is Protocol Buffers' own.
inline constexpr size_t kMostFileBytes = (size_t{1} << 31) - 1;
/// The most layers in a net or a file of weights. Each step of a recurrent layer counts as one.
inline constexpr int kMostLayers = 1'000'000;
/// The longest name of a layer or a blob. The names of a Split's tops contain one of each.
inline constexpr size_t kLongestName = 4096;
/// The deepest nesting of blocks in a prototxt, and of elements in an annotation file.
inline constexpr int kDeepestNesting = 100;
inline constexpr int kMostTextBlocks = 10 * kMostLayers;
/// The most stages in a net's state.
inline constexpr int kMostStages = 1000;
/// The largest batch of a Data or ImageData layer, which keeps some hundred bytes for each item.
inline constexpr int kLargestBatch = 1 << 24;
/// The most batches that a data layer may read ahead.
inline constexpr int kMostPrefetch = 10'000;

}  // namespace caffe::core
