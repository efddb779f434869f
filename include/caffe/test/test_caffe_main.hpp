// GoogleTest fixtures that run the tests of your own layers in each element type, on each device.
#pragma once

#include <gtest/gtest.h>

#include <cstdio>
#include <cstdlib>

#include "caffe/common.hpp"

// NOLINTNEXTLINE(misc-unused-using-decls): tests written for Caffe take these for granted.
using std::cout, std::endl;

namespace caffe {

template <typename T, Caffe::Brew kMode>
struct DtypeOnDevice {
  using Dtype = T;
  static constexpr Caffe::Brew device = kMode;
};

template <typename T>
struct CPUDevice : DtypeOnDevice<T, Caffe::CPU> {};

/// Sets Caffe::mode() for the length of a test, and skips a test on the GPU if there is none.
template <typename Target>
class MultiDeviceTest : public ::testing::Test {
 public:
  using Dtype = typename Target::Dtype;

 protected:
  // Not in SetUp, which subclasses override without calling it.
  MultiDeviceTest() { Enter(); }
  ~MultiDeviceTest() override { Caffe::set_mode(mode_before_); }

 private:
  static void Enter() {
#ifndef CPU_ONLY
    int gpus = 0;
    if (Target::device == Caffe::GPU && (cudaGetDeviceCount(&gpus) != cudaSuccess || gpus == 0)) {
      GTEST_SKIP() << "needs a GPU";
    }
#endif
    Caffe::set_mode(Target::device);
  }

  Caffe::Brew mode_before_ = Caffe::mode();
};

template <typename T>
class CPUDeviceTest : public MultiDeviceTest<CPUDevice<T>> {};

using TestDtypes = ::testing::Types<float, double>;

#ifdef CPU_ONLY

using TestDtypesAndDevices = ::testing::Types<CPUDevice<float>, CPUDevice<double>>;

#else

template <typename T>
struct GPUDevice : DtypeOnDevice<T, Caffe::GPU> {};

template <typename T>
class GPUDeviceTest : public MultiDeviceTest<GPUDevice<T>> {};

using TestDtypesAndDevices =
    ::testing::Types<CPUDevice<float>, CPUDevice<double>, GPUDevice<float>, GPUDevice<double>>;

#endif  // CPU_ONLY

}  // namespace caffe
