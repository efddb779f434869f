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
      .def("gpu_address", &GpuAddress);
}

}  // namespace caffe::python
