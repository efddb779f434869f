#include "caffe/predictor.hpp"

#include <omp.h>

#include <condition_variable>

#include "caffe/base/scope_guards.hpp"
#include "caffe/base/suggest.hpp"
#include "caffe/base/text.hpp"
#include "caffe/compiler/runtime/lanes.hpp"
#include "caffe/layers/recurrent_layer.hpp"
#include "caffe/model/mode_device.hpp"
#include "caffe/model/run_options.hpp"
#include "caffe/net.hpp"
#include "caffe/net/executor.hpp"
#include "caffe/net/lowering.hpp"
#include "caffe/net/net_weights.hpp"
#include "caffe/net/shared_weights.hpp"
#include "caffe/util/upgrade_proto.hpp"

namespace caffe {
namespace core {

/// One call of a Predictor at a time: a net with activations of its own, over shared weights.
/// It may move between threads, whose Caffe::mode() must be that in which it was made.
class PredictorWorker {
 public:
  /// `owner` is the net of `param` that holds the weights, and never runs.
  PredictorWorker(const NetParameter& param, const SourceLines& lines, const Net<float>& owner,
                  SharedWeights& shared, const std::vector<Predictor::Port>& outputs)
      : device_(ModeDevice()), lanes_(device_) {
    net_ = std::make_unique<Net<float>>(param, lines, RunOptions{.quiet = true, .unfilled = true});
    net_->executor().set_lanes(&lanes_);
    net_->set_precision(owner.precision());
    for (const Predictor::Port& port : outputs) {
      outputs_.push_back(net_->blob_by_name(port.name).get());
      net_->executor().Keep(outputs_.back(), /*with_diff=*/false);
    }
    ShareWeights(owner, shared);
    if (device_ == Device::kGpu) stream_event_.emplace();
  }

  /// Whether its last call had inputs of these shapes, so that it has their program.
  bool Fits(const std::vector<Predictor::Input>& inputs) const {
    return std::ranges::equal(inputs, net_->input_blobs(), [](const auto& input, const auto* blob) {
      return input.shape == blob->shape();
    });
  }

  void Reshape(const std::vector<Predictor::Shape>& inputs) {
    for (size_t i = 0; i < inputs.size(); ++i) net_->input_blobs()[i]->Reshape(inputs[i]);
    net_->Reshape();
  }

  /// Does not wait for the GPU, where the work follows what is on `stream` now.
  void Forward(const std::vector<Predictor::Input>& inputs, Stream stream) {
    if (stream != kMainStream) {
      stream_event_->Record(stream);
      stream_event_->Block();
    }
    for (size_t i = 0; i < inputs.size(); ++i) Feed(*net_->input_blobs()[i], inputs[i]);
    // The last call on this worker may have been another caller's.
    for (const auto& layer : net_->layers()) {
      if (auto* recurrent = dynamic_cast<RecurrentLayer<float>*>(layer.get())) recurrent->Reset();
    }
    net_->Run({.lean = true, .key = ++key_});
  }

  const Blob<float>& output(size_t index) const { return *outputs_[index]; }
  void Deliver(size_t index, float* values, Predictor::Memory memory) {
    const size_t bytes = outputs_[index]->count() * sizeof(float);
    if (bytes == 0) return;
    Storage& storage = outputs_[index]->data_storage();
    if (memory == Predictor::Memory::kGpu) {
      CopyBytes(Device::kGpu, values, storage.Read(Device::kGpu), bytes);
    } else if (device_ == Device::kGpu && !storage.held_on(Device::kCpu)) {
      Download(values, storage.Read(Device::kGpu), bytes);
    } else {
      CopyBytes(Device::kCpu, values, storage.Read(Device::kCpu), bytes);
    }
  }

  /// Waits for the GPU, or makes `stream` wait for it.
  void Finish(bool wait, Stream stream) {
    if (!wait && stream != kMainStream) {
      stream_event_->Record();
      stream_event_->Block(stream);
    }
    net_->executor().CheckLabels(wait);
  }

