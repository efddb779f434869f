#include <boost/make_shared.hpp>

#include "binding.hpp"
#include "caffe/format/file/text_file.hpp"
#include "caffe/layers/common_lowering.hpp"
#include "caffe/layers/memory_data_layer.hpp"
#include "caffe/layers/window_settings.hpp"
#include "caffe/util/io.hpp"
#include "caffe/util/upgrade_proto.hpp"

namespace caffe::python {
namespace {

using FloatNet = Net<float>;

class NetHook : public FloatNet::Callback {
 public:
  explicit NetHook(py::object function) : function_(std::move(function)) {}

 protected:
  void run(int layer) override {
    const py::gil_scoped_acquire gil;
    function_.get()(layer);
  }

 private:
  HeldObject function_;
};

/// `kind` and `source` are as python/caffe/_sources.py gives them.
NetParameter ReadNet(const string& kind, const string& source, SourceLines* lines = nullptr) {
  NetParameter net;
  if (kind == "file") {
    ReadNetParamsFromTextFileOrDie(source, &net, lines);
  } else if (kind == "text") {
    ParseNetText(source, "<string>", &net, lines);
  } else {
    net = Parsed<NetParameter>(source);
    UpgradeNetAsNeeded("<message>", &net);
  }
  return net;
}

/// The kernel sizes, strides, pads and dilations of a serialized convolution or pooling layer.
/// Without the `image`'s spatial sizes, it has as many axes as its settings show.
vector<vector<int64_t>> ReadWindow(const string& serialized, std::optional<vector<int>> image) {
  const auto layer = Parsed<LayerParameter>(serialized);
  if (!layer.type().ends_with("Pooling")) {
    const ConvolutionParameter& p = layer.convolution_param();
    const bool has_pair = p.has_kernel_h() || p.has_stride_h() || p.has_pad_h();
    const int shown = std::max({has_pair ? 2 : 1, p.kernel_size_size(), p.stride_size(),
                                p.pad_size(), p.dilation_size(), p.kernel_shape().dim_size()});
    const core::ConvGeometry g =
        ReadConvGeometry(p, image ? static_cast<int>(image->size()) : shown);
    return {g.kernel, g.stride, g.pad, g.dilation};
  }
  const core::Shape x = core::Shape{1, 1}.Join(core::Shape(image.value_or(vector{1, 1})));
  vector<core::PoolAxis> axes;
  if (layer.type() == "NdPooling") {
    axes = ReadNdWindows(layer.pooling_param(), x);
  } else {
    const auto [rows, columns] = ReadPoolGeometry(layer.pooling_param(), x);
    axes = {rows, columns};
  }
  vector<vector<int64_t>> window(4);
  for (const core::PoolAxis& axis : axes) {
    for (int i = 0; const int value : {axis.kernel, axis.stride, axis.pad, 1})
      window[i++].push_back(value);
  }
  return window;
}

shared_ptr<FloatNet> MakeNet(const string& kind, const string& source, int phase, int level,
                             const vector<string>& stages) {
  const py::gil_scoped_release no_gil;
  SourceLines lines;
  NetParameter net = ReadNet(kind, source, &lines);
  NetState& state = *net.mutable_state();
  state.set_phase(static_cast<Phase>(phase));
  state.set_level(level);
  for (const string& stage : stages) state.add_stage(stage);
  return boost::make_shared<FloatNet>(net, lines);
}

/// The caller keeps the result for as long as the net may run.
std::unique_ptr<NetHook> AddHook(FloatNet& net, py::object function, bool backward, bool after) {
  auto hook = std::make_unique<NetHook>(std::move(function));
  if (backward) {
    after ? net.add_after_backward(hook.get()) : net.add_before_backward(hook.get());
  } else {
    after ? net.add_after_forward(hook.get()) : net.add_before_forward(hook.get());
  }
  return hook;
}

void Feed(FloatNet& net, uintptr_t data, uintptr_t labels, const vector<int>& shape) {
  auto* layer =
      net.layers().empty() ? nullptr : dynamic_cast<MemoryDataLayer<float>*>(net.layers()[0].get());
  if (layer == nullptr) throw Error("set_input_arrays needs a net whose first layer is MemoryData");
  const vector<int> sample = {layer->channels(), layer->height(), layer->width()};
  if (shape.size() != 4 || !std::equal(sample.begin(), sample.end(), shape.begin() + 1)) {
    throw Error("the MemoryData layer takes data of the shape N x ", sample[0], " x ", sample[1],
                " x ", sample[2], ", not ", Blob<float>(shape).shape_string());
  }
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  layer->Reset(reinterpret_cast<float*>(data), reinterpret_cast<float*>(labels), shape[0]);
}

void Save(const FloatNet& net, const string& file) {
  NetParameter weights;
  net.ToProto(&weights);
  WriteProtoToBinaryFile(weights, file);
}

vector<BlobRef> LearnableParams(const FloatNet& net) {
  vector<BlobRef> owners;
  for (size_t i = 0; i < net.params().size(); ++i) {
    if (net.param_owners()[i] < 0) owners.emplace_back(net.params()[i]);
  }
  return owners;
}

void SetPrecision(FloatNet& net, const std::optional<string>& name) {
  net.set_precision(name ? std::optional(ParsePrecision(*name)) : std::nullopt);
}

}  // namespace

void BindNet(py::module_& module) {
  module.def("read_net", [](const string& kind, const string& source) {
    return py::bytes(ReadNet(kind, source).SerializeAsString());
  });
  module.def("filter_net", [](const string& serialized) {
    NetParameter filtered;
    FloatNet::FilterNet(ReadNet("message", serialized), &filtered);
    return py::bytes(filtered.SerializeAsString());
  });
  module.def("read_window", &ReadWindow);
  module.def("read_text", [](const string& path) { return py::bytes(core::ReadTextFile(path)); });
  py::class_<NetHook>(module, "NetHook");  // NOLINT(bugprone-unused-raii)
  py::class_<FloatNet, shared_ptr<FloatNet>>(module, "Net")
      .def(py::init(&MakeNet))
      .def("definition",
           [](const FloatNet& net) { return py::bytes(net.definition().SerializeAsString()); })
      .def("learnable_params", &LearnableParams)
      .def("layer_names", &FloatNet::layer_names)
      .def("blob_names", &FloatNet::blob_names)
      .def("layers", [](const FloatNet& net) { return Refs(net.layers()); })
      .def("blobs", [](const FloatNet& net) { return Refs(net.blobs()); })
      .def("loss_weights", &FloatNet::blob_loss_weights)
      .def("inputs", &FloatNet::input_blob_indices)
      .def("outputs", &FloatNet::output_blob_indices)
      .def("bottom_ids", &FloatNet::bottom_ids)
      .def("top_ids", &FloatNet::top_ids)
      .def("forward", &FloatNet::ForwardFromTo, WithoutGil())
      .def("backward", &FloatNet::BackwardFromTo, WithoutGil())
      .def("reshape", &FloatNet::Reshape, WithoutGil())
      .def("clear_param_diffs", &FloatNet::ClearParamDiffs, WithoutGil())
      .def("feed", &Feed)
      .def("add_hook", &AddHook)
      .def("set_precision", &SetPrecision)
      .def("set_lean", &FloatNet::set_lean)
      .def("pin", &FloatNet::Pin)
      .def("set_reference", &FloatNet::set_reference)
      .def(
          "copy_from_file",
          [](FloatNet& net, const string& file, bool skip) {
            net.CopyTrainedLayersFrom(file, skip ? OnMismatch::kSkip : OnMismatch::kThrow);
          },
          py::arg("file"), py::arg("skip_mismatched") = false, WithoutGil())
      .def(
          "copy_from_message",
          [](FloatNet& net, const string& weights, bool skip) {
            net.CopyTrainedLayersFrom(ReadNet("message", weights),
                                      skip ? OnMismatch::kSkip : OnMismatch::kThrow);
          },
          py::arg("serialized"), py::arg("skip_mismatched") = false, WithoutGil())
      .def("load_hdf5", &FloatNet::CopyTrainedLayersFromHDF5, WithoutGil())
      .def("share_with", &FloatNet::ShareTrainedLayersWith)
      .def("save", &Save, WithoutGil())
      .def(
          "save_hdf5", [](const FloatNet& net, const string& file) { net.ToHDF5(file); },
          WithoutGil());
}

}  // namespace caffe::python
