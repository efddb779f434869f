#include "caffe/format/absent.hpp"

#include "caffe/format/file/file.hpp"
#include "caffe/format/hdf5/hdf5_probe.hpp"
#include "caffe/format/proto/encoding.hpp"
#include "caffe/format/proto/weights_file.hpp"

namespace caffe::core {

bool IsHdf5File(const std::string& path) { return ReadFile(path, 4) == "\x89HDF"; }
void CheckHdf5File(const std::string& path) { FailWithoutHdf5(path); }
void RequireHdf5(const std::string& purpose) { FailWithout("USE_HDF5", purpose); }

NetParameter ReadHdf5Weights(const std::string& file, const std::vector<std::string>&, int64_t) {
  FailWithoutHdf5(file);
}
std::string EncodeHdf5Weights(const NetParameter&, bool, const std::string& file) {
  FailWithoutHdf5(file);
}

}  // namespace caffe::core