 private:
  void ShareWeights(const Net<float>& owner, SharedWeights& shared) {
    const std::scoped_lock lock(shared.mutex);
    net_->executor().set_shared_weights(&shared);
    for (int layer = 0; layer < std::ssize(net_->layers()); ++layer) {
      Layer<float>& each = *net_->layers()[layer];
      // Only lowered layers reach their blobs under the lock. Others may even write to them.
      const bool lowered = IsBuiltin(typeid(each));
      const auto& ours = each.blobs();
      for (size_t i = 0; i < ours.size(); ++i) {
        const Blob<float>& theirs = *owner.layers()[layer]->blobs().at(i);
        if (lowered) {
          ours[i]->ShareData(theirs);
        } else {
          std::ranges::copy(theirs.host_data(), ours[i]->mutable_host_data().begin());
        }
      }
    }
  }

  void Feed(Blob<float>& blob, const Predictor::Input& input) {
    const bool same_shape = blob.shape() == input.shape;
    if (!same_shape) blob.Reshape(input.shape);
    Storage& storage = blob.data_storage();
    const TensorDesc plain{Shape(input.shape), DType::kF32};
    if (device_ == Device::kGpu && input.memory == Predictor::Memory::kHost) {
      return Upload(storage.Write(device_, plain), input.values, plain.bytes());
    }
    // Straight into the format that the first layer reads, if kernels can read the caller's memory.
    const bool aligned = reinterpret_cast<uintptr_t>(input.values) % 16 == 0;
    const TensorDesc native =
        same_shape && aligned ? storage.PreferredFormat(device_, plain.shape) : plain;
    ConvertTensor(device_, plain, input.values, native, storage.Write(device_, native));
  }

  Device device_;
  Lanes lanes_;
  std::optional<Event> stream_event_;
  std::unique_ptr<Net<float>> net_;
  Blobs<float> outputs_;
  uint64_t key_ = Caffe::random_key();
};

}  // namespace core

namespace {

/// The settings of a thread that decide how a net runs.
struct ThreadSettings {
  Caffe::Brew mode = Caffe::mode();
  KernelPolicy policy = Caffe::kernel_policy();
  int threads = omp_get_max_threads();

  void Apply() const {
    Caffe::set_mode(mode);
    Caffe::set_kernel_policy(policy);
    omp_set_num_threads(threads);
  }
};

/// Applies a predictor's settings to the calling thread while the result lives.
auto UseSettings(const ThreadSettings& settings, int gpu) {
  const ThreadSettings outer;
  if (gpu >= 0) core::SelectGpu(gpu);
  settings.Apply();
  return core::ScopeExit([outer] { outer.Apply(); });
}

/// A deploy net as it was read.
struct Description {
  NetParameter param;
  SourceLines lines;
};

}  // namespace

class Predictor::Model {
 public:
  using Worker = core::PredictorWorker;
  using Reader = std::function<void(Description&)>;
  /// Null where no weights were given.
  using Loader = std::function<void(Net<float>&)>;

  Model(const Reader& read, const Loader& load, const Options& options) : gpu_(options.gpu) {
    if (gpu_ < -1) throw Error("gpu is ", gpu_, "; give a GPU's number, or -1 for the CPU");
    if (options.threads < 0) throw Error("threads is ", options.threads, "; give 0 or more");
    settings_.mode = gpu_ >= 0 ? Caffe::GPU : Caffe::CPU;
    if (options.threads > 0) settings_.threads = options.threads;
    const auto settings = UseSettings(settings_, gpu_);
    core::RequireSupported({core::ModeDevice(), core::DType::kF32, options.precision});

    read(source_);
    source_.param.mutable_state()->set_phase(TEST);
    source_.param.clear_force_backward();
    source_.param.clear_debug_info();
    owner_ =
        std::make_unique<Net<float>>(source_.param, source_.lines, core::RunOptions{.quiet = true});
    owner_->set_precision(options.precision);
    ListPorts(options.outputs);
    load ? load(*owner_) : RequireWeightsInText();
    for (LayerParameter& layer : *source_.param.mutable_layer()) layer.clear_blobs();
    idle_.push_back(NewWorker());
  }

  /// Calls `work(worker)` with a worker that no other thread has, and that fits if any does.
  template <typename Work>
  void WithWorker(const std::vector<Input>& fed, const Work& work) {
    const auto settings = UseSettings(settings_, gpu_);
    std::unique_ptr<Worker> worker = Take(fed);
    const core::ScopeExit give_back([&] {
      const std::scoped_lock lock(mutex_);
      idle_.push_back(std::move(worker));
      returned_.notify_one();
    });
    work(*worker);
  }

