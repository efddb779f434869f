// Binary messages. Errors are FileErrors that call the bytes `name`.
#pragma once

#include <google/protobuf/message.h>

#include <optional>
#include <string>
#include <string_view>

namespace caffe::core {

/// Walks the fields of one message without a schema, and without a limit on its size.
class WireReader {
 public:
  struct Field {
    uint64_t number = 0;
    /// Set for a string, a message or a packed array.
    std::optional<std::string_view> bytes;
  };

  explicit WireReader(std::string_view bytes) : rest_(bytes) {}

  /// Nothing at the end. Throws Error with a phrase that completes "the file ...".
  std::optional<Field> Next();

 private:
  uint64_t Varint();
  std::string_view Take(uint64_t size);

  std::string_view rest_;
};

/// Throws if `bytes` are plainly something else: empty, a web page, an archive, HDF5.
void RejectImpostor(std::string_view bytes, const std::string& name);
/// Throws the reason why `bytes` could not be parsed as `what`.
[[noreturn]] void FailToParse(std::string_view bytes, const std::string& name,
                              const std::string& what);

/// The bytes of a file of at most `most`. A large one that is plainly no `what` is refused by its
/// start.
std::string ReadBinaryMessage(const std::string& path, const std::string& what, size_t most);

void ParseBinaryMessage(std::string_view bytes, const std::string& name,
                        google::protobuf::Message* message);

}  // namespace caffe::core
