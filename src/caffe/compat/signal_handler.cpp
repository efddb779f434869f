#include "caffe/util/signal_handler.h"

#include <array>
#include <atomic>
#include <csignal>

namespace caffe {
namespace {

struct WatchedSignal {
  int number;
  std::atomic<bool> pending;
  struct sigaction previous;
};

// In the order in which they are served, so that a snapshot that was asked for precedes a stop.
std::array<WatchedSignal, 4> watched_signals{{{SIGHUP}, {SIGINT}, {SIGTERM}, {SIGPIPE}}};
std::atomic<bool> signals_are_watched = false;

void NoteSignal(int number) {
  for (WatchedSignal& each : watched_signals) {
    if (each.number == number) each.pending = true;
  }
}

}  // namespace

SignalHandler::SignalHandler(SolverAction::Enum on_sigint, SolverAction::Enum on_sighup)
    : on_sigint_(on_sigint), on_sighup_(on_sighup) {
  if (signals_are_watched.exchange(true)) throw Error("there is a SignalHandler already");
  for (WatchedSignal& each : watched_signals) {
    struct sigaction action = {};
    action.sa_handler = each.number == SIGPIPE ? SIG_IGN : NoteSignal;
    action.sa_flags = SA_RESTART;
    each.pending = false;
    sigaction(each.number, &action, &each.previous);
  }
}

SignalHandler::~SignalHandler() {
  for (const WatchedSignal& each : watched_signals) sigaction(each.number, &each.previous, nullptr);
  signals_are_watched = false;
}

ActionCallback SignalHandler::GetActionFunction() const {
  return [on_sigint = on_sigint_, on_sighup = on_sighup_] {
    for (WatchedSignal& each : watched_signals) {
      if (!each.pending.exchange(false)) continue;
      if (each.number == SIGTERM) return SolverAction::STOP;
      const SolverAction::Enum action = each.number == SIGINT ? on_sigint : on_sighup;
      if (action != SolverAction::NONE) return action;
    }
    return SolverAction::NONE;
  };
}

}  // namespace caffe
