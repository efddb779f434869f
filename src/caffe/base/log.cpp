#include "caffe/base/log.hpp"

#include <iomanip>

#include "caffe/error.hpp"

namespace caffe::core {

/// How many bytes the unprintable character at the start of `text` has in UTF-8, or 0.
static size_t UnprintableSize(std::string_view text) {
  const auto starts_within = [&](std::string_view first, std::string_view last) {
    const std::string_view start = text.substr(0, first.size());
    return first <= start && start <= last ? first.size() : 0;
  };
  if (text[0] == '\t') return 0;
  return starts_within({"\0", 1}, "\x1f") + starts_within("\x7f", "\x7f") +
         starts_within("\xc2\x80", "\xc2\x9f") +          // The C1 controls.
         starts_within("\xe2\x80\xa8", "\xe2\x80\xae") +  // NOLINT: separators and overrides.
         starts_within("\xe2\x81\xa6", "\xe2\x81\xa9");   // NOLINT: bidirectional isolates.
}

std::string Printable(std::string_view text) {
  std::string printable;
  for (size_t at = 0, escape_until = 0; at < text.size(); ++at) {
    if (at >= escape_until) escape_until = at + UnprintableSize(text.substr(at));
    if (at >= escape_until) {
      printable += text[at];
    } else if (text[at] == '\n' || text[at] == '\r') {
      printable += text[at] == '\n' ? "\\n" : "\\r";
    } else {
      printable += Text('\\', std::oct, std::setfill('0'), std::setw(3), text[at] & 0xff);
    }
  }
  return printable;
}

}  // namespace caffe::core
