#include <pybind11/numpy.h>

#include "binding.hpp"
#include "caffe/compiler/runtime/storage.hpp"

namespace caffe::python {
namespace {

py::array HostView(const BlobRef& blob, bool diff) {
  using Lease = std::shared_ptr<void>;
  auto lease = std::make_unique<Lease>(MemoryOf(blob, diff)->storage().Lease(core::Device::kCpu));
  const void* values = lease->get();
  const py::capsule base(lease.release(), [](void* held) { delete static_cast<Lease*>(held); });
  return {py::dtype::of<float>(), ArrayShape(blob), values, base};
}

core::DType TypeOf(const py::dtype& type) {
  if (type.equal(py::dtype::of<float>())) return core::DType::kF32;
  if (type.equal(py::dtype::of<uint8_t>())) return core::DType::kU8;
  return type.equal(py::dtype("float16")) ? core::DType::kF16 : core::DType::kNone;
}

/// Overwrites the data or the diff with an array of its shape. Declines what NumPy must convert.
bool Assign(const BlobRef& blob, bool diff, const py::array& values) {
  core::Storage& storage = MemoryOf(blob, diff)->storage();
  const core::TensorDesc desc{{blob->count()}, TypeOf(values.dtype())};
  if (!desc.present() || (values.flags() & py::array::c_style) == 0 ||
      !std::ranges::equal(ArrayShape(blob), std::span(values.shape(), values.ndim()))) {
    return false;
  }
  const void* const memory = values.data();
  // A view on the host must show the values.
  if (desc.bytes() > core::Storage::kTinyBytes && Caffe::mode() == Caffe::GPU &&
      !storage.writable_by_user(core::Device::kCpu) &&
      (storage.gpu() < 0 || storage.gpu() == core::CurrentGpu())) {
    const py::gil_scoped_release no_gil;
    storage.Assign(desc, memory);
    return true;
  }
  if (desc.dtype != core::DType::kF32) return false;
  std::memmove(storage.Modify(core::Device::kCpu), memory, desc.bytes());
  return true;
}

/// A whole forward pass in one call, which for a small net costs less than Python's steps would.
/// Gives views or copies of the outputs; or None, if the arrays are not just what the net takes.
py::object ForwardArrays(Net<float>& net, const py::dict& arrays, const py::list& outputs,
                         bool copy) {
  const auto blob = [&](py::handle name) { return BlobRef(net.blob_by_name(name.cast<string>())); };
  if (!arrays.empty() && std::ssize(net.input_blobs()) != py::len(arrays)) return py::none();
  vector<std::pair<BlobRef, py::array>> inputs;
  for (const int index : arrays.empty() ? vector<int>() : net.input_blob_indices()) {
    PyObject* array = PyDict_GetItemString(arrays.ptr(), net.blob_names()[index].c_str());
    if (array == nullptr || !py::isinstance<py::array_t<float, py::array::c_style>>(array))
      return py::none();
    const auto& [input, values] =
        inputs.emplace_back(BlobRef(net.blobs()[index]), py::reinterpret_borrow<py::array>(array));
    if (!std::ranges::equal(ArrayShape(input), std::span(values.shape(), values.ndim())))
      return py::none();
  }
  for (const auto& [input, values] : inputs) Assign(input, /*diff=*/false, values);
  {
    const py::gil_scoped_release no_gil;
    net.ForwardFromTo(0, static_cast<int>(net.layers().size()) - 1);
  }
  py::dict results;
  for (const py::handle name : outputs) {
    const BlobRef output = blob(name);
    results[name] =
        copy ? py::array(py::dtype::of<float>(), ArrayShape(output), output->host_data().data())
             : HostView(output, /*diff=*/false);
  }
  return results;
}

uintptr_t GpuAddress(const BlobRef& blob, bool diff) {
  return reinterpret_cast<uintptr_t>(MemoryOf(blob, diff)->mutable_gpu_data());
}

}  // namespace

void BindBlob(py::module_& module) {
  // pybind11's first use of NumPy releases the GIL, which a daemon thread must not do at exit.
  static_cast<void>(py::dtype::of<float>());
  py::class_<BlobRef>(module, "Blob")
      .def("shape", [](const BlobRef& blob) { return blob->shape(); })
      .def("count", [](const BlobRef& blob) { return blob->count(); })
      .def("legacy_shape", [](const BlobRef& blob, int axis) { return blob->LegacyShape(axis); })
      .def("reshape", [](const BlobRef& blob, const vector<int>& shape) { blob->Reshape(shape); })
      .def("view", &HostView)
      .def("assign", &Assign)
      .def("gpu_address", &GpuAddress);
  module.def("forward_arrays", &ForwardArrays);
}

}  // namespace caffe::python
