// Binary messages. Errors are FileErrors that call the bytes `name`.
#pragma once

#include <google/protobuf/message.h>

#include <functional>
#include <optional>
#include <string>
#include <string_view>

namespace caffe::core {

enum class WireStatus { kWhole, kTruncated, kDamaged };

/// Calls `visit` for each field of a message that holds a string, a message or a packed array. It
/// needs no schema, and copies nothing. `bytes` must be under 2 GiB.
WireStatus ForEachDelimitedField(
    std::string_view bytes, const std::function<void(int number, std::string_view value)>& visit);

/// Parses `bytes` into `message`, but for the first value of the field `number`, which it returns
/// in place of copying it. That is empty unless only fields of lower numbers precede it, as they do
/// in what protobuf writes. Returns nothing if the bytes are malformed.
std::optional<std::string_view> ParseAroundField(std::string_view bytes, int number,
                                                 google::protobuf::Message* message);

/// Throws if `bytes` cannot be a message: empty, a web page, an archive, HDF5, or over 2 GiB.
void RejectWrongFileType(std::string_view bytes, const std::string& name);
/// Throws the reason why `bytes` could not be parsed as `what`.
[[noreturn]] void FailToParse(std::string_view bytes, const std::string& name,
                              const std::string& what);

/// The bytes of a file. A large one that is plainly no `what` is refused by its start.
std::string ReadBinaryMessage(const std::string& path, const std::string& what);

void ParseBinaryMessage(std::string_view bytes, const std::string& name,
                        google::protobuf::Message* message);

/// The bytes of the file `name`.
std::string EncodeMessage(const google::protobuf::Message& message, const std::string& name);

}  // namespace caffe::core
