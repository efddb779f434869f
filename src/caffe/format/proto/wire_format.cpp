#include "caffe/format/proto/wire_format.hpp"

#include <google/protobuf/wire_format_lite.h>

#include <algorithm>
#include <climits>

#include "caffe/base/limits.hpp"
#include "caffe/error.hpp"
#include "caffe/format/file/file.hpp"

namespace caffe::core {

using google::protobuf::internal::WireFormatLite;
using google::protobuf::io::CodedInputStream;

static CodedInputStream StreamOf(std::string_view bytes) {
  return CodedInputStream(reinterpret_cast<const uint8_t*>(bytes.data()),
                          static_cast<int>(bytes.size()));
}

WireStatus ForEachDelimitedField(
    std::string_view bytes, const std::function<void(int number, std::string_view value)>& visit) {
  CodedInputStream in = StreamOf(bytes);
  const auto at_end = [&] { return in.CurrentPosition() == std::ssize(bytes); };
  while (!at_end()) {
    const uint32_t tag = in.ReadTag();
    const int number = WireFormatLite::GetTagFieldNumber(tag);
    const bool delimited = number > 0 && WireFormatLite::GetTagWireType(tag) ==
                                             WireFormatLite::WIRETYPE_LENGTH_DELIMITED;
    int size = 0;
    if (delimited ? !in.ReadVarintSizeAsInt(&size) || !in.Skip(size)
                  : !WireFormatLite::SkipField(&in, tag)) {
      return at_end() ? WireStatus::kTruncated : WireStatus::kDamaged;
    }
    if (delimited) visit(number, bytes.substr(in.CurrentPosition() - size, size));
  }
  return WireStatus::kWhole;
}

std::optional<std::string_view> ParseAroundField(std::string_view bytes, int number,
                                                 google::protobuf::Message* message) {
  if (bytes.size() > kMostFileBytes)
    throw Error("a record of ", bytes.size(), " bytes is too large");
  CodedInputStream in = StreamOf(bytes);
  const uint32_t wanted =
      WireFormatLite::MakeTag(number, WireFormatLite::WIRETYPE_LENGTH_DELIMITED);
  int start = 0, size = 0;
  uint32_t tag = 0;
  while ((tag = in.ReadTag()) < wanted && WireFormatLite::SkipField(&in, tag))
    start = in.CurrentPosition();
  const bool found = tag == wanted && in.ReadVarintSizeAsInt(&size) && in.Skip(size);
  const int end = found ? in.CurrentPosition() : start;
  CodedInputStream rest = StreamOf(bytes.substr(end));
  if (!message->ParseFromArray(bytes.data(), start) || !message->MergeFromCodedStream(&rest) ||
      !rest.ConsumedEntireMessage()) {
    return std::nullopt;
  }
  return found ? bytes.substr(end - size, size) : "";
}

static WireStatus StatusOf(std::string_view bytes) {
  return ForEachDelimitedField(bytes, [](int, std::string_view) {});
}

void RejectWrongFileType(std::string_view bytes, const std::string& name) {
  if (const std::string what = DescribeWrongFileType(bytes); !what.empty())
    throw FileError(name, ' ', what);
  if (bytes.starts_with("\x89HDF")) throw FileError(name, " is an HDF5 file, not a binary message");
  if (bytes.starts_with("\x93NUMPY"))
    throw FileError(name, " is a NumPy file, not a binary message");
  if (bytes.size() > kMostFileBytes)
    throw FileError(name, " is larger than Protocol Buffers' limit of 2 GiB");
}

void FailToParse(std::string_view bytes, const std::string& name, const std::string& what) {
  constexpr size_t kSample = 4096;
  const auto textual = [](unsigned char c) { return c >= ' ' || std::isspace(c) != 0; };
  if (std::ranges::all_of(bytes.substr(0, kSample), textual)) {
    throw FileError(name, " is text, but a binary ", what, " is needed");
  }
  throw FileError(name, StatusOf(bytes) == WireStatus::kTruncated ? " is truncated" : " is damaged",
                  " (or it is not a ", what, ')');
}

std::string ReadBinaryMessage(const std::string& path, const std::string& what) {
  return ReadInput(path, kMostFileBytes, [&](std::string_view start) {
    RejectWrongFileType(start, path);
    if (StatusOf(start) == WireStatus::kDamaged) FailToParse(start, path, what);
  });
}

void ParseBinaryMessage(std::string_view bytes, const std::string& name,
                        google::protobuf::Message* message) {
  RejectWrongFileType(bytes, name);
  if (!message->ParsePartialFromArray(bytes.data(), static_cast<int>(bytes.size()))) {
    FailToParse(bytes, name, std::string(message->GetDescriptor()->name()));
  }
  if (!message->IsInitialized()) {
    throw FileError(name, " lacks required fields: ", message->InitializationErrorString());
  }
}

std::string EncodeMessage(const google::protobuf::Message& message, const std::string& name) {
  if (const size_t size = message.ByteSizeLong(); size > INT_MAX) {
    throw FileError("cannot write ", name, ": ", size, " bytes exceed Protocol Buffers' limit of ",
                    "2 GiB; weights and solver states can be saved as HDF5");
  }
  if (!message.IsInitialized()) {
    throw FileError("cannot write ", name, ": it lacks ", message.InitializationErrorString());
  }
  return message.SerializeAsString();
}

}  // namespace caffe::core
