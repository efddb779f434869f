#include "caffe/params.hpp"

#include <algorithm>
#include <iterator>

#include "caffe/compiler/runtime/storage.hpp"
#include "caffe/device/memory.hpp"
#include "caffe/device/on_gpu.hpp"

namespace caffe {

template <typename Dtype>
static size_t FlatSize(const Solver<Dtype>* solver) {
  if (solver == nullptr) throw Error("Params needs a solver, but got a null pointer");
  size_t size = 0;
  for (const Blob<Dtype>* blob : solver->net()->learnable_params()) size += blob->count();
  return std::max<size_t>(size, 1);
}

/// Gives `storage` memory of its own, if it lives in `flat`.
static void MoveOutOf(const core::Buffer& flat, core::Storage& storage) {
  core::OnGpu(storage.gpu(), [&] {
    const auto place = reinterpret_cast<uintptr_t>(storage.Modify(core::Device::kGpu));
    if (place - reinterpret_cast<uintptr_t>(flat.data()) >= flat.size()) return;
    core::Storage own(storage.bytes(), storage.dtype());
    own.CopyFrom(storage, core::Device::kGpu);
    storage.Swap(own);
  });
}

template <typename Dtype>
Params<Dtype>::Params(shared_ptr<Solver<Dtype>> solver) : size_(FlatSize(solver.get())) {}

template <typename Dtype>
struct GPUParams<Dtype>::Memory {
  core::Buffer data, diff;
  /// The bytes of each parameter.
  vector<size_t> sizes;
  /// What Configure has put into each array.
  vector<shared_ptr<SyncedMemory>> in_data, in_diff;
  /// Whose arrays are still to be made, and on which GPU; -1 stands for the CPU.
  shared_ptr<Solver<Dtype>> pending;
  int gpu = -1;
};

template <typename Dtype>
GPUParams<Dtype>::GPUParams(shared_ptr<Solver<Dtype>> solver, int gpu)
    : Params<Dtype>(solver), memory_(std::make_unique<Memory>()) {
  Allocate(*solver, gpu, /*with_gradients=*/false);
}

template <typename Dtype>
GPUParams<Dtype>::GPUParams(shared_ptr<Solver<Dtype>> solver)
    : Params<Dtype>(solver), memory_(std::make_unique<Memory>()) {
  memory_->pending = std::move(solver);
  if (Caffe::mode() == Caffe::GPU) memory_->gpu = core::CurrentGpu();
}

template <typename Dtype>
void GPUParams<Dtype>::AllocateIfPending() const {
  if (!memory_->pending) return;
  if (memory_->gpu < 0) throw DeviceError("the flat arrays of a rank exist only in GPU mode");
  const_cast<GPUParams*>(this)->Allocate(*memory_->pending, memory_->gpu, /*with_gradients=*/true);
  Configure(std::exchange(memory_->pending, nullptr).get());
}

template <typename Dtype>
void GPUParams<Dtype>::Allocate(const Solver<Dtype>& solver, int gpu, bool with_gradients) {
  vector<Dtype> weights, gradients;
  memory_->sizes.clear();
  for (const Blob<Dtype>* blob : solver.net()->learnable_params()) {
    std::ranges::copy(blob->host_data(), std::back_inserter(weights));
    if (with_gradients) std::ranges::copy(blob->host_diff(), std::back_inserter(gradients));
    memory_->sizes.push_back(blob->count() * sizeof(Dtype));
  }
  weights.resize(this->size_);
  gradients.resize(this->size_);

  if (gpu < 0) Caffe::SetDevice(gpu);  // It says that there is no such GPU.
  core::OnGpu(gpu, [&] {
    const size_t bytes = this->size_ * sizeof(Dtype);
    memory_->data = core::Buffer(core::Device::kGpu, bytes);
    memory_->diff = core::Buffer(core::Device::kGpu, bytes);
    core::Upload(memory_->data.data(), weights.data(), bytes);
    core::Upload(memory_->diff.data(), gradients.data(), bytes);
  });
  this->data_ = memory_->data.template data<Dtype>();
  this->diff_ = memory_->diff.template data<Dtype>();
}

template <typename Dtype>
GPUParams<Dtype>::~GPUParams() {
  try {
    for (const auto& each : memory_->in_data) MoveOutOf(memory_->data, each->storage());
    for (const auto& each : memory_->in_diff) MoveOutOf(memory_->diff, each->storage());
  } catch (const std::exception& error) {
    LOG(ERROR) << "The parameters could not leave their flat arrays: " << error.what();
  }
}

template <typename Dtype>
void GPUParams<Dtype>::Configure(Solver<Dtype>* solver) const {
  AllocateIfPending();
  const Blobs<Dtype>& blobs = solver->net()->learnable_params();
  const auto fits = [](const Blob<Dtype>* blob, size_t bytes) {
    return blob->data()->size() == bytes && blob->diff()->size() == bytes;
  };
  if (!std::ranges::equal(blobs, memory_->sizes, fits)) {
    throw Error("the parameters of net \"", solver->net()->name(),
                "\" differ in number or size from those that this GPUParams was made for");
  }
  size_t offset = 0;
  for (const Blob<Dtype>* blob : blobs) {
    blob->data()->set_gpu_data(this->data_ + offset);
    blob->diff()->set_gpu_data(this->diff_ + offset);
    memory_->in_data.push_back(blob->data());
    memory_->in_diff.push_back(blob->diff());
    offset += blob->count();
  }
}

template <typename Dtype>
Dtype* GPUParams<Dtype>::data() const {
  AllocateIfPending();
  for (const auto& memory : memory_->in_data) memory->mutable_gpu_data();
  return this->data_;
}

template <typename Dtype>
Dtype* GPUParams<Dtype>::diff() const {
  AllocateIfPending();
  for (const auto& memory : memory_->in_diff) memory->mutable_gpu_data();
  return this->diff_;
}

INSTANTIATE_CLASS(Params);
INSTANTIATE_CLASS(GPUParams);

}  // namespace caffe
