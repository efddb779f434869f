// Where the input pipeline gets its records.
#pragma once

#include <functional>
#include <limits>
#include <memory>
#include <string>
#include <string_view>

#include "caffe/data/decode/sample.hpp"
#include "caffe/proto/caffe.pb.h"

namespace caffe::core {

class Transform;

/// The settings that Data and ImageData share.
struct LoaderOptions {
  int batch_size = 1;
  /// The most that may work at once. The batches do not depend on it.
  int threads = 1;
  DataParameter::Decoder decoder = DataParameter::AUTO;
  float nvjpeg_share = 1;
  bool cache = false;
  bool skip_corrupt = false;
};

struct Record {
  /// Its number in the Source.
  int64_t entry = 0;
  /// The layer's seed and the record's place in its batch, for a Source that draws at random.
  uint64_t seed = 0;
  int slot = 0;

  // For the Source's own use.
  std::string key;
  std::string_view mapped;
  std::string copied;
};

/// At least one record, numbered from 0.
class Source {
 public:
  static constexpr int64_t kAll = std::numeric_limits<int64_t>::max();

  virtual ~Source() = default;

  /// The number of records, or `limit` if there are more. A database may have to be walked that
  /// far.
  virtual int64_t CountUpTo(int64_t limit) = 0;
  /// Does that part of reading `record.entry` which only one thread can do.
  virtual void Locate(Record& record) {}

  // Any number of threads may call these at once.

  /// The result may point into `record`.
  virtual Payload Read(Record& record) const = 0;
  /// How image files are to be decoded.
  virtual Channels channels() const = 0;
  /// For errors, after Read: `train_lmdb, key "00000042"` or `list.txt:7 (cat.jpg)`.
  virtual std::string Describe(const Record& record) const = 0;
  /// The path of its database, list or folder.
  virtual std::string name() const { return ""; }
  /// The names that the labels stand for, if the source has any.
  virtual std::vector<std::string> classes() const { return {}; }
  /// Whether any record is of the class at this index of classes().
  virtual bool HasLabel(int label) const { return true; }
  /// The setting that keeps its images in memory.
  virtual const char* cache_setting() const { return "cache"; }

  /// Decodes what Read gave for `record`, and logs any damage. The boxes turn with the image.
  Sample DecodeRecord(const Record& record, Payload& payload) const;
};

/// Turns the value of a database's record into a Payload, which may point into that value.
using RecordParser = std::function<Payload(std::string_view)>;

/// Without `any_order`, going back to an earlier record is slow.
std::unique_ptr<Source> OpenDatabase(const DataParameter& param, Channels channels, bool any_order,
                                     const RecordParser& parse = ParseDatum);
std::unique_ptr<Source> OpenImageList(const ImageDataParameter& param);
/// The same for these files, in place of the `source` of `param`.
std::unique_ptr<Source> OpenImageFiles(const ImageDataParameter& param,
                                       const std::vector<std::string>& paths);
/// Lines of an image and then its mask, a label for all its pixels, or nothing, as `label_type`
/// says. With `edges`, a mask is a gray picture, whose lighter half is the label 1.
std::unique_ptr<Source> OpenMaskList(const ImageDataParameter& param, bool edges);
/// Lines of an image and then six numbers for each object: its class, its box, and whether it is
/// difficult.
std::unique_ptr<Source> OpenBoxList(const ImageDataParameter& param);
/// WindowData's endless random windows, warped and normalised, with values of type `dtype`.
/// `transform` supplies the mean.
std::unique_ptr<Source> OpenWindows(const LayerParameter& layer, const Transform& transform,
                                    DType dtype);

}  // namespace caffe::core
