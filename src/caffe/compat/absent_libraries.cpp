// Stands in for the sources whose library the build leaves out (cmake/Formats.cmake), and names the
// option to whoever asks for them.
#include "caffe/data/decode/mask.hpp"
#include "caffe/data/source/hdf5_list.hpp"
#include "caffe/data/source/source.hpp"
#include "caffe/format/database/db_folder.hpp"
#include "caffe/format/file/file.hpp"
#include "caffe/format/hdf5/hdf5_probe.hpp"
#include "caffe/format/image/jpeg_region.hpp"
#include "caffe/format/proto/weights_file.hpp"
#include "caffe/layer_factory.hpp"
#include "caffe/train/snapshot/state_file.hpp"
#include "caffe/user_config.hpp"
#include "caffe/util/io.hpp"

namespace caffe {

[[noreturn, maybe_unused]] static void FailWithout(const char* option, const string& purpose) {
  throw Error(purpose, " needs a build with ", option, ", and this one has it off");
}

#ifndef USE_LMDB
db::DB* db::NewLmdb() { FailWithout("USE_LMDB", "an LMDB"); }
#endif

#ifndef USE_LEVELDB
db::DB* db::NewLevelDb() { FailWithout("USE_LEVELDB", "a LevelDB"); }
#endif

#ifndef USE_OPENCV
[[noreturn]] static void FailToDecode() { FailWithout("USE_OPENCV", "decoding an image"); }
[[noreturn]] static void FailForMatrix() { FailWithout("USE_OPENCV", "a cv::Mat"); }

bool ReadImageToDatum(const string&, int, int, int, bool, const string&, Datum*) { FailToDecode(); }
bool DecodeDatum(Datum* datum, bool) { return DecodeDatumNative(datum); }
bool DecodeDatumNative(Datum* datum) {
  if (datum->encoded()) FailToDecode();
  return false;
}

namespace core {
string JpegLibraryName() { return "none (USE_OPENCV is off)"; }
void WarnOfDamage(const string&, const string&) {}
std::optional<JpegHeader> ProbeJpeg(std::string_view, Channels) { FailToDecode(); }
string DecodeJpegRegion(std::string_view, Channels, int, const Rect&, uint8_t*) { FailToDecode(); }
Sample DecodeSample(std::string_view, Channels, DecodeNotes*) { FailToDecode(); }
Sample DecodeMaskSample(std::string_view) { FailToDecode(); }
Sample ViewMatrix(const cv::Mat&) { FailForMatrix(); }
Sample ViewMatrix(const vector<cv::Mat>&, size_t) { FailForMatrix(); }
Sample ResizedBilinearly(const Sample&, int, int, double) {
  FailWithout("USE_OPENCV", "new_height");
}
size_t CountMatrices(const vector<cv::Mat>&) { FailForMatrix(); }

std::unique_ptr<Source> OpenImageList(const ImageDataParameter&) {
  FailWithout("USE_OPENCV", "a list of images");
}
std::unique_ptr<Source> OpenMaskList(const ImageDataParameter& param, bool) {
  return OpenImageList(param);
}
std::unique_ptr<Source> OpenBoxList(const ImageDataParameter& param) {
  return OpenImageList(param);
}
std::unique_ptr<Source> OpenImageFiles(const ImageDataParameter&, const vector<string>&) {
  FailWithout("USE_OPENCV", "reading images");
}
std::unique_ptr<Source> OpenWindows(const LayerParameter&, const Transform&, DType) {
  FailWithout("USE_OPENCV", "a window file");
}
}  // namespace core
#endif  // USE_OPENCV

#ifndef USE_HDF5
template <typename Dtype>
static shared_ptr<Layer<Dtype>> RefuseHdf5Layer(const LayerParameter&) {
  FailWithout("USE_HDF5", "this type of layer");
}
REGISTER_LAYER_CREATOR(HDF5Data, RefuseHdf5Layer);
REGISTER_LAYER_CREATOR(HDF5Output, RefuseHdf5Layer);

namespace core {
[[noreturn]] static void FailFor(const string& path) {
  FailWithout("USE_HDF5", "the HDF5 file " + path);
}

bool IsHdf5File(const string& path) { return ReadFile(path, 4) == "\x89HDF"; }
void RequireHdf5(const string& purpose) { FailWithout("USE_HDF5", purpose); }
void CheckHdf5File(const string& path) { FailFor(path); }
NetParameter ReadHdf5Weights(const string& path, const vector<string>&, int64_t) { FailFor(path); }
string EncodeHdf5Weights(const NetParameter&, bool, const string& path) { FailFor(path); }
SolverState ReadHdf5State(const string& path, bool) { FailFor(path); }
string EncodeHdf5State(const SolverState&, const string& path) { FailFor(path); }
vector<TextLine> ReadHdf5List(const string& list) { FailWithout("USE_HDF5", "the list " + list); }
vector<float> ReadHdf5Floats(const string& path, const string&, size_t) { FailFor(path); }
vector<Shape> CheckedHdf5Shapes(const string& path, const vector<string>&, vector<Shape>&) {
  FailFor(path);
}
}  // namespace core
#endif  // USE_HDF5

}  // namespace caffe
