#pragma once

namespace caffe::core {

/// 22809 is 2.28.9. It is 0 in a build without NCCL.
int CompiledNcclVersion();
/// Loads NCCL. Throws DeviceError if that fails.
int LoadedNcclVersion();

}  // namespace caffe::core
