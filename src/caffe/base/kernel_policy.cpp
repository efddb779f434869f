// The precision and the kernel policy, as words and as environment variables.
#include "caffe/kernel_policy.hpp"

#include <algorithm>
#include <array>
#include <charconv>
#include <span>

#include "caffe/base/environment.hpp"
#include "caffe/base/text.hpp"
#include "caffe/error.hpp"
#include "caffe/precision.hpp"

namespace caffe {

static constexpr std::array<std::string_view, 4> kPrecisionNames = {"fp32", "tf32", "bf16", "fp16"};
static constexpr std::array<std::string_view, 3> kEngineNames = {"auto", "cudnn", "caffe"};

template <typename Enum>
static Enum ParseName(const char* kind, std::string_view name,
                      std::span<const std::string_view> names) {
  const auto found = std::ranges::find(names, name);
  if (found != names.end()) return static_cast<Enum>(found - names.begin());
  throw Error("unknown ", kind, " \"", name, "\"; use ",
              core::Joined(names.first(names.size() - 1), ", "), " or ", names.back());
}

std::string_view PrecisionName(Precision precision) {
  return kPrecisionNames.at(static_cast<size_t>(precision));
}
std::string_view EngineName(Engine engine) { return kEngineNames.at(static_cast<size_t>(engine)); }

Precision ParsePrecision(std::string_view name) {
  return ParseName<Precision>("precision", name, kPrecisionNames);
}
Engine ParseEngine(std::string_view name) {
  return ParseName<Engine>("engine", name, kEngineNames);
}

static bool ParseSwitch(std::string_view text) {
  if (text != "0" && text != "1") throw Error("\"", text, "\" is neither 0 nor 1");
  return text == "1";
}

static int ParseMebibytes(std::string_view text) {
  int value = 0;
  const auto [end, fault] = std::from_chars(text.begin(), text.end(), value);
  if (fault != std::errc() || end != text.end() || value < 1)
    throw Error("\"", text, "\" is not a whole number of MiB from 1 up");
  return value;
}

KernelPolicy KernelPolicy::FromEnvironment() {
  const KernelPolicy defaults;
  return {core::FromEnvironment("CAFFE_ENGINE", defaults.engine, ParseEngine),
          core::FromEnvironment("CAFFE_DETERMINISTIC", defaults.deterministic, ParseSwitch),
          core::FromEnvironment("CAFFE_WORKSPACE_MB", defaults.workspace_mb, ParseMebibytes)};
}

std::vector<std::string> KernelPolicy::ToEnvironment() const {
  return {Text("CAFFE_ENGINE=", EngineName(engine)), Text("CAFFE_DETERMINISTIC=", deterministic),
          Text("CAFFE_WORKSPACE_MB=", workspace_mb)};
}

}  // namespace caffe
