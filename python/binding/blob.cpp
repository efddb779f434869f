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

core::DType GpuTypeOf(const py::dtype& type) {
  if (type.equal(py::dtype::of<float>())) return core::DType::kF32;
  if (type.equal(py::dtype::of<uint8_t>())) return core::DType::kU8;
  return type.equal(py::dtype("float16")) ? core::DType::kF16 : core::DType::kNone;
}

/// Declines what NumPy must convert, and where a view on the host should show the values.
bool Upload(const BlobRef& blob, bool diff, const py::array& values) {
  core::Storage& storage = MemoryOf(blob, diff)->storage();
  const core::TensorDesc desc{{blob->count()}, GpuTypeOf(values.dtype())};
  if (!desc.present() || (values.flags() & py::array::c_style) == 0 ||
      values.size() != blob->count() || storage.writable_by_user(core::Device::kCpu) ||
      (storage.gpu() >= 0 && storage.gpu() != core::CurrentGpu())) {
    return false;
  }
  const void* const memory = values.data();
  const py::gil_scoped_release no_gil;
  storage.Assign(desc, memory);
  return true;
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
      .def("upload", &Upload)
      .def("gpu_address", &GpuAddress);
  module.attr("LEAST_UPLOADED_BYTES") = core::Uploader::kLeastBytes;
}

}  // namespace caffe::python
