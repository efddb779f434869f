// A solver's log lines. Users' scripts pick them out by the source positions that they have in BVLC
// Caffe 1.0, so they are marked solver.cpp whichever file they come from.
#pragma once

#include "caffe/base/log.hpp"
#include "caffe/common.hpp"

namespace caffe::core {

enum class LogLine {
  kOther = 1,
  kTrainLoss = 218,
  kTrainOutput = 237,
  kTestStart = 330,
  kTestOutput = 397,
};

/// Only rank 0 logs.
template <typename... Parts>
void SolverLog(LogLine line, const Parts&... parts) {
  if (!Caffe::root_solver()) return;
  google::LogMessage("solver.cpp", static_cast<int>(line)).stream() << Printable(Text(parts...));
}

template <typename... Parts>
void SolverLog(const Parts&... parts) {
  SolverLog(LogLine::kOther, parts...);
}

/// Logs the build and the hardware at the head of a solver's log. diagnosis/ registers it.
inline void (*log_system_facts)(Precision precision) = nullptr;

}  // namespace caffe::core
