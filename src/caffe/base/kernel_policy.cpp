#include "caffe/kernel_policy.hpp"

#include <array>
#include <charconv>

#include "caffe/base/environment.hpp"

namespace caffe {

static constexpr std::array<std::string_view, 3> kEngineNames = {"auto", "cudnn", "caffe"};

std::string_view EngineName(Engine engine) { return kEngineNames.at(static_cast<size_t>(engine)); }

Engine ParseEngine(std::string_view name) {
  for (size_t i = 0; i < kEngineNames.size(); ++i) {
    if (kEngineNames[i] == name) return static_cast<Engine>(i);
  }
  throw Error("unknown engine \"", name, "\"; use auto, cudnn or caffe");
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
