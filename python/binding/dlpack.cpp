// Exports blobs on a GPU through DLPack, whose binary interface the structs below follow. Every
// consumer takes this unversioned form. NumPy exports those on the host.
#include <numeric>

#include "binding.hpp"
#include "caffe/compiler/runtime/storage.hpp"
#include "caffe/device/on_gpu.hpp"

namespace caffe::python {
namespace {

constexpr int32_t kDlCuda = 2;
constexpr uint8_t kDlFloat = 2;
constexpr const char* kUnusedCapsule = "dltensor";

struct DlTensor {
  void* data = nullptr;
  int32_t device_type = kDlCuda;
  int32_t device_id = 0;
  int32_t axes = 0;
  uint8_t type_code = kDlFloat;
  uint8_t type_bits = 32;
  uint16_t type_lanes = 1;
  int64_t* shape = nullptr;
  int64_t* strides = nullptr;
  uint64_t byte_offset = 0;
};

struct DlManaged {
  DlTensor tensor;
  void* context = nullptr;
  void (*deleter)(DlManaged*) = nullptr;
};

/// A blob's memory while some other library's tensor uses it.
struct Export {
  std::shared_ptr<void> memory;
  vector<int64_t> shape, strides;
  DlManaged managed;
  std::shared_ptr<void> in_use = std::make_shared<char>();
};

/// Takes ownership of `exported`, until the consumer calls the deleter.
py::capsule MakeCapsule(Export* exported, int gpu) {
  exported->managed = {
      .tensor = {.data = exported->memory.get(),
                 .device_id = gpu,
                 .axes = static_cast<int32_t>(exported->shape.size()),
                 .shape = exported->shape.data(),
                 .strides = exported->strides.data()},
      .context = exported,
      .deleter = [](DlManaged* self) { delete static_cast<Export*>(self->context); }};
  // A consumer renames the capsule, and from then on it is the one to call the deleter.
  return py::capsule(&exported->managed, kUnusedCapsule, [](PyObject* self) {
    if (PyCapsule_IsValid(self, kUnusedCapsule) == 0) return;
    auto* unused = static_cast<DlManaged*>(PyCapsule_GetPointer(self, kUnusedCapsule));
    unused->deleter(unused);
  });
}

/// Keeps an exported GPU tensor up to date across passes, as Storage itself does for host memory.
class ExportTracker {
 public:
  /// `in_use` expires when the consumer lets go of the tensor at `exported`.
  ExportTracker(std::weak_ptr<void> in_use, std::shared_ptr<void> exported,
                shared_ptr<SyncedMemory> memory)
      : in_use_(std::move(in_use)), exported_(std::move(exported)), memory_(std::move(memory)) {}

  /// False once the consumer has let go, and its last writes have been taken.
  bool alive() const { return !in_use_.expired() || !as_viewed_.empty(); }
  /// The consumer may have written, so copies in other formats are out of date.
  void BeforePass() {
    core::Storage& storage = memory_->storage();
    core::OnGpu(storage.gpu(), [&] {
      if (!as_viewed_.empty()) MergeIntoHost();
      if (storage.held_on(core::Device::kGpu)) storage.Modify(core::Device::kGpu);
    });
  }
  /// From now on both the consumer and a view on the host may write.
  void BeforeView(const BlobRef& blob, bool diff) {
    if (MemoryOf(blob, diff) != memory_ || memory_->storage().discarded()) return;
    BeforePass();
    const auto* words = static_cast<const uint32_t*>(memory_->storage().Read(core::Device::kCpu));
    if (!in_use_.expired()) as_viewed_.assign(words, words + memory_->size() / sizeof(uint32_t));
  }
  void AfterPass() {
    core::Storage& storage = memory_->storage();
    if (!storage.discarded()) core::OnGpu(storage.gpu(), [&] { storage.Read(core::Device::kGpu); });
  }

 private:
  /// Keeps both sides' writes: the elements that the consumer has changed go into the host's copy.
  void MergeIntoHost() {
    const vector<uint32_t> before = std::exchange(as_viewed_, {});
    vector<uint32_t> now(before.size());
    core::Download(now.data(), exported_.get(), now.size() * sizeof(uint32_t));
    auto* host = static_cast<uint32_t*>(memory_->storage().Modify(core::Device::kCpu));
    for (size_t i = 0; i < now.size(); ++i) host[i] = now[i] != before[i] ? now[i] : host[i];
    memory_->storage().Read(core::Device::kGpu);
  }

  std::weak_ptr<void> in_use_;
  std::shared_ptr<void> exported_;
  shared_ptr<SyncedMemory> memory_;
  /// The contents when a view on the host was last taken, if there has been no pass since.
  vector<uint32_t> as_viewed_;
};

/// The GPU that an export is on: the blob's own, or the current one if it has none yet.
int GpuOfExport(const BlobRef& blob, bool diff) {
  for (const bool which : {diff, !diff}) {
    if (const int gpu = MemoryOf(blob, which)->storage().gpu(); gpu >= 0) return gpu;
  }
  return core::CurrentGpu();
}

/// `stream`, unless 0, is the consumer's, and is made to wait for the work enqueued so far.
py::tuple ExportOnGpu(const BlobRef& blob, bool diff, uintptr_t stream) {
  const shared_ptr<SyncedMemory>& memory = MemoryOf(blob, diff);
  const int gpu = GpuOfExport(blob, diff);
  auto exported = std::make_unique<Export>();
  core::OnGpu(gpu, [&] {
    exported->memory = memory->storage().Lease(core::Device::kGpu);
    if (stream == 0) return;
    core::Event ready;
    ready.Record();
    ready.Block(reinterpret_cast<core::Stream>(stream));  // NOLINT(performance-no-int-to-ptr)
  });
  for (const int size : ArrayShape(blob)) exported->shape.push_back(size);
  exported->strides.resize(exported->shape.size());
  std::exclusive_scan(exported->shape.rbegin(), exported->shape.rend(), exported->strides.rbegin(),
                      int64_t{1}, std::multiplies());
  ExportTracker tracker(exported->in_use, exported->memory, memory);
  return py::make_tuple(MakeCapsule(exported.release(), gpu), std::move(tracker));
}

}  // namespace

void BindDlpack(py::module_& module) {
  py::class_<ExportTracker>(module, "ExportTracker")
      .def("alive", &ExportTracker::alive)
      .def("before_view", &ExportTracker::BeforeView)
      .def("before_pass", &ExportTracker::BeforePass)
      .def("after_pass", &ExportTracker::AfterPass);
  module.def("export_dlpack", &ExportOnGpu);
  module.def("gpu_of_export", &GpuOfExport);
}

}  // namespace caffe::python
