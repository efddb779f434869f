#pragma once

#include "caffe/proto/caffe.pb.h"

namespace caffe::core {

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

}  // namespace caffe::core
