#pragma once

#include <condition_variable>
#include <functional>
#include <mutex>
#include <thread>

#include "caffe/common.hpp"

namespace caffe {

/// While it lives, the log goes only to its files. Stderr gets warnings, errors and the log's
/// headlines, and below those a status line. Any thread may print.
class Console : private google::LogSink {
 public:
  enum class Tone { kPlain, kFaint, kStrong, kAccent, kWarning, kError };
  /// Gives a line of at most so many columns. It is called on another thread.
  using Status = std::function<string(int columns)>;

  /// Whether stderr is a terminal that can redraw a line, and glog has not been told what to show
  /// there.
  static bool SuitsStderr();

  /// A message of the log is a headline if it begins with one of `headline_starts`.
  explicit Console(vector<string> headline_starts = {});
  ~Console() override;

  /// Prints the path of the log's file. If there is none, stderr gets the whole log.
  void NameLogFile();
  /// Starts to draw. Of the processes that share a terminal, one may.
  void Show(Status status);
  /// Stops drawing, for good.
  void Hide();
  void Print(const string& line, Tone tone = Tone::kPlain);

  /// Returns the text unchanged if colours are not wanted.
  string Painted(const string& text, Tone tone) const;
  bool unicode() const { return unicode_; }

 private:
#if __has_include(<glog/platform.h>)  // From glog 0.6 on.
  using LogTime = const google::LogMessageTime&;
#else
  using LogTime = const std::tm*;
#endif
  void send(google::LogSeverity severity, const char* path, const char* file, int line,
            LogTime time, const char* message, size_t size) override;
  void Draw(const Status& status);
  bool MayMoveCursor() const;

  const vector<string> headline_starts_;
  const bool escapes_, colours_, unicode_;
  const bool also_to_stderr_ = FLAGS_alsologtostderr;
  const int stderr_threshold_ = FLAGS_stderrthreshold;

  std::mutex mutex_;  // For stderr, and what follows.
  std::condition_variable wake_;
  bool hidden_ = false;
  /// The escape sequences and text that last drew the status line.
  string drawing_;
  string last_headline_;
  bool log_has_no_file_ = false;
  std::thread drawer_;
};

}  // namespace caffe
