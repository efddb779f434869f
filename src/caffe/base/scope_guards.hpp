#pragma once

#include <csignal>
#include <utility>
#include <vector>

namespace caffe::core {

/// Calls a function, which must not throw, when it is destroyed.
template <typename Call>
class ScopeExit {
 public:
  explicit ScopeExit(Call call) : call_(std::move(call)) {}
  ScopeExit(const ScopeExit&) = delete;
  ScopeExit& operator=(const ScopeExit&) = delete;
  ~ScopeExit() { call_(); }

 private:
  Call call_;
};

/// Handles some signals while it lives, and then puts the previous handlers back.
class SignalScope {
 public:
  SignalScope(const std::vector<int>& signals, void (*handler)(int), int flags = 0) {
    struct sigaction action = {};
    action.sa_handler = handler;
    action.sa_flags = flags | SA_RESTART;
    for (const int number : signals) {
      sigaction(number, &action, &previous_.emplace_back(number, action).second);
    }
  }
  SignalScope(const SignalScope&) = delete;
  SignalScope& operator=(const SignalScope&) = delete;
  ~SignalScope() {
    for (const auto& [number, action] : previous_) sigaction(number, &action, nullptr);
  }

 private:
  std::vector<std::pair<int, struct sigaction>> previous_;
};

}  // namespace caffe::core