  void CheckCount(size_t given, const std::vector<Port>& ports, const char* kind) const {
    if (given == ports.size()) return;
    throw Error(Text(given), ' ', kind, "s were given, but the net has ", ports.size(), ": \"",
                core::Joined(ports, R"(", ")", &Port::name), '"');
  }

  void CheckShape(size_t input, const Shape& shape) const {
    const Port& port = inputs[input];
    const bool sized = std::ranges::all_of(shape, [](int size) { return size > 0; });
    if (sized && shape.size() == port.shape.size()) return;
    throw Error("input \"", port.name, "\" has the shape [", core::Joined(shape, "x"),
                "]; it needs ", port.shape.size(), " positive sizes, as in ",
                core::Shape(port.shape));
  }

  void CheckInputs(const std::vector<Input>& fed) const {
    CheckCount(fed.size(), inputs, "input");
    for (size_t i = 0; i < fed.size(); ++i) {
      CheckShape(i, fed[i].shape);
      CheckMemory(fed[i].values, fed[i].memory, "input", inputs[i]);
    }
  }

  /// The GPU must be current.
  void CheckMemory(const float* values, Memory memory, const char* kind, const Port& port) const {
    const char* fault = nullptr;
    if (values == nullptr) {
      fault = "is a null pointer";
    } else if (memory == Memory::kGpu && gpu_ < 0) {
      fault = "is in GPU memory, but this predictor runs on the CPU";
    } else if (memory == Memory::kGpu && !core::GpuCanAddress(values)) {
      fault = "is said to be in GPU memory, but this predictor's GPU cannot address it";
    }
    if (fault != nullptr) throw Error(kind, " \"", port.name, "\" ", fault);
  }

  bool on_gpu() const { return gpu_ >= 0; }

  std::vector<Port> inputs, outputs;

 private:
  void ListPorts(const vector<string>& wanted) {
    const auto port_of = [&](int id) {
      return Port{owner_->blob_names()[id], owner_->blobs()[id]->shape()};
    };
    std::ranges::transform(owner_->input_blob_indices(), std::back_inserter(inputs), port_of);
    if (inputs.empty()) {
      throw NetError(source_.lines.file, " has no Input layer; a predictor needs a deploy net");
    }
    if (wanted.empty()) {
      std::ranges::transform(owner_->output_blob_indices(), std::back_inserter(outputs), port_of);
    }
    for (const string& name : wanted) {
      if (!owner_->has_blob(name)) {
        throw NetError(source_.lines.file, " has no blob \"", name, '"',
                       core::Suggestion(name, owner_->blob_names()));
      }
      outputs.push_back({name, owner_->blob_by_name(name)->shape()});
    }
  }

  void RequireWeightsInText() const {
    for (const auto& layer : owner_->layers()) {
      if (layer->blobs().empty()) continue;
      const auto holds_them = [&](const LayerParameter& written) {
        return written.name() == layer->layer_param().name() && written.blobs_size() > 0;
      };
      if (std::ranges::any_of(source_.param.layer(), holds_them)) continue;
      throw FileError("no weights were given, but layer \"", layer->layer_param().name(), "\" of ",
                      source_.lines.file, " needs some");
    }
  }

  std::unique_ptr<Worker> NewWorker() {
    return std::make_unique<Worker>(source_.param, source_.lines, *owner_, shared_, outputs);
  }

  std::unique_ptr<Worker> Take(const std::vector<Input>& fed) {
    std::unique_lock lock(mutex_);
    // All GPU work is ordered on one stream, so more workers would only take more memory.
    if (on_gpu()) returned_.wait(lock, [&] { return !idle_.empty(); });
    if (idle_.empty()) {
      lock.unlock();
      return NewWorker();
    }
    const auto fitting = std::find_if(idle_.rbegin(), idle_.rend(),
                                      [&](const auto& worker) { return worker->Fits(fed); });
    const auto chosen = std::prev(fitting != idle_.rend() ? fitting.base() : idle_.end());
    std::unique_ptr<Worker> worker = std::move(*chosen);
    idle_.erase(chosen);
    return worker;
  }

  int gpu_;
  ThreadSettings settings_;
  Description source_;
  std::unique_ptr<Net<float>> owner_;
  core::SharedWeights shared_;

