// The commands of the `caffe` program, and the flags that several of them share.
#pragma once

#include <filesystem>
#include <functional>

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

/// The file that starts this program. In a wheel the program is a shared object, and that file is
/// the script which has loaded it (python/_caffe_programs.py).
std::filesystem::path OwnProgram();
/// Python takes an empty entry of PYTHONPATH, which `export PYTHONPATH=...:$PYTHONPATH` leaves, for
/// the working folder, and would run a sitecustomize.py or a numpy.py from there.
void DropEmptyPythonPathEntries();
/// Replaces this process by a Python that runs the command `words[0]`, or returns why it cannot.
string HandOverToPython(const vector<string>& words);

inline vector<string> SplitAtCommas(const string& list) { return core::SplitAt(list, ','); }
/// Whether the command line or a flag file set it.
bool FlagIsGiven(const char* name);

vector<int> AllGpus();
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

/// If --model is a model's folder or a zoo name, sets it to the net there, and --weights likewise.
void UseModelFolder(bool needs_data, bool needs_weights);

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

/// Applies --shape, which is "1x3x8x8" for the first input or "data=1x3x8x8,label=1" for any, to
/// the layers of `net` that are in its state and have no bottoms. Those that it names become Input
/// layers. A data layer's other tops get one value, or one box, for each sample.
void ForceInputShapes(const string& flag, NetParameter& net);

/// With --trace, runs `pass`, which runs `net`, a few times and writes the last run's timeline.
void TracePass(Net<float>& net, const std::function<void()>& pass);
/// With --trace, writes that of about the 20th iteration, or else the last. It takes the poll hook.
void TraceIteration(Solver<float>& solver, bool with_ranks);

}  // namespace caffe::cli
