// Picks the fastest of an op's kernels by timing them, and remembers the winner.
#pragma once

#include <optional>

#include "caffe/backend/kernel.hpp"

namespace caffe::core::cuda {

/// Builds a kernel, or finds that it cannot.
using Candidate = std::function<std::optional<Kernel>()>;

/// Lists candidates, with the one most likely to be fastest first. The order must be the same in
/// every process.
using CandidateList = std::function<std::vector<Candidate>()>;

/// One way to compute an op.
struct Family {
  std::string name;
  CandidateList list;
  /// How many of those that can be built are timed.
  int tries = 8;
  /// For Kernel::engine.
  std::string engine;
  /// Whether NVRTC compiles its kernels, which starts in the background when one is built.
  bool compiles = false;
};

/// The families for the whole batch, or for parts of it after so many halvings. Those have the same
/// names, and are asked for while a family's workspace is over the limit.
using FamilyList = std::function<std::vector<Family>(int halvings)>;

/// `problem` says what the op and signature leave open. Below a few million `operations`, and for a
/// deterministic target, nothing is timed, and the first candidate that can be built wins. Throws
/// DeviceError if none can.
Kernel Tune(const std::string& problem, const Target& target, const Signature& signature,
            double operations, const FamilyList& families);

/// Builds, and so starts to compile, those of the families' kernels that come from NVRTC.
std::vector<Kernel> StartCompiling(const std::vector<Family>& families);
/// Whether Tune would time anything.
bool NeedsTuning(const std::string& problem, const Target& target, const Signature& signature,
                 double operations, const FamilyList& families);

/// Wraps every kernel that the candidates build.
std::vector<Candidate> Transform(std::vector<Candidate> candidates,
                                 const std::function<Kernel(const Kernel&)>& wrap);
std::vector<Family> Transform(std::vector<Family> families, const std::string& prefix,
                              const std::function<Kernel(const Kernel&)>& wrap);

}  // namespace caffe::core::cuda