  std::mutex mutex_;  // Of idle_.
  std::condition_variable returned_;
  std::vector<std::unique_ptr<Worker>> idle_;
};

Predictor::Predictor(std::shared_ptr<Model> model) : model_(std::move(model)) {}

Predictor::Predictor(const string& model_file, const string& weights_file)
    : Predictor(model_file, weights_file, {}) {}

Predictor::Predictor(const string& model_file, const string& weights_file, const Options& options) {
  const auto read = [&](Description& net) {
    ReadNetParamsFromTextFileOrDie(model_file, &net.param, &net.lines);
  };
  Model::Loader load;
  if (!weights_file.empty()) load = [&](auto& net) { net.CopyTrainedLayersFrom(weights_file); };
  model_ = std::make_shared<Model>(read, load, options);
}

Predictor Predictor::FromMemory(std::string_view model, std::string_view weights) {
  return FromMemory(model, weights, {});
}

Predictor Predictor::FromMemory(std::string_view model, std::string_view weights,
                                const Options& options) {
  const auto read = [&](Description& net) {
    ParseNetText(model, "the model in memory", &net.param, &net.lines);
  };
  Model::Loader load;
  if (!weights.empty()) {
    load = [&](auto& net) { core::LoadWeightBytes(net, weights, "the caffemodel in memory"); };
  }
  return Predictor(std::make_shared<Model>(read, load, options));
}

const std::vector<Predictor::Port>& Predictor::inputs() const { return model_->inputs; }
const std::vector<Predictor::Port>& Predictor::outputs() const { return model_->outputs; }

std::vector<Predictor::Shape> Predictor::OutputShapes(const std::vector<Shape>& inputs) const {
  model_->CheckCount(inputs.size(), model_->inputs, "input");
  for (size_t i = 0; i < inputs.size(); ++i) model_->CheckShape(i, inputs[i]);
  std::vector<Shape> shapes(outputs().size());
  model_->WithWorker({}, [&](Model::Worker& worker) {
    worker.Reshape(inputs);
    for (size_t i = 0; i < shapes.size(); ++i) shapes[i] = worker.output(i).shape();
  });
  return shapes;
}

std::vector<Predictor::Tensor> Predictor::Run(const std::vector<Input>& inputs) const {
  std::vector<Tensor> results(outputs().size());
  model_->WithWorker(inputs, [&](Model::Worker& worker) {
    model_->CheckInputs(inputs);
    worker.Forward(inputs, core::kMainStream);
    for (size_t i = 0; i < results.size(); ++i) {
      results[i] = {worker.output(i).shape(), std::vector<float>(worker.output(i).count())};
      worker.Deliver(i, results[i].values.data(), Memory::kHost);
    }
    worker.Finish(/*wait=*/true, core::kMainStream);
  });
  return results;
}

void Predictor::Run(const std::vector<Input>& inputs, std::vector<Output>& outputs,
                    CUstream_st* stream) const {
  const std::vector<Port>& ports = model_->outputs;
  model_->CheckCount(outputs.size(), ports, "output");
  if (stream != nullptr && !model_->on_gpu()) {
    throw Error("a stream was given, but this predictor runs on the CPU");
  }
  model_->WithWorker(inputs, [&](Model::Worker& worker) {
    model_->CheckInputs(inputs);
    for (size_t i = 0; i < outputs.size(); ++i) {
      model_->CheckMemory(outputs[i].values, outputs[i].memory, "output", ports[i]);
    }
    worker.Forward(inputs, stream);
    for (size_t i = 0; i < outputs.size(); ++i) outputs[i].shape = worker.output(i).shape();
    for (size_t i = 0; i < outputs.size(); ++i) {
      const auto count = static_cast<size_t>(worker.output(i).count());
      if (count <= outputs[i].capacity) continue;
      worker.Finish(/*wait=*/true, stream);
      throw Error("output \"", ports[i].name, "\" is ", core::Shape(outputs[i].shape), " (", count,
                  " values), but its buffer has room for ", outputs[i].capacity);
    }
    for (size_t i = 0; i < outputs.size(); ++i) {
      worker.Deliver(i, outputs[i].values, outputs[i].memory);
    }
    const auto on_host = [](const auto& each) { return each.memory == Memory::kHost; };
    worker.Finish(std::ranges::any_of(inputs, on_host) || std::ranges::any_of(outputs, on_host),
                  stream);
  });
}

}  // namespace caffe
