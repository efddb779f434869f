#include "caffe/program/progress.hpp"

#include <iomanip>

#include "caffe/diagnosis/text_table.hpp"

namespace caffe {

string ClockText(double seconds) {
  constexpr int64_t kMinute = 60, kHour = 3600, kDay = 86400;
  const int64_t whole = std::llround(std::max(seconds, 0.0));
  const auto padded = [](int64_t part) { return Text(std::setfill('0'), std::setw(2), part); };
  if (whole >= kDay) return Text(whole / kDay, "d ", padded(whole % kDay / kHour), 'h');
  const string minutes = whole < kHour ? Text(whole / kMinute)
                                       : Text(whole / kHour, ':', padded(whole % kHour / kMinute));
  return minutes + ':' + padded(whole % kMinute);
}

string ProgressLine(const Console& console, int64_t done, int64_t total, vector<string> figures,
                    int columns) {
  const auto share_of = [&](int whole) { return total > 0 ? whole * done / total : whole; };
  const string percent = Text(std::setw(3), share_of(100), '%');
  const string end = core::Grouped(total);
  figures.insert(figures.begin(), Text(std::setw(end.size()), core::Grouped(done), '/', end));
  for (string& dropped_next : figures) {
    string text;
    for (const string& figure : figures) text += figure.empty() ? "" : "  " + figure;
    dropped_next.clear();
    const int room = columns - static_cast<int>(percent.size() + text.size());
    if (room < 0) continue;
    // The length changes in steps, so that it does not follow each digit of the figures.
    constexpr int kStep = 5, kLongest = 40;
    const int length = std::min((room - 1) / kStep * kStep, kLongest);
    string full;
    string empty;
    for (int i = 0; i < length; ++i) {
      if (i < share_of(length)) full += console.unicode() ? "━" : "#";
      if (i >= share_of(length)) empty += console.unicode() ? "─" : "-";
    }
    return console.Painted(percent, Console::Tone::kStrong) + (length > 0 ? " " : "") +
           console.Painted(full, Console::Tone::kAccent) +
           console.Painted(empty, Console::Tone::kFaint) + text;
  }
  return percent.substr(0, columns);
}

Progress::Progress(int64_t total) {
  if (!Console::SuitsStderr()) return;
  Console& console = console_.emplace();
  console.Show([this, total, &console](int columns) {
    const int64_t done = done_;
    const double rate =
        static_cast<double>(done) / std::chrono::duration<double>(Clock::now() - start_).count();
    const string speed = core::Grouped(std::llround(rate)) + " a second";
    if (total == 0) return Text(core::Grouped(done), "  ", speed).substr(0, columns);
    const string left =
        done > 0 ? ClockText(static_cast<double>(total - done) / rate) + " left" : "";
    return ProgressLine(console, done, total, {speed, left}, columns);
  });
}

void Progress::Advance(int64_t steps) {
  done_ += steps;
  if (Clock::now() - last_log_line_ < std::chrono::seconds(5)) return;
  last_log_line_ = Clock::now();
  LOG(INFO) << "Processed " << done_ << " files.";
}

}  // namespace caffe
