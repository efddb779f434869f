// caffe._core: thin handles on the library's objects. The package's Python code wraps them, checks
// arguments, and holds the documentation. Keep python/caffe/_core.pyi in step.
#pragma once

// The library's classes stay visible, so that it and this module agree on their identity.
#pragma GCC visibility push(default)
#include "caffe/parallel.hpp"
#include "caffe/solver.hpp"
#include "caffe/util/benchmark.hpp"
#include "caffe/util/signal_handler.h"
#pragma GCC visibility pop

#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

PYBIND11_DECLARE_HOLDER_TYPE(T, boost::shared_ptr<T>)

namespace caffe::python {

namespace py = pybind11;

using WithoutGil = py::call_guard<py::gil_scoped_release>;

/// The library's messages quote users' files, which need not be UTF-8.
inline py::str Decoded(const string& text) {
  return py::bytes(text).attr("decode")("utf-8", "backslashreplace");
}

template <typename Message>
Message Parsed(const string& bytes) {
  Message message;
  if (!message.ParseFromString(bytes)) throw Error("the message does not fit Caffe's schema");
  return message;
}

/// A shared or a borrowed reference to an object of the library.
template <typename T>
class Ref {
 public:
  explicit Ref(shared_ptr<T> object) : object_(object.get()), owner_(std::move(object)) {}
  /// Borrows `object`, which is valid while `lender` lives.
  Ref(T* object, const std::shared_ptr<void>& lender) : object_(object), lender_(lender) {}

  T* get() const {
    if (!owner_ && lender_.expired()) throw Error("the net that this belonged to no longer exists");
    return object_;
  }
  T* operator->() const { return get(); }

 private:
  T* object_;
  shared_ptr<T> owner_;
  std::weak_ptr<void> lender_;
};

using BlobRef = Ref<Blob<float>>;
using LayerRef = Ref<Layer<float>>;

/// A Python object that C++ may drop on any thread, with or without the GIL.
class HeldObject {
 public:
  explicit HeldObject(py::object object) : object_(std::move(object)) {}
  HeldObject(const HeldObject&) = delete;
  HeldObject& operator=(const HeldObject&) = delete;
  ~HeldObject() {
    PyObject* raw = object_.release().ptr();
    if (Py_IsInitialized() == 0) return;
    const PyGILState_STATE gil = PyGILState_Ensure();
    Py_XDECREF(raw);
    PyGILState_Release(gil);
  }

  const py::object& get() const { return object_; }

 private:
  py::object object_;
};

template <typename T>
vector<Ref<T>> Refs(const vector<shared_ptr<T>>& objects) {
  return vector<Ref<T>>(objects.begin(), objects.end());
}

inline const shared_ptr<SyncedMemory>& MemoryOf(const BlobRef& blob, bool diff) {
  return diff ? blob->diff() : blob->data();
}

/// The shape of the blob's arrays. A blob that was never shaped has no axes, and yet no element.
inline vector<int> ArrayShape(const BlobRef& blob) {
  return blob->count() == 0 && blob->num_axes() == 0 ? vector<int>{0} : blob->shape();
}

/// From a serialised SolverParameter, and the file that it came from, if any.
shared_ptr<Solver<float>> MakeSolver(const string& serialized, const string& file);

void BindBlob(py::module_& module);
void BindDlpack(py::module_& module);
void BindImages(py::module_& module);
void BindLayer(py::module_& module);
void BindModels(py::module_& module);
void BindNet(py::module_& module);
void BindOps(py::module_& module);
void BindParallel(py::module_& module);
void BindSettings(py::module_& module);
void BindSolver(py::module_& module);

}  // namespace caffe::python
