#include "caffe/program/program.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <csignal>
#include <filesystem>
#include <iostream>

#include "caffe/base/log.hpp"
#include "caffe/base/text.hpp"
#include "caffe/common.hpp"
#include "caffe/plugin.hpp"

DECLARE_bool(help);
DECLARE_bool(helpshort);

namespace caffe {

/// Lists the flags that the program itself defines. Those of gflags and glog are left to
/// --helpfull.
static void PrintProgramHelp(const char* usage, const std::function<bool(const string&)>& shows) {
  std::vector<gflags::CommandLineFlagInfo> flags;
  gflags::GetAllFlags(&flags);
  std::ranges::sort(flags, {}, &gflags::CommandLineFlagInfo::name);
  const auto folder_of = [](const string& file) {
    return std::filesystem::path(file).parent_path();
  };
  std::set<std::filesystem::path> libraries;
  for (const auto& flag : flags) {
    if (flag.name == "help" || flag.name == "logtostderr")
      libraries.insert(folder_of(flag.filename));
  }
  std::cout << usage << "\n\nFlags (--helpfull adds those for logging):\n";
  for (const auto& flag : flags) {
    if (libraries.contains(folder_of(flag.filename)) || (shows && !shows(flag.name))) continue;
    std::cout << "  --" << flag.name << "\n      " << flag.description;
    if (!flag.default_value.empty()) std::cout << " (default: " << flag.default_value << ")";
    std::cout << '\n';
  }
}

/// Opens /dev/null for each closed standard stream. Otherwise the next file to be opened would take
/// that stream's number, and the log would be written into it.
static void FillClosedStreams() {
  for (const int stream : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
    if (fcntl(stream, F_GETFD) < 0) open("/dev/null", O_RDWR);
  }
}

static std::vector<std::string>& FlaggedPlugins() {
  static std::vector<std::string> paths;
  return paths;
}

bool NotePluginFlag(const char* /*flag*/, const std::string& paths) {
  for (const string& path : core::SplitAt(paths, ',')) FlaggedPlugins().push_back(path);
  return true;
}

/// A message may have several lines, as a Python traceback does. The later ones are indented, so
/// that none can pass for a record of the log.
static void LogError(const std::string& message) {
  CAFFE_LOG_VERBATIM(ERROR) << core::Joined(core::SplitAt(message, '\n'), "\n  ", core::Printable);
}

int RunProgram(int argc, char** argv, const char* usage,
               const std::function<int(const std::vector<std::string>& positional)>& body,
               const std::function<bool(const std::string& flag)>& help_shows) {
  // A file size limit then fails the write, which is reported, in place of killing the process.
  std::signal(SIGXFSZ, SIG_IGN);
  FillClosedStreams();
  if (std::getenv("GLOG_alsologtostderr") == nullptr) FLAGS_alsologtostderr = true;
  gflags::SetUsageMessage(usage);
  gflags::ParseCommandLineNonHelpFlags(&argc, &argv, /*remove_flags=*/true);
  if (gflags::GetCommandLineFlagInfoOrDie("version").current_value == "true") {
    std::cout << "caffe version " AS_STRING(CAFFE_VERSION) "\n";
    return 0;
  }
  if (FLAGS_help || FLAGS_helpshort) {
    PrintProgramHelp(usage, help_shows);
    return 1;
  }
  gflags::HandleCommandLineHelpFlags();
  InitLogging(argv[0]);

  try {
    for (const string& path : FlaggedPlugins()) LoadPlugin(path);
    return body({argv + 1, argv + argc});
  } catch (const UsageError& error) {
    LOG(ERROR) << error.what();
    std::cerr << '\n' << usage << "\n\nRun with --help for the flags.\n";
  } catch (const std::bad_alloc&) {
    LOG(ERROR) << "out of memory";
  } catch (const std::exception& error) {
    LogError(error.what());
  }
  return 1;
}

void RequireArguments(const std::vector<std::string>& positional, size_t least, size_t most) {
  if (positional.size() >= least && positional.size() <= most) return;
  throw UsageError("expected ", least, most > least ? Text(" to ", most) : "",
                   " arguments, but got ", positional.size());
}

}  // namespace caffe
