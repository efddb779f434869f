// Text files as people save them. Every failure is a FileError with the file and, if any, the line.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace caffe::core {

/// In plain text, an XML declaration is taken for a server's error page.
enum class TextKind { kPlain, kXml };

/// Converts to UTF-8 if a byte-order mark names UTF-16 or UTF-32, drops the mark, and turns every
/// line ending into "\n". Other bytes stay as they are. Binary content is an error that names
/// `name`.
std::string DecodeText(std::string_view bytes, const std::string& name,
                       TextKind kind = TextKind::kPlain);
/// The bytes of a file, for DecodeText. A large one that is not text is refused by its start.
std::string ReadTextBytes(const std::string& path, TextKind kind = TextKind::kPlain);
std::string ReadTextFile(const std::string& path, TextKind kind = TextKind::kPlain);

inline constexpr std::string_view kNoBreakSpace = "\xc2\xa0";

/// Without the spaces, tabs and no-break spaces at both ends.
std::string_view Trim(std::string_view text);

/// Up to the first space, tab or no-break space.
std::string_view FirstWord(std::string_view text);
/// Splits the text at those blanks.
std::vector<std::string_view> Words(std::string_view text);
/// Without the double quotes around it, if it has them.
std::string_view Unquoted(std::string_view path);

/// A decimal number, which may have a plus sign.
std::optional<double> ParseNumber(std::string_view word);
/// A whole number that fits an int. It may be written "3.0", as NumPy and spreadsheets do.
std::optional<int> ParseWholeNumber(std::string_view word);

struct TextLine {
  std::string text;
  /// Counted from 1.
  int line = 0;
};

/// The lines that are not blank, trimmed.
std::vector<TextLine> ReadLines(const std::string& path);

}  // namespace caffe::core
