// A net's plan in words, for `caffe explain` and `caffe time`.
#pragma once

#include "caffe/compiler/runtime/profile.hpp"
#include "caffe/net.hpp"

namespace caffe::core {

/// A lean pass, as a solver runs it, but without an update.
void RunLeanPass(Net<float>& net, bool backward);
/// The steps of such a pass, from running it `passes` times with each step by itself.
std::vector<StepProfile> ProfileSteps(Net<float>& net, bool backward, int passes);

/// A row for each step, with its time and speed.
std::vector<std::string> TimeTable(const Net<float>& net, const std::vector<StepProfile>& steps);
/// A row for each step, with its layers, engine, precision and memory. Then the layers that need no
/// step, the reasons why steps are slow, and the memory in all.
std::vector<std::string> Explanation(const Net<float>& net, const std::vector<StepProfile>& steps);

}  // namespace caffe::core
