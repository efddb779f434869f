// Image files, found and read by the rules of the ImageData layer.
#include <pybind11/numpy.h>

#include "binding.hpp"
#include "caffe/data/decode/mask.hpp"
#include "caffe/data/decode/sample.hpp"
#include "caffe/data/pipeline/image_reader.hpp"
#include "caffe/format/image/image_list.hpp"

namespace caffe::python {

static py::list ReadImageFiles(const string& layer_bytes, const vector<string>& paths) {
  const auto layer = Parsed<LayerParameter>(layer_bytes);
  vector<core::TransformedImage> images;
  {
    const py::gil_scoped_release unlocked;
    images = core::ReadTransformedImages(layer, paths);
  }
  py::list results;
  for (const auto& [shape, values, failure] : images) {
    if (failure.empty()) {
      results.append(
          py::array_t<float>({shape.channels, shape.height, shape.width}, values.data()));
    } else {
      results.append(py::bytes(failure));
    }
  }
  return results;
}

/// Of H x W x C bytes or floats, as OpenCV resizes them.
template <typename T>
static py::array ResizeBilinearly(const py::array_t<T, py::array::c_style>& image, int height,
                                  int width, double factor) {
  if (image.ndim() != 3 || image.size() > INT_MAX)
    throw Error("an image must be H x W x C, and under 2^31 values");
  const auto size = [&](int axis) { return static_cast<int>(image.shape(axis)); };
  const core::Sample resized =
      core::ResizedBilinearly({{size(2), size(0), size(1)},
                               {1, size(1) * size(2), size(2)},
                               std::is_same_v<T, float> ? core::DType::kF32 : core::DType::kU8,
                               image.data()},
                              height, width, factor);
  return py::array_t<T>({resized.shape.height, resized.shape.width, size(2)},
                        static_cast<const T*>(resized.values));
}

static py::array MaskOf(const py::bytes& file) {
  const std::string_view bytes = file;
  core::Sample mask;
  {
    const py::gil_scoped_release unlocked;
    mask = core::DecodeMaskSample(bytes);
  }
  return py::array_t<uint8_t>({mask.shape.height, mask.shape.width},
                              static_cast<const uint8_t*>(mask.values));
}

void BindImages(py::module_& module) {
  module.def("decode_mask", &MaskOf);
  module.def("read_images", &ReadImageFiles);
  module.def("resize_bilinearly", &ResizeBilinearly<uint8_t>);
  module.def("resize_bilinearly", &ResizeBilinearly<float>);
  module.def("is_litter", &core::IsJunkFile);
  module.def("is_named_like_image", &core::IsNamedLikeImage);
}

}  // namespace caffe::python
