// The report of `caffe doctor`. All but the last two functions depend only on their SystemFacts.
#pragma once

#include "caffe/diagnosis/system_facts.hpp"

namespace caffe::core {

/// The build, its libraries, the devices and the settings.
std::vector<std::string> HeadLines(const SystemFacts& facts);
/// What would make a run slow, or make it fail.
std::vector<std::string> Warnings(const SystemFacts& facts);

/// All that `caffe doctor` prints. It starts CUDA.
std::string DoctorsReport();
/// Logs the head lines and warnings for the calling thread's mode, and this precision.
void LogHeadLines(Precision precision);

}  // namespace caffe::core
