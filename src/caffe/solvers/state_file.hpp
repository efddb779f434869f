// .solverstate and .solverstate.h5 files. Every failure is a FileError.
#pragma once

#include "caffe/blob.hpp"

namespace caffe::core {

template <typename Dtype>
struct StateFile {
  /// Everything but the history.
  SolverState progress;
  vector<shared_ptr<Blob<Dtype>>> history;

  static StateFile ReadBinary(const string& path);
  static StateFile ReadHdf5(const string& path);
  void WriteBinary(const string& path) const;
  void WriteHdf5(const string& path) const;
};

/// Where the weights that a state names are: beside it if they are there, since the pair may have
/// been moved, and otherwise at the path as written.
string FindWeightsOfState(const string& state_path, const string& learned_net);

}  // namespace caffe::core
