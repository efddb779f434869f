#include "caffe/predictor.hpp"

#include <omp.h>

#include <condition_variable>
#include <set>

#include "caffe/base/scope_guards.hpp"
#include "caffe/base/suggest.hpp"
#include "caffe/base/text.hpp"
#include "caffe/data/pipeline/preprocessing.hpp"
#include "caffe/format/file/model_folder.hpp"
#include "caffe/net/net_weights.hpp"
#include "caffe/predictor/pictures.hpp"
#include "caffe/predictor/worker.hpp"
#include "caffe/util/upgrade_proto.hpp"

namespace caffe {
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

  auto UseOwnSettings() const { return UseSettings(settings_, gpu_); }

  /// Calls `work(worker)` with a worker that no other thread has, and that fits if any does.
  template <typename Work>
  void WithWorker(const std::vector<Input>& fed, const Work& work) {
    const auto settings = UseOwnSettings();
    std::unique_ptr<Worker> worker = Take(fed);
    const core::ScopeExit give_back([&] {
      const std::scoped_lock lock(mutex_);
      if (!fed.empty()) used_.insert(worker.get());
      idle_.push_back(std::move(worker));
      returned_.notify_all();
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

  /// Made at its first use, so that a net which is fed values needs none of it.
  const core::PictureReader& picture_reader() {
    const std::scoped_lock lock(mutex_);
    if (picture_reader_) return *picture_reader_;
    const string& file = source_.lines.file;
    const Shape& shape = inputs[0].shape;
    if (inputs.size() != 1 || shape.size() != 4 || (shape[1] != 1 && shape[1] != 3))
      throw NetError(file,
                     " takes no pictures: that needs one input, of N x 3 x H x W or N x 1 x H x W");
    const std::optional<LayerParameter> found = core::FindPreprocessing(source_.param, file);
    if (!found) {
      throw NetError("nothing says how the pictures of ", file,
                     " are prepared; give its Input layer a transform_param");
    }
    return picture_reader_.emplace(core::ForAnyPicture(*found, {shape[1], shape[2], shape[3]}));
  }

  std::vector<Port> inputs, outputs;
  std::vector<string> labels;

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

  /// Whether another worker is sure to fit: each has shown its size, and half the memory is free.
  bool HasRoomOnGpu() const {
    constexpr size_t kMostWorkers = 8;
    return workers_ < kMostWorkers && used_.size() == workers_ &&
           core::GpuBytesFree() > core::GpuBytesInUse();
  }

  std::unique_ptr<Worker> Take(const std::vector<Input>& fed) {
    std::unique_lock lock(mutex_);
    if (on_gpu()) returned_.wait(lock, [&] { return !idle_.empty() || HasRoomOnGpu(); });
    if (idle_.empty()) {
      ++workers_;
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

  std::mutex mutex_;  // Of the members below.
  std::optional<core::PictureReader> picture_reader_;
  std::condition_variable returned_;
  std::vector<std::unique_ptr<Worker>> idle_;
  size_t workers_ = 1;
  std::set<const Worker*> used_;
};

Predictor::Predictor(std::shared_ptr<Model> model) : model_(std::move(model)) {}

Predictor::Predictor(const string& model, const string& weights_file)
    : Predictor(model, weights_file, {}) {}

Predictor::Predictor(const string& model, const string& weights_file, const Options& options) {
  const std::optional<std::filesystem::path> folder = core::FindModelFolder(model);
  // Absolute, as the preprocessing may be read after the working folder has changed.
  const string file =
      folder ? std::filesystem::absolute(*folder / core::kDeployFile).string() : model;
  const string weights = folder && weights_file.empty() ? core::WeightsBeside(file) : weights_file;
  const auto read = [&](Description& net) {
    ReadNetParamsFromTextFileOrDie(file, &net.param, &net.lines);
  };
  Model::Loader load;
  if (!weights.empty()) load = [&](auto& net) { net.CopyTrainedLayersFrom(weights); };
  model_ = std::make_shared<Model>(read, load, options);
  if (folder && std::filesystem::exists(*folder / core::kLabelsFile))
    model_->labels = core::ReadLabels(*folder / core::kLabelsFile);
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
const std::vector<string>& Predictor::labels() const { return model_->labels; }

Predictor::Tensor Predictor::Prepare(const std::vector<Picture>& pictures) const {
  const auto settings = model_->UseOwnSettings();
  return model_->picture_reader().Read(pictures);
}

std::vector<Predictor::Tensor> Predictor::RunPictures(const std::vector<Picture>& pictures) const {
  const Tensor batch = Prepare(pictures);
  return Run({{batch.values.data(), batch.shape}});
}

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
