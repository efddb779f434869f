#include "caffe/util/signal_handler.h"

#include <array>
#include <atomic>
#include <csignal>
#include <optional>

#include "caffe/base/scope_guards.hpp"

namespace caffe {
namespace {

std::array<std::atomic<bool>, NSIG> pending_signals;
std::optional<core::SignalScope> watched_signals, ignored_signals;
std::atomic<bool> signals_are_watched = false;

}  // namespace

SignalHandler::SignalHandler(SolverAction::Enum on_sigint, SolverAction::Enum on_sighup)
    : on_sigint_(on_sigint), on_sighup_(on_sighup) {
  if (signals_are_watched.exchange(true)) throw Error("there is a SignalHandler already");
  for (std::atomic<bool>& pending : pending_signals) pending = false;
  watched_signals.emplace(vector{SIGHUP, SIGINT, SIGTERM},
                          [](int number) { pending_signals[number] = true; });
  ignored_signals.emplace(vector{SIGPIPE}, SIG_IGN);
}

SignalHandler::~SignalHandler() {
  watched_signals.reset();
  ignored_signals.reset();
  signals_are_watched = false;
}

ActionCallback SignalHandler::GetActionFunction() const {
  return [on_sigint = on_sigint_, on_sighup = on_sighup_] {
    // In this order, so that a snapshot that was asked for precedes a stop.
    for (const auto& [number, action] :
         {pair(SIGHUP, on_sighup), {SIGINT, on_sigint}, {SIGTERM, SolverAction::STOP}}) {
      if (pending_signals[number].exchange(false) && action != SolverAction::NONE) return action;
    }
    return SolverAction::NONE;
  };
}

}  // namespace caffe
