// .solverstate and .solverstate.h5 files. Every failure is a FileError.
#pragma once

#include <optional>

#include "caffe/blob.hpp"

namespace caffe::core {

template <typename Dtype>
struct StateFile {
  /// Everything but the history.
  SolverState progress;
  vector<shared_ptr<Blob<Dtype>>> history;
};

template <typename Dtype>
StateFile<Dtype> ReadState(const string& path, bool hdf5);

/// A state's `run`, read without its history; or nothing if the file is no readable state.
std::optional<RunState> PeekRunState(const string& path);

/// Throws if the state at `path` names another type of solver, other learned blobs or other classes
/// than `own`. A state may name none of them, as those of BVLC Caffe do not.
void RequireSameTraining(const string& path, const RunState& saved, const RunState& own);

/// The bytes of the file `path`, for a state with its history.
string EncodeState(const SolverState& state, bool hdf5, const string& path);

// The HDF5 form, in hdf5_state.cpp.
SolverState ReadHdf5State(const string& path, bool with_history);
string EncodeHdf5State(const SolverState& state, const string& path);

/// For RunState's `weights_digest`. It detects damage and mix-ups, but not forgery.
uint64_t DigestOfFile(std::string_view bytes);

/// Where the weights of a state are. The pair may have been moved or renamed, so they are looked
/// for beside it too; a file with the state's digest comes before any other.
string FindWeightsOfState(const string& state_path, const SolverState& state);

/// Throws unless the state, and the very weights that were saved with it, can be read to their
/// ends.
void RequireWholeSnapshot(const string& state_path);

}  // namespace caffe::core
