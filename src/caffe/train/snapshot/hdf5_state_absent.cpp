// Stands in for hdf5_state.cpp in a build without HDF5.
#include "caffe/format/absent.hpp"
#include "caffe/train/snapshot/hdf5_state.hpp"

namespace caffe::core {

template <typename Dtype>
StateFile<Dtype> ReadHdf5State(const string& path, bool) {
  FailWithoutHdf5(path);
}
template StateFile<float> ReadHdf5State(const string&, bool);
template StateFile<double> ReadHdf5State(const string&, bool);
string EncodeHdf5State(const SolverState&, const string& path) { FailWithoutHdf5(path); }

}  // namespace caffe::core
