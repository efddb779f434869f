// The HDF5 form of a solver's state, for state_file.cpp. Every failure is a FileError.
#pragma once

#include "caffe/train/snapshot/state_file.hpp"

namespace caffe::core {

template <typename Dtype>
StateFile<Dtype> ReadHdf5State(const string& path, bool with_history);
string EncodeHdf5State(const SolverState& state, const string& path);

}  // namespace caffe::core
