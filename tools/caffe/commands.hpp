// The commands of the `caffe` program, and the flags that several of them share.
#pragma once

#include "caffe/base/text.hpp"
#include "caffe/caffe.hpp"

DECLARE_string(gpu);
DECLARE_bool(cpu);
DECLARE_string(model);
DECLARE_string(weights);
DECLARE_string(precision);
DECLARE_int32(iterations);
DECLARE_bool(inference);
DECLARE_int32(level);
DECLARE_string(stage);

namespace caffe::cli {

void TrainCommand();
void TestCommand();
void TimeCommand();
void PreviewCommand();
void ExplainCommand();
void VerifyCommand();
void SummaryCommand();
void DoctorCommand();
void DeviceQueryCommand();
/// Python takes an empty entry of PYTHONPATH, which `export PYTHONPATH=...:$PYTHONPATH` leaves, for
/// the working folder, and would run a sitecustomize.py or a numpy.py from there.
void DropEmptyPythonPathEntries();
/// Replaces this process by a Python that runs the command `words[0]`, or returns why it cannot.
string HandOverToPython(const vector<string>& words);

inline vector<string> SplitAtCommas(const string& list) { return core::SplitAt(list, ','); }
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

/// For a command that prints a report: hides the log's `I` lines, unless the user chose a level.
void QuietenLog();
/// To stdout.
void PrintLines(const vector<string>& lines);

/// That of --phase or --inference, if either is given.
std::optional<Phase> PhaseFromFlags();

/// Judges by the layer's type and `loss_weight`, without making it.
bool IsLoss(const LayerParameter& layer);

struct Model {
  NetParameter param;
  SourceLines lines;
};
/// --model, in the state of --level and --stage. Without a `phase`, a net with a loss or with rules
/// for its layers is in TRAIN, and any other in TEST.
Model ReadModel(std::optional<Phase> phase);
/// For a command that needs little of a data layer's data: turns its cache off.
void ReadLazily(LayerParameter& layer);
/// The lean net of --model with --weights, on the device and in the precision of the flags. Also
/// checks --iterations.
std::unique_ptr<Net<float>> LoadModel(std::optional<Phase> phase);

}  // namespace caffe::cli
