#include "caffe/train/update/updater.hpp"

#include <algorithm>
#include <bit>

#include "caffe/compiler/runtime/packed.hpp"
#include "caffe/compiler/runtime/trace.hpp"

namespace caffe::core {

static_assert(sizeof(UpdateSettings) <= kMaxPokeBytes);

static bool AllAligned(std::initializer_list<const void*> pointers) {
  return std::ranges::all_of(
      pointers, [](const void* pointer) { return reinterpret_cast<uintptr_t>(pointer) % 16 == 0; });
}

UpdateTensor Updater::BindParameter(const Parameter& parameter) const {
  const Device device = on_device_.device;
  const BlobBase& blob = *parameter.blob;
  Storage& data = blob.data_storage();
  Storage& diff = blob.diff_storage();
  const TensorDesc canonical{Shape(blob.shape()), data.dtype()};

  const bool forks_trust = task_.settings.trust != Trust::kLars;
  UpdateTensor tensor{.count = static_cast<uint32_t>(blob.count()),
                      .lr_mult = forks_trust && parameter.lr_mult > 0 ? 1 : parameter.lr_mult,
                      .decay_mult = parameter.decay_mult,
                      .adapts = forks_trust || blob.num_axes() > 1};
  tensor.gradient =
      parameter.gradient ? *parameter.gradient : ReadPacked(diff, device, canonical.shape);
  if (parameter.lr_mult != 0) {
    const std::optional<TensorDesc> packed = PackedFormat(data, device, canonical.shape);
    tensor.weights =
        task_.move_weights ? data.Modify(device) : const_cast<void*>(data.Read(device));
    if (packed && task_.move_weights) {
      tensor.packed_weights = DescribePacked(data.WriteAlso(device, *packed), *packed);
    }
    for (int i = 0; i < HistoryCount(task_.rule); ++i) {
      if (parameter.history[i]->count() != blob.count()) {
        throw Error("a parameter has become ", blob.shape_string(), " but its solver's history is ",
                    parameter.history[i]->shape_string(), "; make a new solver after reshaping it");
      }
      tensor.history[i] = parameter.history[i]->data_storage().Modify(device);
    }
    if (task_.keep_update) tensor.update = diff.Write(device, canonical);
  }
  tensor.aligned = AllAligned({tensor.gradient.data, tensor.weights, tensor.history[0],
                               tensor.history[1], tensor.update, tensor.packed_weights.data});
  return tensor;
}

template <typename T>
static void SendTable(Device device, Buffer& buffer, const std::vector<T>& table) {
  const size_t bytes = table.size() * sizeof(T);
  buffer.Reserve(device, bytes);
  CopyBytes(device, buffer.data(), table.data(), bytes);
}

void Updater::SendChanges(std::vector<UpdateTensor> tensors) {
  const Device device = on_device_.device;
  if (on_device_.known_settings != task_.settings) {
    on_device_.settings.Reserve(device, sizeof(UpdateSettings));
    Poke(device, on_device_.settings.data(), &task_.settings, sizeof(UpdateSettings));
    on_device_.known_settings = task_.settings;
  }
  if (tensors == on_device_.known_tensors) return;
  const auto count = &UpdateTensor::count;
  if (!std::ranges::equal(tensors, on_device_.known_tensors, {}, count, count)) {
    std::vector<UpdateChunk> chunks;
    for (uint32_t i = 0; i < tensors.size(); ++i) {
      for (uint32_t begin = 0; begin < tensors[i].count; begin += UpdateChunk::kSize) {
        chunks.push_back({i, begin});
      }
    }
    SendTable(device, on_device_.chunks, chunks);
  }
  SendTable(device, on_device_.tensors, tensors);
  on_device_.known_tensors = std::move(tensors);
}

void Updater::BindLosses(Fingerprint& fingerprint) {
  job_.alarm = task_.alarm;
  fingerprint.Add(job_.alarm);
  for (const BlobBase* loss : task_.losses) {
    Storage& data = loss->data_storage();
    // A conversion would be launched now, before the pass that is to write the loss.
    if (loss->count() != 1 || data.NativeFormat(on_device_.device, Shape{1})) continue;
    if (job_.loss_count == UpdateJob::kMostLosses) break;
    fingerprint.Add(job_.losses[job_.loss_count++] = data.Read(on_device_.device));
  }
}

void Updater::Bind(Fingerprint& fingerprint) {
  const Device device = ModeDevice();
  if (device != on_device_.device) on_device_ = {device};
  const bool needs_norm = task_.clip >= 0 || task_.loss_scale != nullptr;

  std::vector<Storage*> moving;
  for (const Parameter& parameter : task_.parameters) {
    if (task_.move_weights && parameter.lr_mult != 0)
      moving.push_back(&parameter.blob->data_storage());
  }
  Storage::AnnounceChanges(moving);

  job_ = {.rule = task_.rule, .move_weights = task_.move_weights, .clip = task_.clip};
  std::vector<UpdateTensor> tensors;
  tensors.reserve(task_.parameters.size());
  for (const Parameter& parameter : task_.parameters) {
    const Storage& diff = parameter.blob->diff_storage();
    if (parameter.blob->count() == 0) continue;
    const bool zero = parameter.gradient ? parameter.gradient->data == nullptr : diff.zero();
    if (parameter.lr_mult == 0 && (!needs_norm || zero)) continue;
    job_.real = diff.dtype();
    tensors.push_back(BindParameter(parameter));
    tensors.back().first_chunk = job_.chunk_count;
    job_.chunk_count += tensors.back().chunk_count();
  }
  job_.tensor_count = static_cast<uint32_t>(tensors.size());
  SendChanges(std::move(tensors));

  job_.settings = on_device_.settings.data<UpdateSettings>();
  job_.tensors = on_device_.tensors.data<UpdateTensor>();
  job_.chunks = on_device_.chunks.data<UpdateChunk>();
  const auto reserve = [&]<typename T>(T*& array, Buffer& buffer, size_t count) {
    buffer.Reserve(device, count * sizeof(T));
    array = buffer.data<T>();
  };
  const bool trust = task_.rule == UpdateRule::kLars;
  if (needs_norm || trust) reserve(job_.partial_sums, on_device_.partial_sums, job_.chunk_count);
  if (needs_norm) reserve(job_.scaling, on_device_.scaling, 1);
  if (trust) reserve(job_.trust, on_device_.trust, job_.tensor_count);
  if (task_.loss_scale != nullptr) {
    job_.scale = static_cast<LossScale*>(task_.loss_scale->Modify(device));
  }

  BindLosses(fingerprint);
  for (const void* pointer :
       std::initializer_list<const void*>{job_.settings, job_.tensors, job_.chunks, job_.scaling,
                                          job_.partial_sums, job_.scale, job_.trust}) {
    fingerprint.Add(pointer);
  }
  for (const uint64_t word : std::initializer_list<uint64_t>{
           static_cast<uint64_t>(job_.rule), static_cast<uint64_t>(job_.real),
           static_cast<uint64_t>(job_.move_weights), job_.chunk_count, job_.tensor_count,
           std::bit_cast<uint32_t>(job_.clip)}) {
    fingerprint.Add(word);
  }
}

void Updater::Enqueue(Stream stream, Trace* trace) {
  const auto update = [&] {
#ifndef CPU_ONLY
    if (on_device_.device == Device::kGpu) return UpdateOnGpu(job_, stream);
#endif
    UpdateOnCpu(job_);
  };
  Traced(
      trace, stream,
      [] {
        return Trace::Label{"lane 0", "update"};
      },
      update);
}

void Updater::Finish() {
  if (!task_.keep_update) return;
  for (const Parameter& parameter : task_.parameters) {
    if (parameter.lr_mult == 0) parameter.blob->diff_storage().Zero();
  }
}

void Updater::Run() {
  Fingerprint unused;
  Bind(unused);
  Enqueue(kMainStream, nullptr);
  Finish();
}

std::optional<GradientScaling> Updater::ReadScaling() const {
  if (job_.scaling == nullptr) return std::nullopt;
  if (on_device_.device == Device::kCpu) return *job_.scaling;
  GradientScaling scaling;
  Download(&scaling, job_.scaling, sizeof(scaling));
  return scaling;
}

}  // namespace caffe::core
