// Where the input pipeline gets its records.
#pragma once

#include <limits>
#include <memory>
#include <string>
#include <string_view>

#include "caffe/data/decode/sample.hpp"

namespace caffe::core {

struct Record {
  /// Its number in the Source.
  int64_t entry = 0;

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
  /// The names that the labels stand for, if the source has any.
  virtual std::vector<std::string> classes() const { return {}; }
};

/// Without `any_order`, going back to an earlier record is slow. The records are Datums, or with
/// `annotated` AnnotatedDatums.
std::unique_ptr<Source> OpenDatabase(const DataParameter& param, Channels channels, bool any_order,
                                     const AnnotatedDataParameter* annotated = nullptr);
std::unique_ptr<Source> OpenImageList(const ImageDataParameter& param);

}  // namespace caffe::core
