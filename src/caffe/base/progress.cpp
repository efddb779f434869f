#include "caffe/base/progress.hpp"

#include <glog/logging.h>
#include <unistd.h>

#include <iomanip>
#include <iostream>

#include "caffe/error.hpp"

namespace caffe {

Progress::Progress(int64_t total) : total_(total), on_terminal_(isatty(STDERR_FILENO) != 0) {}

void Progress::Advance(int64_t steps) {
  using namespace std::chrono_literals;
  done_ += steps;
  const Clock::time_point now = Clock::now();
  if (now - last_report_ < (on_terminal_ ? 100ms : 5000ms)) return;
  last_report_ = now;
  if (!on_terminal_) {
    LOG(INFO) << "Processed " << done_ << " files.";
    return;
  }
  const double rate =
      static_cast<double>(done_) / std::chrono::duration<double>(now - start_).count();
  std::string line = Text(done_);
  if (total_ > 0 && done_ > 0) {
    const auto left = static_cast<int64_t>(static_cast<double>(total_ - done_) / rate);
    line += Text(" of ", total_, " (", 100 * done_ / total_, "%), ", left / 60, ':',
                 std::setfill('0'), std::setw(2), left % 60, " left");
  }
  std::cerr << Text('\r', line, ", ", static_cast<int64_t>(rate), " a second\033[K");
  drawn_ = true;
}

void Progress::Erase() {
  if (drawn_) std::cerr << "\r\033[K";
  drawn_ = false;
}

}  // namespace caffe
