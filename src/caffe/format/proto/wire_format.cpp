#include "caffe/format/proto/wire_format.hpp"

#include <algorithm>
#include <climits>

#include "caffe/error.hpp"
#include "caffe/format/file/file.hpp"

namespace caffe::core {
namespace {

class Truncation : public Error {
 public:
  using Error::Error;
};

}  // namespace

std::string_view WireReader::Take(uint64_t size) {
  if (size > rest_.size()) {
    throw Truncation("is truncated: it ends at least ", size - rest_.size(), " bytes too early");
  }
  const std::string_view taken = rest_.substr(0, size);
  rest_.remove_prefix(size);
  return taken;
}

uint64_t WireReader::Varint() {
  uint64_t value = 0;
  for (int shift = 0; shift < 64; shift += 7) {
    const auto byte = static_cast<uint8_t>(Take(1)[0]);
    value |= uint64_t{byte & 0x7fU} << shift;
    if (byte < 0x80) return value;
  }
  throw Error("is damaged");
}

std::optional<WireReader::Field> WireReader::Next() {
  enum WireType { kVarint = 0, kEightBytes = 1, kSized = 2, kFourBytes = 5 };
  if (rest_.empty()) return std::nullopt;
  const uint64_t tag = Varint();
  Field field{.number = tag >> 3};
  if (field.number == 0) throw Error("is damaged");
  switch (tag & 7) {
    case kVarint:
      Varint();
      break;
    case kEightBytes:
      Take(8);
      break;
    case kSized:
      field.bytes = Take(Varint());
      break;
    case kFourBytes:
      Take(4);
      break;
    default:
      throw Error("is damaged");
  }
  return field;
}

void RejectImpostor(std::string_view bytes, const std::string& name) {
  if (const std::string what = DescribeImpostor(bytes); !what.empty())
    throw FileError(name, ' ', what);
  if (bytes.starts_with("\x89HDF")) throw FileError(name, " is an HDF5 file, not a binary message");
  if (bytes.starts_with("\x93NUMPY"))
    throw FileError(name, " is a NumPy file, not a binary message");
}

void FailToParse(std::string_view bytes, const std::string& name, const std::string& what) {
  constexpr size_t kSample = 4096;
  const auto textual = [](unsigned char c) { return c >= ' ' || std::isspace(c) != 0; };
  if (std::ranges::all_of(bytes.substr(0, kSample), textual)) {
    throw FileError(name, " is text, but a binary ", what, " is needed");
  }
  try {
    for (WireReader reader(bytes); reader.Next();) {
    }
  } catch (const Error& error) {
    throw FileError(name, ' ', error.what(), " (or it is not a ", what, ')');
  }
  throw FileError(name, " is damaged (or it is not a ", what, ')');
}

std::string ReadBinaryMessage(const std::string& path, const std::string& what, size_t most) {
  return ReadInput(path, most, [&](std::string_view start) {
    RejectImpostor(start, path);
    try {
      for (WireReader reader(start); reader.Next();) {
      }
    } catch (const Truncation&) {
      return;  // As any start is.
    } catch (const Error&) {
      FailToParse(start, path, what);
    }
  });
}

void ParseBinaryMessage(std::string_view bytes, const std::string& name,
                        google::protobuf::Message* message) {
  RejectImpostor(bytes, name);
  if (bytes.size() > INT_MAX)
    throw FileError(name, " is larger than Protocol Buffers' limit of 2 GiB");
  if (!message->ParsePartialFromArray(bytes.data(), static_cast<int>(bytes.size()))) {
    FailToParse(bytes, name, std::string(message->GetDescriptor()->name()));
  }
  if (!message->IsInitialized()) {
    throw FileError(name, " lacks required fields: ", message->InitializationErrorString());
  }
}

}  // namespace caffe::core
