// Image files, found and read by the rules of the ImageData layer.
#include <pybind11/numpy.h>

#include "binding.hpp"
#include "caffe/data/pipeline/image_reader.hpp"
#include "caffe/format/image/image_list.hpp"

namespace caffe::python {

static py::list ReadImageFiles(const string& layer_bytes, const vector<string>& paths) {
  LayerParameter layer;
  if (!layer.ParseFromString(layer_bytes)) throw Error("the bytes are not a LayerParameter");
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

void BindImages(py::module_& module) {
  module.def("read_images", &ReadImageFiles);
  module.def("is_litter", &core::IsJunkFile);
  module.def("is_named_like_image", &core::IsNamedLikeImage);
}

}  // namespace caffe::python
