// Names come from users' files, and may hold any bytes. This header makes LOG, and so LOG_IF, write
// one line of text whatever is streamed into it: a name can neither forge a log record nor send
// commands to a terminal. The project's own sources get it through caffe/common.hpp.
#pragma once

#include <glog/logging.h>

#include <sstream>
#include <string>
#include <string_view>

namespace caffe::core {

/// Replaces line breaks, control characters other than the tab, and Unicode's bidirectional
/// overrides by the escapes that a prototxt would have for them, such as \n and \033.
std::string Printable(std::string_view text);

/// Collects a message, and passes it on in printable form when it is destroyed.
class PrintableRecord {
 public:
  explicit PrintableRecord(std::ostream& record) : record_(record) {}
  ~PrintableRecord() { record_ << Printable(text_.view()); }

  std::ostream& stream() { return text_; }

 private:
  std::ostream& record_;
  std::ostringstream text_;
};

}  // namespace caffe::core

/// For a record of several lines, whose names the caller has already escaped.
#define CAFFE_LOG_VERBATIM(severity) COMPACT_GOOGLE_LOG_##severity.stream()

#undef LOG
#define LOG(severity) ::caffe::core::PrintableRecord(CAFFE_LOG_VERBATIM(severity)).stream()
