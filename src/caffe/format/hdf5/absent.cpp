#include "caffe/format/absent.hpp"
#include "caffe/data/source/hdf5_list.hpp"
#include "caffe/format/file/file.hpp"
#include "caffe/format/hdf5/hdf5_probe.hpp"
#include "caffe/format/proto/encoding.hpp"
#include "caffe/format/proto/weights_file.hpp"
#include "caffe/layer_factory.hpp"
#include "caffe/train/snapshot/hdf5_state.hpp"

namespace caffe {
namespace core {

[[noreturn]] static void FailForHdf5File(const string& path) {
  FailWithout("USE_HDF5", "the HDF5 file " + path);
}

bool IsHdf5File(const string& path) { return ReadFile(path, 4) == "\x89HDF"; }
void CheckHdf5File(const string& path) { FailForHdf5File(path); }
void RequireHdf5(const string& purpose) { FailWithout("USE_HDF5", purpose); }

NetParameter ReadHdf5Weights(const string& file, const vector<string>&, int64_t) {
  FailForHdf5File(file);
}
string EncodeHdf5Weights(const NetParameter&, bool, const string& file) { FailForHdf5File(file); }

template <typename Dtype>
StateFile<Dtype> ReadHdf5State(const string& path, bool) {
  FailForHdf5File(path);
}
template StateFile<float> ReadHdf5State(const string&, bool);
template StateFile<double> ReadHdf5State(const string&, bool);
string EncodeHdf5State(const SolverState&, const string& path) { FailForHdf5File(path); }

vector<Shape> CheckedHdf5Shapes(const string& path, const vector<string>&, vector<Shape>&) {
  FailForHdf5File(path);
}
vector<float> ReadHdf5Floats(const string& path, const string&, size_t) { FailForHdf5File(path); }

}  // namespace core

template <typename Dtype>
static shared_ptr<Layer<Dtype>> RefuseHdf5Layer(const LayerParameter&) {
  core::FailWithout("USE_HDF5", "this type of layer");
}
REGISTER_LAYER_CREATOR(HDF5Data, RefuseHdf5Layer);
REGISTER_LAYER_CREATOR(HDF5Output, RefuseHdf5Layer);

}  // namespace caffe
