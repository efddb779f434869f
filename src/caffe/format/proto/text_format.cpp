// Protobuf parses the text. This file prepares it, and words the errors for a prototxt's author.
#include "caffe/format/proto/text_format.hpp"

#include <google/protobuf/io/tokenizer.h>

#include <algorithm>
#include <climits>
#include <optional>

#include "caffe/base/limits.hpp"
#include "caffe/base/registration.hpp"
#include "caffe/base/suggest.hpp"
#include "caffe/base/text.hpp"
#include "caffe/error.hpp"
#include "caffe/format/proto/fork_names.hpp"
#include "caffe/format/proto/whole_schema.hpp"

namespace caffe::core {
namespace {

namespace pb = google::protobuf;
using std::string, std::string_view;

constexpr size_t kNowhere = string_view::npos;

[[noreturn]] void FailAt(string_view text, size_t offset, const string& name, const string& cause) {
  const string_view before = text.substr(0, offset);
  const size_t line_start = before.rfind('\n') + 1;
  throw FileError(name, ':', std::ranges::count(before, '\n') + 1, ':', offset - line_start + 1,
                  ": ", cause);
}

/// The size of the first of `prefixes` that `text` starts with, or 0.
size_t PrefixSize(string_view text, std::initializer_list<string_view> prefixes) {
  for (const string_view prefix : prefixes) {
    if (text.starts_with(prefix)) return prefix.size();
  }
  return 0;
}

/// The size of the non-ASCII character that `text` starts with, which must be some kind of space.
size_t ExoticSpaceSize(string_view text, size_t at, const string& name) {
  const string_view rest = text.substr(at);
  // The single bytes are those of Windows-1252.
  const size_t size = PrefixSize(rest, {"\u00a0", "\u2002", "\u2003", "\u2007", "\u2009", "\u200b",
                                        "\u202f", "\u3000", "\ufeff", "\xa0"});
  if (size > 0) return size;
  if (PrefixSize(rest, {"\u201c", "\u201d", "\u201e", "\u2018", "\u2019", "\x91", "\x92", "\x93",
                        "\x94"}) > 0) {
    FailAt(text, at, name, "found a curly quote; write a straight one (\") in its place");
  }
  if (PrefixSize(rest, {"\u2212", "\u2013", "\u2014", "\x96"}) > 0) {
    FailAt(text, at, name, "found a typographic dash; write a hyphen (-) in its place");
  }
  FailAt(text, at, name, "found a character that is not ASCII outside a string or comment");
}

/// The size of the string literal at `at`, with its quotes.
size_t LiteralSize(string_view text, size_t at, const string& name) {
  size_t end = at + 1;
  while (end < text.size() && text[end] != text[at] && text[end] != '\n') {
    end += text[end] == '\\' ? 2 : 1;
  }
  if (end >= text.size())
    FailAt(text, at, name, "the text ends inside this string; is it truncated?");
  if (text[end] == '\n')
    FailAt(text, at, name, "this string has no straight closing quote on its line");
  return end + 1 - at;
}

struct Prepared {
  /// As long as the original, with spaces for its comments, tabs and exotic spaces.
  string text;
  /// The innermost brace that is never closed.
  size_t unclosed = kNowhere;
};

/// Also holds the blocks to their limits, before any memory goes into them.
Prepared Prepare(string_view original, const string& name) {
  string text(original);
  std::vector<size_t> open;
  size_t outermost = 0, blocks = 0;
  for (size_t at = 0; at < text.size();) {
    const char c = text[at];
    size_t blanks = 0;
    if (c == '"' || c == '\'') {
      at += LiteralSize(text, at, name);
      continue;
    }
    if (c == '#') {
      blanks = std::min(text.find('\n', at), text.size()) - at;
    } else if (c == '\t') {
      blanks = 1;
    } else if (static_cast<unsigned char>(c) >= 0x80) {
      blanks = ExoticSpaceSize(text, at, name);
    } else if (c == '/' && PrefixSize(original.substr(at), {"//", "/*"}) > 0) {
      FailAt(text, at, name, "a comment starts with #, and a path needs quotes");
    } else if (c == '{' || c == '<') {
      const auto require = [&](size_t count, size_t limit, const char* what) {
        if (count > limit) FailAt(text, at, name, Text("this exceeds the limit of ", limit, what));
      };
      if (open.empty()) require(++outermost, kMostLayers, " layers");
      open.push_back(at);
      require(open.size(), kDeepestNesting, " nested blocks");
      require(++blocks, kMostTextBlocks, " blocks");
    } else if ((c == '}' || c == '>') && !open.empty()) {
      open.pop_back();
    }
    text.replace(at, blanks, blanks, ' ');
    at += std::max<size_t>(blanks, 1);
  }
  return {std::move(text), open.empty() ? kNowhere : open.back()};
}

struct Complaint {
  // Counted from 0. The line is negative if the complaint is about the whole message.
  int line;
  int column;
  string words;
};

class FirstComplaint : public pb::io::ErrorCollector {
 public:
#if GOOGLE_PROTOBUF_VERSION >= 4022000
  void RecordError(int line, int column, absl::string_view words) override {
#else
  void AddError(int line, int column, const string& words) override {
#endif
    if (!first) first = Complaint{line, column, string(words)};
  }

  std::optional<Complaint> first;
};

size_t OffsetOf(string_view text, const Complaint& complaint) {
  size_t start = 0;
  for (int line = 0; line < complaint.line; ++line) start = text.find('\n', start) + 1;
  return std::min({start + complaint.column, text.find('\n', start), text.size()});
}

/// The `index`th part of `words` that stands in double quotes.
string QuotedPart(string_view words, int index) {
  for (int quotes = 0; quotes <= 2 * index; ++quotes) words.remove_prefix(words.find('"') + 1);
  return string(words.substr(0, words.find('"')));
}

/// The name in `name:` if that is what precedes `offset`.
string FieldBefore(string_view text, size_t offset) {
  text = text.substr(0, offset);
  text = text.substr(0, text.find_last_not_of(" \n-") + 1);
  if (!text.ends_with(':')) return "";
  text = text.substr(0, text.find_last_not_of(" :") + 1);
  const auto in_name = [](unsigned char c) { return std::isalnum(c) != 0 || c == '_'; };
  return {std::find_if_not(text.rbegin(), text.rend(), in_name).base(), text.end()};
}

string HintForField(const pb::Descriptor& type, const string& field) {
  if (string advice = AdviceOnForkField(string(type.name()), field); !advice.empty()) return advice;
  const auto has = [&](const pb::Descriptor* other) {
    return other != nullptr && other->FindFieldByName(field) != nullptr;
  };
  const pb::Descriptor* net = &InWholeSchema(*NetParameter::descriptor());
  const pb::Descriptor* solver = &InWholeSchema(*SolverParameter::descriptor());
  const pb::Descriptor* layer = &InWholeSchema(*LayerParameter::descriptor());
  if (&type == layer && has(V1LayerParameter::descriptor())) {
    if (field == "layer") return "; is a closing brace missing above?";
    return "; it is a field of the old `layers`, which `layer` replaces with `param { }`";
  }
  if (&type == net && has(layer)) return "; it belongs inside `layer { }`";
  if (&type == net && has(solver)) return "; is this a solver, where a net is needed?";
  if (&type == solver && has(net)) return "; is this a net, where a solver is needed?";

  std::vector<string> names;
  string homes;
  for (int i = 0; i < type.field_count(); ++i) {
    const pb::FieldDescriptor& member = *type.field(i);
    names.emplace_back(member.name());
    if (has(member.message_type())) homes += Text(homes.empty() ? "" : " or ", member.name());
  }
  if (!homes.empty()) return "; it belongs inside " + homes;
  const bool of_plugin = &type == layer && field.ends_with("_param");
  return of_plugin ? HintForUnregistered(field, names) : Suggestion(field, names);
}

/// Protobuf does not say which message it was in, so this looks at every field of that name.
string HintForEnum(const string& field, const string& value) {
  if (string advice = AdviceOnForkV1Type(value); field == "type" && !advice.empty()) return advice;
  std::vector<string> names;
  const pb::FileDescriptor& schema = WholeSchema();
  for (int i = 0; i < schema.message_type_count(); ++i) {
    const pb::FieldDescriptor* member = schema.message_type(i)->FindFieldByName(field);
    const pb::EnumDescriptor* values = member != nullptr ? member->enum_type() : nullptr;
    for (int v = 0; values != nullptr && v < values->value_count(); ++v) {
      const string name(values->value(v)->name());
      if (name != value && std::ranges::count(names, name) == 0) names.push_back(name);
    }
  }
  constexpr size_t kMostListed = 8;
  string hint = Suggestion(value, names);
  if (!hint.empty() || names.empty() || names.size() > kMostListed) return hint;
  return "; known values are " + Joined(names, ", ");
}

[[noreturn]] void Explain(const Prepared& prepared, const string& name,
                          const Complaint& complaint) {
  const string_view text = prepared.text;
  string words = complaint.words;
  if (words.ends_with('.')) words.pop_back();
  if (complaint.line < 0) throw FileError(name, ": ", words);
  const size_t offset = OffsetOf(text, complaint);
  // Protobuf has read on to the next token, which may be lines away from the wrong one.
  const auto start_of = [&](const string& word) {
    return std::min(text.substr(0, offset).rfind(word), offset);
  };

  const size_t next_token = text.find_first_not_of(" \n", offset);
  if (next_token == kNowhere && prepared.unclosed != kNowhere) {
    FailAt(text, prepared.unclosed, name,
           "this brace is never closed; a } is missing, or the file is truncated");
  }
  if (words.find("has no field named") != kNowhere) {
    const string field = QuotedPart(words, 1);
    const auto* type = WholeSchema().pool()->FindMessageTypeByName(QuotedPart(words, 0));
    if (type != nullptr) {
      FailAt(text, start_of(field), name,
             Text(type->name(), " has no field \"", field, '"', HintForField(*type, field)));
    }
  }
  if (words.starts_with("Unknown enumeration value")) {
    const string value = QuotedPart(words, 0);
    const string field = QuotedPart(words, 1);
    FailAt(text, start_of(value), name,
           Text(field, " cannot be ", value, HintForEnum(field, value)));
  }
  if (words.starts_with("Non-repeated field")) {
    const string field = QuotedPart(words, 0);
    FailAt(text, start_of(field), name, Text(field, " is given twice, but takes one value"));
  }
  if (words.starts_with("Invalid value for boolean")) {
    const string value = QuotedPart(words, 1);
    FailAt(text, start_of(value), name,
           Text(QuotedPart(words, 0), " is ", value, "; use true or false"));
  }

  words[0] = static_cast<char>(std::tolower(words[0]));
  if (words.starts_with("expected string")) words += "; put the value in quotes";
  if (words.starts_with("expected integer or identifier")) words += "; leave out the quotes";
  if (words.starts_with("invalid escape")) words += "; write / between folders, not \\";
  if (next_token == kNowhere) words += " at the end of the text; is it truncated?";
  const string field = FieldBefore(text, offset);
  FailAt(text, offset, name, field.empty() ? words : Text("field \"", field, "\": ", words));
}

}  // namespace

void ParseTextMessage(string_view text, const string& name, pb::Message* message,
                      pb::TextFormat::ParseInfoTree* places) {
  if (text.size() > INT_MAX)
    throw FileError(name, " is larger than Protocol Buffers' limit of 2 GiB");
  Prepared prepared = Prepare(text, name);
  BlankIgnoredFields(prepared.text, InWholeSchema(*message->GetDescriptor()), name);
  FirstComplaint complaints;
  pb::TextFormat::Parser parser;
  parser.RecordErrorsTo(&complaints);
  parser.WriteLocationsTo(places);
  parser.SetRecursionLimit(kDeepestNesting + 1);
  const std::unique_ptr<pb::Message> whole = NewInWholeSchema(*message->GetDescriptor());
  if (parser.ParseFromString(prepared.text, whole ? whole.get() : message) &&
      (!whole || message->ParseFromString(whole->SerializeAsString()))) {
    return;
  }
  Explain(prepared, name, complaints.first.value_or(Complaint{-1, 0, "cannot be parsed"}));
}

string PrintTextMessage(const pb::Message& message) {
  const std::unique_ptr<pb::Message> whole = NewInWholeSchema(*message.GetDescriptor());
  // An added field that does not hold its type is printed by number.
  const bool converted = whole && whole->ParsePartialFromString(message.SerializePartialAsString());
  string text;
  if (!pb::TextFormat::PrintToString(converted ? *whole : message, &text)) {
    throw Error("the message is too large for text");
  }
  return text;
}

}  // namespace caffe::core
