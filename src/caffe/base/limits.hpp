// The limits on what files may declare. docs/reference/formats.md states them.
#pragma once

#include <cstddef>

namespace caffe::core {

/// Of text files, images and binary messages. It is Protocol Buffers' own.
inline constexpr size_t kMostFileBytes = (size_t{1} << 31) - 1;
/// In a net or a file of weights. The steps of a recurrent layer count as layers do.
inline constexpr int kMostLayers = 1'000'000;
/// Of a layer's or blob's name. The names of a Split's tops repeat both.
inline constexpr size_t kLongestName = 4096;
/// Of blocks in a prototxt, and of an annotation file.
inline constexpr int kDeepestNesting = 100;
inline constexpr int kMostTextBlocks = 10 * kMostLayers;
/// In a net's state.
inline constexpr int kMostStages = 1000;
/// Of a Data or ImageData layer, which keeps some hundred bytes for each item.
inline constexpr int kLargestBatch = 1 << 24;
/// Batches that a data layer reads ahead.
inline constexpr int kMostPrefetch = 10'000;

}  // namespace caffe::core
