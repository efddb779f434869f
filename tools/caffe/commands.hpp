// The commands of the `caffe` program, and the flags that several of them share.
#pragma once

#include "caffe/caffe.hpp"

DECLARE_string(gpu);
DECLARE_string(weights);
DECLARE_string(precision);
DECLARE_int32(iterations);
DECLARE_int32(level);
DECLARE_string(stage);

namespace caffe::cli {

void TrainCommand();
void TestCommand();
void TimeCommand();
void PreviewCommand();
void DeviceQueryCommand();

vector<string> SplitAtCommas(const string& list);
/// Whether the command line or a flag file set it.
bool FlagIsGiven(const char* name);

/// The GPUs that --gpu lists.
vector<int> GpusFromFlag();
/// Sets the mode to the CPU, or for `test` and `time` to the first GPU of --gpu, and logs it.
void UseCpu();
void UseFirstListedDevice();
/// Applies --engine, --deterministic and --workspace_mb.
void UseKernelFlags();
/// Applies --precision, and says so if the GPU has a faster one than the default.
void UsePrecision();

/// The lean net of --model, --level and --stage. Also checks --iterations.
std::unique_ptr<Net<float>> LoadModel(Phase phase);

}  // namespace caffe::cli
