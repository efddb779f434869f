// Stands in for the HDF5 layers and their sources in a build without HDF5.
#include "caffe/data/source/hdf5_list.hpp"
#include "caffe/format/absent.hpp"
#include "caffe/layer_factory.hpp"

namespace caffe {

vector<core::Shape> core::CheckedHdf5Shapes(const string& path, const vector<string>&,
                                            vector<Shape>&) {
  FailWithoutHdf5(path);
}
vector<float> core::ReadHdf5Floats(const string& path, const string&, size_t) {
  FailWithoutHdf5(path);
}

template <typename Dtype>
static shared_ptr<Layer<Dtype>> RefuseHdf5Layer(const LayerParameter&) {
  core::FailWithout("USE_HDF5", "this type of layer");
}
REGISTER_LAYER_CREATOR(HDF5Data, RefuseHdf5Layer);
REGISTER_LAYER_CREATOR(HDF5Output, RefuseHdf5Layer);

}  // namespace caffe
