#pragma once

namespace caffe::core {

/// Whether this build has the tuned kernels for more than products. They come with oneDNN.
bool CpuHasTunedKernels();

/// Whether this build can multiply in bf16 on this processor: with oneDNN, and AVX-512 BF16.
bool CpuHasBf16();
/// Whether it has the int8 kernels, and for those AVX-512's products of bytes.
bool CpuHasInt8();
bool CpuHasVnni();

}  // namespace caffe::core
