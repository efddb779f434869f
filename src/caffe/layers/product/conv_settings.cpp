#include <array>

#include "caffe/layers/common_lowering.hpp"

namespace caffe {
namespace {

/// One of a convolution's settings, which has a value for each spatial axis.
struct SpatialSetting {
  const char* name;
  const google::protobuf::RepeatedField<uint32_t>& values;
  /// Below `least` if the setting must be given.
  int64_t fallback, least;
  /// The other way to give it, for two axes: PREFIX_h and PREFIX_w.
  const char* prefix = "";
  bool has_pair = false;
  int64_t height = 0, width = 0;

  std::vector<int64_t> PerAxis(int rank) const {
    return has_pair ? FromPair(rank) : FromList(rank);
  }

  std::vector<int64_t> FromPair(int rank) const {
    if (!values.empty())
      throw Error("give ", name, ", or ", prefix, "_h and ", prefix, "_w; not both");
    if (rank != 2) {
      throw Error("there are ", rank, " spatial axes, but ", prefix, "_h and ", prefix,
                  "_w are for two; use ", name);
    }
    if (height < least || width < least) {
      throw Error("with ", prefix, "_h ", height, " and ", prefix, "_w ", width,
                  ", one is missing or too small; both must be at least ", least);
    }
    if (std::max(height, width) > std::numeric_limits<int>::max()) {
      throw Error(prefix, "_h is ", height, " and ", prefix, "_w ", width,
                  "; both must fit an int");
    }
    return {height, width};
  }

  std::vector<int64_t> FromList(int rank) const {
    if (values.empty() && fallback < least && rank > 0) throw Error("a ", name, " must be given");
    if (values.size() > 1 && values.size() != rank) {
      throw Error("there are ", values.size(), " values of ", name, " for ", rank,
                  " spatial axes; give one for all, or one for each");
    }
    std::vector<int64_t> result(rank, fallback);
    for (int axis = 0; axis < rank && !values.empty(); ++axis) {
      result[axis] = values.Get(values.size() == 1 ? 0 : axis);
      if (result[axis] < least || result[axis] > std::numeric_limits<int>::max()) {
        throw Error(name, " is ", result[axis], "; it must be at least ", least, " and fit an int");
      }
    }
    return result;
  }
};

/// The settings with DeepLab's and video-caffe's moved to their namesakes in Caffe.
ConvolutionParameter UnderCaffeNames(ConvolutionParameter p) {
  const auto move = [](const char* name, const auto& values, const char* own_name, auto* own) {
    if (values.size() > 0 && !own->empty())
      throw Error("give ", name, " or ", own_name, ", not both");
    for (const int64_t value : values) {
      if (value < 0 || value > std::numeric_limits<int>::max())
        throw Error(name, " holds ", value, ", which is out of range");
      own->Add(static_cast<uint32_t>(value));
    }
  };
  if (p.has_hole()) move("hole", std::array{p.hole()}, "dilation", p.mutable_dilation());
  move("kernel_shape", p.kernel_shape().dim(), "kernel_size", p.mutable_kernel_size());
  move("stride_shape", p.stride_shape().dim(), "stride", p.mutable_stride());
  move("pad_shape", p.pad_shape().dim(), "pad", p.mutable_pad());
  return p;
}

}  // namespace

core::ConvGeometry ReadConvGeometry(const ConvolutionParameter& given, int rank) {
  const ConvolutionParameter p = UnderCaffeNames(given);
  if (rank > core::ConvGeometry::kMaxRank) {
    throw Error("there are ", rank, " spatial axes; the limit is ", core::ConvGeometry::kMaxRank);
  }
  const SpatialSetting kernel{
      "kernel_size", p.kernel_size(), 0, 1, "kernel", p.has_kernel_h() || p.has_kernel_w(),
      p.kernel_h(),  p.kernel_w()};
  const SpatialSetting stride{
      "stride",     p.stride(),  1, 1, "stride", p.has_stride_h() || p.has_stride_w(),
      p.stride_h(), p.stride_w()};
  const SpatialSetting pad{"pad",     p.pad(),  0, 0, "pad", p.has_pad_h() || p.has_pad_w(),
                           p.pad_h(), p.pad_w()};
  const SpatialSetting dilation{"dilation", p.dilation(), 1, 1};
  const Engine engine = p.engine() == ConvolutionParameter::CAFFE   ? Engine::kCaffe
                        : p.engine() == ConvolutionParameter::CUDNN ? Engine::kCudnn
                                                                    : Engine::kAuto;
  return {kernel.PerAxis(rank),
          stride.PerAxis(rank),
          pad.PerAxis(rank),
          dilation.PerAxis(rank),
          p.group(),
          engine};
}

}  // namespace caffe
