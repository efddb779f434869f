// What libFuzzer and the seeded runs both drive. docs/internals/testing.md says how to run them.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

namespace caffe::fuzz {

/// One parser, or one way of using it. It runs in a scratch folder.
struct Parser {
  /// Returns if the input is accepted, and throws Error if it is refused. Anything else is a bug.
  void (*run)(std::string_view input);
  /// Inputs that it accepts.
  std::vector<std::string> seeds;
};

/// The first byte of a target's input chooses the parser that gets the rest.
using Target = std::vector<Parser>;

Target PrototxtTarget();
Target WeightsTarget();
Target ImageTarget();
Target ListTarget();
Target RecordTarget();
Target DetectionTarget();
Target NetTarget();

/// Ends the process unless a property that no input may break holds.
void Require(bool holds, const char* property);
/// Writes a file without waiting for the disk, and returns its name.
std::string Saved(const std::string& name, std::string_view bytes);

/// Takes an input as a series of choices. Beyond its end, each is 0.
class Choices {
 public:
  explicit Choices(std::string_view bytes) : rest_(bytes) {}

  bool done() const { return rest_.empty(); }
  std::string_view rest() const { return rest_; }

  /// `count` is from 1 to 256.
  int Below(size_t count) {
    if (done()) return 0;
    const auto byte = static_cast<uint8_t>(rest_.front());
    rest_.remove_prefix(1);
    return static_cast<int>(byte % count);
  }
  const auto& Among(const auto& options) { return options[Below(std::size(options))]; }

 private:
  std::string_view rest_;
};

}  // namespace caffe::fuzz
