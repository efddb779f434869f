// The table of commands, and the help that is made from it.
#include <iomanip>

#include "caffe/base/suggest.hpp"
#include "caffe/format/file/overwrite.hpp"
#include "caffe/program/program.hpp"
#include "commands.hpp"

namespace caffe::cli {
namespace {

struct Command {
  const char* name;
  const char* purpose;
  /// What follows its name.
  const char* example;
  /// Null for a command in Python, which has its own flags and help.
  void (*run)() = nullptr;
  /// With a blank after each. A flag that no command lists is for all of them.
  string flags;
  /// Whether layers such as HDF5Output may write their files.
  bool nets_write = false;

  bool Takes(const string& flag) const {
    return (' ' + flags).find(' ' + flag + ' ') != string::npos;
  }
};

const vector<Command>& Commands() {
  static const string state = "level stage ";
  static const string device = "cpu gpu precision engine deterministic workspace_mb ";
  static const string net = "model weights " + state + device;
  static const vector<Command> commands = {
      {"train", "Trains the net that a solver's file names", "--solver solver.prototxt --gpu 0",
       TrainCommand,
       "solver weights reinit_mismatched snapshot resume progress tensorboard_dir trace "
       "sigint_effect sighup_effect "
       "rank_timeout " +
           state + device,
       /*nets_write=*/true},
      {"test", "Scores trained weights on the test data",
       "--model net.prototxt --weights net.caffemodel --iterations 100", TestCommand,
       net + "iterations ", /*nets_write=*/true},
      {"finetune", "Trains a pretrained model to classify, segment or detect",
       "--from resnet18 --data photos/"},
      {"evaluate", "Scores a model on a data set, and shows its worst mistakes",
       "--model finetuned --data photos/"},
      {"predict", "Writes the labels, masks, boxes or embeddings of images",
       "--model finetuned --draw drawn/ photos/"},
      {"classify", "Labels images", "--model resnet18 cat.jpg"},
      {"quantize", "Makes a model a quarter the size, which runs in int8",
       "--model finetuned --data photos/"},
      {"zoo", "Lists and downloads pretrained models", "get resnet18"},
      {"export", "Writes a net and its weights as ONNX",
       "--model deploy.prototxt --weights net.caffemodel --output net.onnx"},
      {"import", "Turns an ONNX model into a net and its weights",
       "--model net.onnx --output net/"},
      {"plot", "Draws the loss and the scores of one or more training logs",
       "first.log second.log --output curves.png"},
      {"summary", "Lists a net's shapes, parameters, operations and memory",
       "--model deploy.prototxt", SummaryCommand, "model shape phase inference cpu " + state},
      {"preview", "Draws a sheet of the samples that a data layer gives",
       "--model net.prototxt --output samples.png", PreviewCommand,
       "model phase count layer output cpu gpu " + state},
      {"time", "Times a net's passes, and each of its layers", "--model net.prototxt --gpu 0",
       TimeCommand, net + "iterations phase inference trace "},
      {"explain", "Shows the steps that a net is compiled to, and why any is slow",
       "--model net.prototxt --gpu 0 --precision bf16", ExplainCommand, net + "phase inference "},
      {"verify", "Compares a net's results in two configurations, layer by layer",
       "--model deploy.prototxt --weights net.caffemodel --gpu 0", VerifyCommand,
       net + "phase inference against batch "},
      {"doctor", "Reports on this build, its libraries and the hardware", "", DoctorCommand,
       "precision engine deterministic workspace_mb "},
      {"device_query", "Shows the properties of GPUs", "--gpu all", DeviceQueryCommand, "gpu "}};
  return commands;
}

const Command* FindCommand(const string& name) {
  const auto found = std::ranges::find(Commands(), name, &Command::name);
  return found != Commands().end() ? &*found : nullptr;
}

string ExampleOf(const Command& command) {
  return Text("caffe ", command.name, *command.example != '\0' ? " " : "", command.example);
}

/// That of the whole program if `command` is null.
string UsageOf(const Command* command) {
  if (command != nullptr) {
    return Text("Usage: caffe ", command->name, " [FLAGS]\n\n", command->purpose,
                ". For example:\n\n  ", ExampleOf(*command));
  }
  constexpr int kNameColumns = 14;
  string usage = "Usage: caffe COMMAND [FLAGS]\n\n";
  for (const Command& each : Commands()) {
    usage += Text("  ", std::left, std::setw(kNameColumns), each.name, each.purpose, "\n      $ ",
                  ExampleOf(each), '\n');
  }
  return usage + "\n`caffe COMMAND --help` lists all of a command's flags.";
}

bool HelpShows(const Command* command, const string& flag) {
  if (command != nullptr ? command->Takes(flag) : flag == "gpu" || flag == "precision") return true;
  return std::ranges::none_of(Commands(), [&](const Command& each) { return each.Takes(flag); });
}

/// The first word that is neither a flag nor a flag's value. gflags cannot be asked, as it would
/// refuse the flags of the commands in Python.
vector<string>::iterator FirstPositional(vector<string>& words) {
  auto word = words.begin() + 1;
  for (; word < words.end() && word->starts_with('-'); ++word) {
    if (*word == "--" || word->find('=') != string::npos || word + 1 == words.end()) continue;
    gflags::CommandLineFlagInfo flag;
    const bool known =
        gflags::GetCommandLineFlagInfo(word->c_str() + (word->starts_with("--") ? 2 : 1), &flag);
    if (known ? flag.type != "bool"
              : !word[1].starts_with('-') && FindCommand(word[1]) == nullptr) {
      ++word;
    }
  }
  return word;
}

int RunCaffeCommand(const vector<string>& words) {
  if (words.empty()) throw UsageError("a command is missing");
  const Command* command = FindCommand(words[0]);
  if (command == nullptr) {
    vector<string> names;
    names.reserve(Commands().size());
    for (const Command& each : Commands()) names.emplace_back(each.name);
    throw UsageError("there is no command \"", words[0], '"', core::Suggestion(words[0], names));
  }
  if (command->run == nullptr) throw UsageError("write \"", words[0], "\" before its flags");
  if (words.size() > 1) {
    throw UsageError("give one command; \"", words[1], "\" follows \"", words[0], '"');
  }
  UseKernelFlags();
  core::SetNetsReadOnly(!command->nets_write);
  if (command->Takes("model"))
    UseModelFolder(command->run == TestCommand || command->run == PreviewCommand,
                   command->Takes("weights"));
  command->run();
  return 0;
}

int RunCaffe(vector<string> words) {
  if (words.size() > 1 && words[1] == "help") words[1] = "--help";
  if (words.size() > 1 && words.back() == "-h") words.back() = "--help";
  const auto name = FirstPositional(words);
  const Command* command = name < words.end() ? FindCommand(*name) : nullptr;
  // Projects for BVLC Caffe may rely on an empty entry to find their own layers.
  if (command != FindCommand("train") && command != FindCommand("test"))
    DropEmptyPythonPathEntries();
  if (command != nullptr && command->run == nullptr) {
    words.erase(name);
    words[0] = command->name;
    const string failure = HandOverToPython(words);
    std::cerr << "caffe " << command->name << ": " << failure << '\n';
    return 1;
  }
  vector<char*> arguments(words.size() + 1);
  std::ranges::transform(words, arguments.begin(), [](string& word) { return word.data(); });
  return RunProgram(static_cast<int>(words.size()), arguments.data(), UsageOf(command).c_str(),
                    RunCaffeCommand, [&](const string& flag) { return HelpShows(command, flag); });
}

}  // namespace
}  // namespace caffe::cli

int main(int argc, char** argv) { return caffe::cli::RunCaffe({argv, argv + argc}); }
