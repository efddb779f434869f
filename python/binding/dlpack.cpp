// Exports blobs through DLPack, whose binary interface the structs below follow.
#include "binding.hpp"
#include "caffe/compiler/runtime/storage.hpp"
#include "caffe/device/on_gpu.hpp"

namespace caffe::python {
namespace {

constexpr int32_t kDlCpu = 1;
constexpr int32_t kDlCuda = 2;
constexpr uint8_t kDlFloat = 2;

struct DlTensor {
  void* data = nullptr;
  int32_t device_type = kDlCpu;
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
  static constexpr const char* kCapsule = "dltensor";
  DlTensor tensor;
  void* context = nullptr;
  void (*deleter)(DlManaged*) = nullptr;
};

struct DlManagedVersioned {
  static constexpr const char* kCapsule = "dltensor_versioned";
  uint32_t major = 1;
  uint32_t minor = 0;
  void* context = nullptr;
  void (*deleter)(DlManagedVersioned*) = nullptr;
  uint64_t flags = 0;
  DlTensor tensor;
};

/// A blob's memory while some other library's tensor uses it.
struct Loan {
  std::shared_ptr<void> memory;
  vector<int64_t> shape, strides;
  int gpu = -1;
};

template <typename Managed>
py::object MakeCapsule(const std::shared_ptr<Loan>& loan) {
  struct Context {
    Managed managed;
    std::shared_ptr<Loan> loan;
  };
  auto* context = new Context{.loan = loan};
  Managed& managed = context->managed;
  managed.context = context;
  managed.deleter = [](Managed* self) { delete static_cast<Context*>(self->context); };
  managed.tensor = {.data = loan->memory.get(),
                    .device_type = loan->gpu < 0 ? kDlCpu : kDlCuda,
                    .device_id = std::max(loan->gpu, 0),
                    .axes = static_cast<int32_t>(loan->shape.size()),
                    .shape = loan->shape.data(),
                    .strides = loan->strides.data()};
  // A consumer renames the capsule, and from then on it is the one to call the deleter.
  PyObject* capsule = PyCapsule_New(&managed, Managed::kCapsule, [](PyObject* self) {
    if (PyCapsule_IsValid(self, Managed::kCapsule) == 0) return;
    auto* unused = static_cast<Managed*>(PyCapsule_GetPointer(self, Managed::kCapsule));
    unused->deleter(unused);
  });
  if (capsule != nullptr) return py::reinterpret_steal<py::object>(capsule);
  delete context;
  throw py::error_already_set();
}

/// Keeps an exported GPU tensor true across passes, as Storage itself does for host memory.
class LoanWatcher {
 public:
  LoanWatcher(const std::shared_ptr<Loan>& loan, shared_ptr<SyncedMemory> memory)
      : loan_(loan), lent_(loan->memory), memory_(std::move(memory)) {}

  /// False once the borrower has let go, and its last writes have been taken.
  bool alive() const { return !loan_.expired() || !as_viewed_.empty(); }
  /// The borrower may have written, so copies in other formats are out of date.
  void BeforePass() {
    core::Storage& storage = memory_->storage();
    core::OnGpu(storage.gpu(), [&] {
      if (!as_viewed_.empty()) MergeIntoHost();
      if (storage.held_on(core::Device::kGpu)) storage.Modify(core::Device::kGpu);
    });
  }
  /// From now on both the borrower and a view on the host may write.
  void BeforeView(const BlobRef& blob, bool diff) {
    if (MemoryOf(blob, diff) != memory_ || memory_->storage().discarded()) return;
    BeforePass();
    const auto* words = static_cast<const uint32_t*>(memory_->storage().Read(core::Device::kCpu));
    if (!loan_.expired()) as_viewed_.assign(words, words + memory_->size() / sizeof(uint32_t));
  }
  void AfterPass() {
    core::Storage& storage = memory_->storage();
    if (!storage.discarded()) core::OnGpu(storage.gpu(), [&] { storage.Read(core::Device::kGpu); });
  }

 private:
  /// Keeps both sides' writes: the elements that the borrower has changed go into the host's copy.
  void MergeIntoHost() {
    const vector<uint32_t> before = std::exchange(as_viewed_, {});
    vector<uint32_t> now(before.size());
    core::Download(now.data(), lent_.get(), now.size() * sizeof(uint32_t));
    auto* host = static_cast<uint32_t*>(memory_->storage().Modify(core::Device::kCpu));
    for (size_t i = 0; i < now.size(); ++i) host[i] = now[i] != before[i] ? now[i] : host[i];
    memory_->storage().Read(core::Device::kGpu);
  }

  std::weak_ptr<Loan> loan_;
  std::shared_ptr<void> lent_;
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
py::tuple Export(const BlobRef& blob, bool diff, bool gpu, bool versioned, uintptr_t stream) {
  const shared_ptr<SyncedMemory>& memory = MemoryOf(blob, diff);
  const auto loan = std::make_shared<Loan>();
  if (gpu) loan->gpu = GpuOfExport(blob, diff);
  core::OnGpu(loan->gpu, [&] {
    loan->memory = memory->storage().Lease(gpu ? core::Device::kGpu : core::Device::kCpu);
    if (!gpu || stream == 0) return;
    core::Event ready;
    ready.Record();
    ready.Block(reinterpret_cast<core::Stream>(stream));  // NOLINT(performance-no-int-to-ptr)
  });
  for (const int size : ArrayShape(blob)) loan->shape.push_back(size);
  loan->strides.assign(loan->shape.size(), 1);
  for (size_t axis = loan->shape.size(); axis > 1; --axis) {
    loan->strides[axis - 2] = loan->strides[axis - 1] * loan->shape[axis - 1];
  }
  return py::make_tuple(
      versioned ? MakeCapsule<DlManagedVersioned>(loan) : MakeCapsule<DlManaged>(loan),
      LoanWatcher(loan, memory));
}

}  // namespace

void BindDlpack(py::module_& module) {
  py::class_<LoanWatcher>(module, "LoanWatcher")
      .def("alive", &LoanWatcher::alive)
      .def("before_view", &LoanWatcher::BeforeView)
      .def("before_pass", &LoanWatcher::BeforePass)
      .def("after_pass", &LoanWatcher::AfterPass);
  module.def("export_dlpack", &Export);
  module.def("gpu_of_export", &GpuOfExport);
}

}  // namespace caffe::python
