// The checks and log lines that layers of data and of boxes share when they are set up.
#pragma once

#include <climits>
#include <cmath>
#include <initializer_list>

#include "caffe/base/limits.hpp"
#include "caffe/blob.hpp"
#include "caffe/data_position.hpp"
#include "caffe/proto/caffe.pb.h"

namespace caffe::core {

/// Far beyond any real setting, and small enough that sums of sizes cannot overflow.
inline constexpr uint32_t kMostPixelsAcross = 1 << 20;

inline void RequireWithin(const char* message, const char* field, double value, double least,
                          double most) {
  if (value >= least && value <= most) return;
  throw Error(field, " in ", message, " is ", value, "; it must be from ", least, " to ", most);
}

/// Returns `value`.
inline double RequirePositive(const char* field, double value) {
  if (value > 0 && std::isfinite(value)) return value;
  throw Error(field, " is ", value, "; it must be positive");
}

/// `value` as an int. Throws Error, naming `field`, unless it is from 1 to `most`.
inline int PositiveSize(const char* field, int64_t value, int most = INT_MAX) {
  if (value < 1 || value > most) {
    throw Error(field, " is ", value, "; it must be from 1 to ", value < 1 ? "" : "the limit of ",
                most);
  }
  return static_cast<int>(value);
}

inline void RequireValid(const DataPosition& position) {
  constexpr int64_t kMostRecords = int64_t{1} << 60;
  if (position.records < 0 || position.records > kMostRecords) {
    throw Error("cannot seek to record ", position.records, "; positions run from 0 to ",
                kMostRecords);
  }
}

/// Warns of each of `fields` that is set in `message`, a part of `layer`, but has no effect there.
inline void WarnOfIgnored(const LayerParameter& layer, const google::protobuf::Message& message,
                          std::initializer_list<const char*> fields, const char* advice) {
  for (const char* name : fields) {
    const auto* field = message.GetDescriptor()->FindFieldByName(name);
    LOG_IF(WARNING, Caffe::root_solver() && message.GetReflection()->HasField(message, field))
        << "Layer " << layer.name() << " ignores " << field->full_name() << "; " << advice;
  }
}

inline void LogOutputSize(const BlobBase& top) {
  LOG_IF(INFO, Caffe::root_solver()) << "output data size: " << top.num() << ',' << top.channels()
                                     << ',' << top.height() << ',' << top.width();
}

}  // namespace caffe::core
