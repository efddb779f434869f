#pragma once

#include "caffe/test/test_caffe_main.hpp"

namespace caffe {

/// Names the suites over TestDtypesAndDevices, so that those on the GPU have "Gpu" in their names.
struct DeviceNames {
  template <typename Target>
  static string GetName(int /*index*/) {
    return Text(Target::device == Caffe::GPU ? "Gpu" : "Cpu",
                sizeof(typename Target::Dtype) == 4 ? "Float" : "Double");
  }
};

}  // namespace caffe
