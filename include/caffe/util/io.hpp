// Reading and writing messages, images and Datums.
#pragma once

#include <google/protobuf/message.h>

#include <iomanip>

#include "caffe/common.hpp"
#include "caffe/proto/caffe.pb.h"
#include "caffe/util/format.hpp"

namespace caffe {

using google::protobuf::Message;  // NOLINT(misc-unused-using-decls): part of Caffe's API.

/// Creates an empty folder under the system's temporary one. The caller removes it.
void MakeTempDir(string* path);
/// A path that does not exist yet, in a temporary folder of this process.
void MakeTempFilename(string* path);

// Messages. Every failure is a FileError, except that the readers which return bool answer bad
// content by logging the error and returning false.

bool ReadProtoFromTextFile(const string& file, Message* message);
void ReadProtoFromTextFileOrDie(const string& file, Message* message);
bool ReadProtoFromBinaryFile(const string& file, Message* message);
void ReadProtoFromBinaryFileOrDie(const string& file, Message* message);

/// `file` is replaced in one step, once the new content is on disk; a failure leaves it as it was.
void WriteProtoToTextFile(const Message& message, const string& file);
void WriteProtoToBinaryFile(const Message& message, const string& file);

// Images: JPEG, PNG, BMP and PNM, known by their content. Pixels are bytes, gray or BGR. An image
// is resized if `height` and `width` are both positive.

/// Logs the reason and returns an empty matrix if the image cannot be read.
cv::Mat ReadImageToCVMat(const string& file, int height, int width, bool is_color = true);
cv::Mat ReadImageToCVMat(const string& file, bool is_color = true);

/// With an `encoding` ("jpg", "png"), the Datum holds an image file in place of pixels.
/// Logs the reason and returns false if the image cannot be read.
bool ReadImageToDatum(const string& file, int label, int height, int width, bool is_color,
                      const string& encoding, Datum* datum);
inline bool ReadImageToDatum(const string& file, int label, int height, int width, bool is_color,
                             Datum* datum) {
  return ReadImageToDatum(file, label, height, width, is_color, "", datum);
}
inline bool ReadImageToDatum(const string& file, int label, int height, int width, Datum* datum) {
  return ReadImageToDatum(file, label, height, width, true, datum);
}
inline bool ReadImageToDatum(const string& file, int label, bool is_color, Datum* datum) {
  return ReadImageToDatum(file, label, 0, 0, is_color, datum);
}
inline bool ReadImageToDatum(const string& file, int label, Datum* datum) {
  return ReadImageToDatum(file, label, true, datum);
}
inline bool ReadImageToDatum(const string& file, int label, const string& encoding, Datum* datum) {
  return ReadImageToDatum(file, label, 0, 0, true, encoding, datum);
}
/// Without this overload, a literal encoding would be taken for `is_color`.
inline bool ReadImageToDatum(const string& file, int label, const char* encoding, Datum* datum) {
  return ReadImageToDatum(file, label, string(encoding), datum);
}

/// Stores the file's bytes as an encoded Datum. Logs the reason and returns false on failure.
bool ReadFileToDatum(const string& file, int label, Datum* datum);
inline bool ReadFileToDatum(const string& file, Datum* datum) {
  return ReadFileToDatum(file, -1, datum);
}

/// Decodes an encoded Datum; `Native` keeps the image's own channels, alpha included.
/// Throws Error if the Datum is not encoded, or its image is damaged.
cv::Mat DecodeDatumToCVMat(const Datum& datum, bool is_color);
cv::Mat DecodeDatumToCVMatNative(const Datum& datum);
/// The same, in place. Returns false, and does nothing, if the Datum is not encoded.
bool DecodeDatum(Datum* datum, bool is_color);
bool DecodeDatumNative(Datum* datum);

/// Stores a matrix of bytes channel by channel. The label stays.
void CVMatToDatum(const cv::Mat& image, Datum* datum);

}  // namespace caffe
