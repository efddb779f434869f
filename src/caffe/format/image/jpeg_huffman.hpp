// Most of libjpeg's time goes into Huffman codes, and for a crop it spends as long on the blocks
// that it drops as on those that it keeps. This decoder takes that one stage over.
#pragma once

#include <memory>

struct jpeg_decompress_struct;

namespace caffe::core {

/// Thrown through libjpeg when the data is not as the standard has it. Decode the file again
/// without FastHuffman, so that libjpeg decides what that means.
struct IrregularScan {};

class FastHuffman {
 public:
  /// Call after jpeg_start_decompress, and keep the result while `jpeg` decodes. Only output
  /// columns `left` to `right` - 1 get their coefficients. Null if the file is small, or has
  /// several scans or another coding, or if libjpeg came without jpegint.h, which gives access to
  /// the stage.
  static std::unique_ptr<FastHuffman> Attach(jpeg_decompress_struct& jpeg, unsigned left,
                                             unsigned right);
  virtual ~FastHuffman() = default;
};

}  // namespace caffe::core
