// Models' folders, and the Predictor.
#include <pybind11/numpy.h>

#include "binding.hpp"
#pragma GCC visibility push(default)
#include "caffe/predictor.hpp"
#pragma GCC visibility pop
#include "caffe/data/pipeline/preprocessing.hpp"
#include "caffe/format/file/model_folder.hpp"
#include "caffe/predictor/pictures.hpp"

namespace caffe::python {
namespace {

using Floats = py::array_t<float, py::array::c_style | py::array::forcecast>;
using Bytes = py::array_t<uint8_t, py::array::c_style>;

py::list AsBytes(const vector<string>& texts) {
  py::list list;
  for (const string& text : texts) list.append(py::bytes(text));
  return list;
}

py::dict ShapesByName(const vector<Predictor::Port>& ports) {
  py::dict shapes;
  for (const auto& [name, shape] : ports) shapes[Decoded(name)] = py::tuple(py::cast(shape));
  return shapes;
}

template <typename Call>
py::list ArraysOf(const Call& call) {
  vector<Predictor::Tensor> tensors;
  {
    const py::gil_scoped_release unlocked;
    tensors = call();
  }
  py::list arrays;
  for (const auto& [shape, values] : tensors) arrays.append(Floats(shape, values.data()));
  return arrays;
}

py::list RunArrays(const Predictor& predictor, const vector<Floats>& arrays) {
  vector<Predictor::Input> inputs;
  inputs.reserve(arrays.size());
  for (const Floats& x : arrays) inputs.push_back({x.data(), {x.shape(), x.shape() + x.ndim()}});
  return ArraysOf([&] { return predictor.Run(inputs); });
}

/// An array of one axis is a file, and one of three has pixels.
vector<Predictor::Picture> PicturesOf(const vector<Bytes>& arrays, bool rgb) {
  vector<Predictor::Picture> pictures;
  pictures.reserve(arrays.size());
  for (const Bytes& x : arrays) {
    const auto size = [&](int axis) { return static_cast<int>(x.shape(axis)); };
    pictures.push_back(x.ndim() == 1
                           ? Predictor::Picture{x.data(), static_cast<size_t>(x.size())}
                           : Predictor::Picture{x.data(), 0, size(0), size(1), size(2), rgb});
  }
  return pictures;
}

py::list RunPictures(const Predictor& predictor, const vector<Bytes>& arrays, bool rgb) {
  const vector<Predictor::Picture> pictures = PicturesOf(arrays, rgb);
  return ArraysOf([&] { return predictor.RunPictures(pictures); });
}

Floats PreparePictures(const string& layer, const vector<Bytes>& arrays) {
  const auto [shape, values] =
      core::PictureReader(Parsed<LayerParameter>(layer)).Read(PicturesOf(arrays, /*rgb=*/true));
  return Floats(shape, values.data());
}

}  // namespace

void BindModels(py::module_& module) {
  module.def("zoo_cache", [] { return py::bytes(core::ZooCache().string()); });
  module.def("prepare_pictures", &PreparePictures);
  module.def("weights_beside",
             [](const string& net) { return py::bytes(core::WeightsBeside(net)); });
  module.def("read_labels", [](const string& path) { return AsBytes(core::ReadLabels(path)); });
  module.def("find_preprocessing", [](const string& net, const string& file) {
    const auto found = core::FindPreprocessing(Parsed<NetParameter>(net), file);
    return found ? std::optional(py::bytes(found->SerializeAsString())) : std::nullopt;
  });
  module.def("for_any_picture", [](const string& layer, int channels, int height, int width) {
    return py::bytes(core::ForAnyPicture(Parsed<LayerParameter>(layer), {channels, height, width})
                         .SerializeAsString());
  });
  py::class_<Predictor>(module, "Predictor")
      .def(py::init([](const string& model, const string& weights, int gpu, const string& precision,
                       int threads, const vector<string>& outputs) {
        const py::gil_scoped_release unlocked;
        return Predictor(model, weights, {gpu, ParsePrecision(precision), threads, outputs});
      }))
      .def("inputs", [](const Predictor& self) { return ShapesByName(self.inputs()); })
      .def("outputs", [](const Predictor& self) { return ShapesByName(self.outputs()); })
      .def("labels", [](const Predictor& self) { return AsBytes(self.labels()); })
      .def("run", &RunArrays)
      .def("run_pictures", &RunPictures);
}

}  // namespace caffe::python
