// The cursor rests on an empty line above the status line. What others write there, such as a
// Python layer or the echo of Ctrl-C, thus starts on a clean line; and if a terminal that has been
// made narrower wraps the status line, all its rows are below the cursor, and can be erased.
#include "caffe/program/console.hpp"

#include <sys/ioctl.h>
#include <unistd.h>

#include <filesystem>

#include "caffe/base/environment.hpp"
#include "caffe/base/log.hpp"
#include "caffe/base/text.hpp"

namespace caffe {
namespace {

constexpr const char* kEraseBelow = "\r\033[J";

bool TerminalHasEscapes() {
  return isatty(STDERR_FILENO) != 0 && !core::GetEnv("TERM").empty() &&
         core::GetEnv("TERM") != "dumb";
}

bool LocaleIsUtf8() {
  for (const char* name : {"LC_ALL", "LC_CTYPE", "LANG"}) {
    const string locale = core::GetEnv(name);
    if (!locale.empty()) return strcasestr(locale.c_str(), ".utf") != nullptr;
  }
  return false;
}

int TerminalColumns() {
  constexpr int kUsual = 80;
  winsize size{};
  return ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : kUsual;
}

/// Whether the user has said what of the log stderr is to get.
bool StderrIsConfigured() {
  // FLAGS_alsologtostderr cannot be asked, as the program itself has turned it on.
  return FLAGS_logtostderr || FLAGS_minloglevel > 0 || FLAGS_v > 0 ||
         FLAGS_stderrthreshold != google::GLOG_ERROR ||
         !core::GetEnv("GLOG_alsologtostderr").empty() ||
         std::strstr(gflags::GetArgv(), "alsologtostderr") != nullptr;
}

/// The file that glog has open for INFO messages, which it has no function to tell; or nothing.
string InfoLogPath() {
  std::error_code ignored;
  for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd", ignored)) {
    const auto target = std::filesystem::read_symlink(entry.path(), ignored);
    if (target.filename().string().find(".log.INFO.") != string::npos) return target;
  }
  return {};
}

void WriteToStderr(const string& text) { std::fwrite(text.data(), 1, text.size(), stderr); }

}  // namespace

bool Console::SuitsStderr() { return TerminalHasEscapes() && !StderrIsConfigured(); }

Console::Console(vector<string> headline_starts)
    : headline_starts_(std::move(headline_starts)),
      escapes_(TerminalHasEscapes()),
      colours_(escapes_ && core::GetEnv("NO_COLOR").empty()),
      unicode_(escapes_ && LocaleIsUtf8()) {
  FLAGS_alsologtostderr = false;
  FLAGS_stderrthreshold = google::NUM_SEVERITIES;
  FLAGS_logbuflevel = -1;  // The file is the only copy, so it has to survive a kill.
  google::AddLogSink(this);
}

Console::~Console() {
  Hide();
  google::RemoveLogSink(this);
  FLAGS_alsologtostderr = also_to_stderr_;
  FLAGS_stderrthreshold = stderr_threshold_;
}

void Console::NameLogFile() {
  if (FLAGS_minloglevel > google::GLOG_INFO) return;
  LOG(INFO) << "Showing a progress bar; --progress=log would show this log.";
  if (const string path = InfoLogPath(); !path.empty()) return Print("Log: " + path, Tone::kFaint);
  LOG(WARNING) << "the log is shown here, as no file can be written in its folder (--log_dir)";
  const std::lock_guard lock(mutex_);
  log_has_no_file_ = true;
}

void Console::Show(Status status) {
  drawer_ = std::thread([this, status = std::move(status)] { Draw(status); });
}

void Console::Hide() {
  {
    const std::lock_guard lock(mutex_);
    hidden_ = true;
    drawing_.clear();
    if (MayMoveCursor()) WriteToStderr(kEraseBelow);
  }
  wake_.notify_one();
  if (drawer_.joinable()) drawer_.join();
}

bool Console::MayMoveCursor() const {
  if (!escapes_) return false;
  // A job in the background would erase what the user is typing.
  const int foreground = tcgetpgrp(STDERR_FILENO);
  return foreground <= 0 || foreground == getpgrp();
}

void Console::Draw(const Status& status) {
  using namespace std::chrono_literals;
  std::unique_lock lock(mutex_);
  while (!wake_.wait_for(lock, escapes_ ? 100ms : 10000ms, [&] { return hidden_; })) {
    // Some terminals wrap as soon as the last column is written.
    const string line = status(TerminalColumns() - 1);
    if (!escapes_) {
      WriteToStderr(line + '\n');
    } else if (MayMoveCursor()) {
      // Wrapping is off meanwhile, since the width may just have changed.
      drawing_ = "\r\033[K\n\033[?7l" + line + "\033[J\033[?7h\r\033[A";
      WriteToStderr(drawing_);
    }
  }
}

void Console::Print(const string& line, Tone tone) {
  const string text = Painted(core::Printable(line), tone) + '\n';
  const std::lock_guard lock(mutex_);
  if (tone == Tone::kError) drawing_.clear();  // The process may be about to end.
  WriteToStderr(MayMoveCursor() ? kEraseBelow + text + drawing_ : text);
}

string Console::Painted(const string& text, Tone tone) const {
  constexpr std::array kCodes = {"", "2", "1", "36", "33", "31"};
  if (!colours_ || tone == Tone::kPlain || text.empty()) return text;
  return Text("\033[", kCodes.at(static_cast<size_t>(tone)), 'm', text, "\033[m");
}

void Console::send(google::LogSeverity severity, const char*, const char*, int, LogTime,
                   const char* message, size_t size) {
  const string text(message, size);
  if (severity == google::GLOG_WARNING) return Print("Warning: " + text, Tone::kWarning);
  if (severity == google::GLOG_FATAL) Hide();
  if (severity != google::GLOG_INFO) {
    for (const string& line : core::SplitAt("Error: " + text, '\n')) Print(line, Tone::kError);
    return;
  }
  const bool is_headline = std::ranges::any_of(
      headline_starts_, [&](const string& start) { return text.starts_with(start); });
  {
    const std::lock_guard lock(mutex_);
    if (!log_has_no_file_ && (!is_headline || std::exchange(last_headline_, text) == text)) {
      return;
    }
  }
  Print(text, Tone::kFaint);
}

}  // namespace caffe
