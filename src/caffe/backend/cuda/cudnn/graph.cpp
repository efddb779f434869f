#include "caffe/backend/cuda/cudnn/graph.hpp"

#include <dlfcn.h>

#include <algorithm>
#include <array>
#include <deque>
#include <utility>

#include "caffe/backend/cuda/thread_handle.hpp"
#include "caffe/error.hpp"

namespace caffe::core::cuda {
namespace {

void Check(cudnnStatus_t status, Caller caller = Caller()) {
  if (status != CUDNN_STATUS_SUCCESS)
    ThrowDeviceError("cuDNN", cudnnGetErrorString(status), caller);
}

/// A handle that enqueues on `stream`.
cudnnHandle_t Cudnn(Stream stream = kMainStream) {
  // cuDNN opens and closes NVRTC for every graph, and each opening leaks 71 KiB. Held open, it is
  // loaded once. Whether it may be missing is cuDNN's business.
  [[maybe_unused]] static void* const nvrtc =
      dlopen(Text("libnvrtc.so.", CUDART_VERSION / 1000).c_str(), RTLD_LAZY);
  cudnnHandle_t handle = ThreadHandle<cudnnHandle_t>([](auto* raw) { Check(cudnnCreate(raw)); });
  Check(cudnnSetStream(handle, stream));
  return handle;
}

// A tensor's id says which operand it is.
constexpr int64_t kFirstInputId = 100;
constexpr int64_t kFirstOutputId = 200;
constexpr int64_t kFirstVirtualId = 300;

template <typename T>
constexpr cudnnBackendAttributeType_t AttributeType() {
  if constexpr (std::is_same_v<T, int64_t>)
    return CUDNN_TYPE_INT64;
  else if constexpr (std::is_same_v<T, float>)
    return CUDNN_TYPE_FLOAT;
  else if constexpr (std::is_same_v<T, bool>)
    return CUDNN_TYPE_BOOLEAN;
  else if constexpr (std::is_same_v<T, cudnnDataType_t>)
    return CUDNN_TYPE_DATA_TYPE;
  else if constexpr (std::is_same_v<T, cudnnHandle_t>)
    return CUDNN_TYPE_HANDLE;
  else if constexpr (std::is_same_v<T, cudnnConvolutionMode_t>)
    return CUDNN_TYPE_CONVOLUTION_MODE;
  else if constexpr (std::is_same_v<T, cudnnPointwiseMode_t>)
    return CUDNN_TYPE_POINTWISE_MODE;
  else if constexpr (std::is_same_v<T, cudnnBackendHeurMode_t>)
    return CUDNN_TYPE_HEUR_MODE;
  else if constexpr (std::is_same_v<T, cudnnBackendNumericalNote_t>)
    return CUDNN_TYPE_NUMERICAL_NOTE;
  else if constexpr (std::is_same_v<T, cudnnBackendBehaviorNote_t>)
    return CUDNN_TYPE_BEHAVIOR_NOTE;
  else
    return CUDNN_TYPE_BACKEND_DESCRIPTOR;
}

/// One of cuDNN's descriptors. Copies share it.
class Descriptor {
 public:
  explicit Descriptor(cudnnBackendDescriptorType_t type) {
    cudnnBackendDescriptor_t raw = nullptr;
    Check(cudnnBackendCreateDescriptor(type, &raw));
    raw_ = {raw, Release<cudnnBackendDestroyDescriptor>()};
  }

  cudnnBackendDescriptor_t get() const { return raw_.get(); }

  template <typename T>
  Descriptor& Set(cudnnBackendAttributeName_t name, const std::vector<T>& values,
                  cudnnBackendAttributeType_t type = AttributeType<T>()) {
    Check(cudnnBackendSetAttribute(get(), name, type, std::ssize(values), values.data()));
    return *this;
  }
  template <typename T>
  Descriptor& Set(cudnnBackendAttributeName_t name, T value,
                  cudnnBackendAttributeType_t type = AttributeType<T>()) {
    Check(cudnnBackendSetAttribute(get(), name, type, 1, &value));
    return *this;
  }

  /// Fills in at most `values.size()` values, and returns those that there are.
  template <typename T>
  std::vector<T> Get(cudnnBackendAttributeName_t name, std::vector<T> values) const {
    int64_t count = 0;
    Check(cudnnBackendGetAttribute(get(), name, AttributeType<T>(), std::ssize(values), &count,
                                   values.data()));
    values.resize(std::min<size_t>(count, values.size()));
    return values;
  }

  /// False if cuDNN does not support what was described.
  bool TryFinalize() const { return cudnnBackendFinalize(get()) == CUDNN_STATUS_SUCCESS; }
  Descriptor& Finalize() {
    Check(cudnnBackendFinalize(get()));
    return *this;
  }

 private:
  std::shared_ptr<std::remove_pointer_t<cudnnBackendDescriptor_t>> raw_;
};

/// cuDNN has no 1-D convolutions, so those get a second axis of one.
std::vector<int64_t> AtLeast(size_t size, std::vector<int64_t> values, int64_t filler) {
  values.resize(std::max(size, values.size()), filler);
  return values;
}

std::vector<Descriptor> Suggestions(const Descriptor& graph, cudnnBackendHeurMode_t mode) {
  Descriptor heuristic(CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR);
  heuristic.Set(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, graph.get())
      .Set(CUDNN_ATTR_ENGINEHEUR_MODE, mode);
  int64_t count = 0;
  if (!heuristic.TryFinalize() ||
      cudnnBackendGetAttribute(heuristic.get(), CUDNN_ATTR_ENGINEHEUR_RESULTS,
                               CUDNN_TYPE_BACKEND_DESCRIPTOR, 0, &count,
                               nullptr) != CUDNN_STATUS_SUCCESS ||
      count == 0) {
    return {};
  }
  std::vector<Descriptor> configs;
  std::vector<cudnnBackendDescriptor_t> raw;
  raw.reserve(count);
  while (count-- > 0) raw.push_back(configs.emplace_back(CUDNN_BACKEND_ENGINECFG_DESCRIPTOR).get());
  configs.erase(configs.begin() + std::ssize(heuristic.Get(CUDNN_ATTR_ENGINEHEUR_RESULTS, raw)),
                configs.end());
  return configs;
}

bool Suits(const Descriptor& engine, const Target& target, Engines engines) {
  const auto numerics =
      engine.Get(CUDNN_ATTR_ENGINE_NUMERICAL_NOTE,
                 std::vector<cudnnBackendNumericalNote_t>(CUDNN_NUMERICAL_NOTE_TYPE_COUNT));
  const auto behaviours =
      engine.Get(CUDNN_ATTR_ENGINE_BEHAVIOR_NOTE,
                 std::vector<cudnnBackendBehaviorNote_t>(CUDNN_BEHAVIOR_NOTE_TYPE_COUNT));
  const auto loses_digits = [&](cudnnBackendNumericalNote_t note) {
    return note == CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS || note == CUDNN_NUMERICAL_NOTE_FFT ||
           note == CUDNN_NUMERICAL_NOTE_REDUCED_PRECISION_REDUCTION ||
           note == CUDNN_NUMERICAL_NOTE_WINOGRAD_TILE_13x13 ||
           (note == CUDNN_NUMERICAL_NOTE_TENSOR_CORE && target.precision == Precision::kFp32);
  };
  const bool compiles = std::ranges::count(behaviours, CUDNN_BEHAVIOR_NOTE_RUNTIME_COMPILATION) > 0;
  const bool varies = std::ranges::count(numerics, CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC) > 0;
  return std::ranges::none_of(numerics, loses_digits) && !(varies && target.policy.deterministic) &&
         compiles == (engines == Engines::kCompiledAtRunTime);
}

void Execute(const Descriptor& plan, const std::vector<int64_t>& ids, const Launch& launch) {
  std::vector<void*> pointers;
  pointers.reserve(ids.size());
  for (const int64_t id : ids) {
    pointers.push_back(id >= kFirstOutputId ? launch.outputs[id - kFirstOutputId]
                                            : launch.inputs[id - kFirstInputId]);
  }
  Descriptor pack(CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR);
  pack.Set(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, ids)
      .Set(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, pointers, CUDNN_TYPE_VOID_PTR)
      .Set(CUDNN_ATTR_VARIANT_PACK_WORKSPACE, launch.workspace, CUDNN_TYPE_VOID_PTR)
      .Finalize();
  Check(cudnnBackendExecute(Cudnn(launch.stream), plan.get(), pack.get()));
}

}  // namespace

struct CudnnGraph::Parts {
  Descriptor& Add(cudnnBackendDescriptorType_t type) { return descriptors.emplace_back(type); }

  std::deque<Descriptor> descriptors;  // Kept for as long as anything made from them.
  std::vector<cudnnBackendDescriptor_t> operations;
  std::vector<int64_t> operand_ids;
};

CudnnGraph::CudnnGraph(bool channels_last)
    : channels_last_(channels_last), parts_(std::make_shared<Parts>()) {}

CudnnGraph::Tensor CudnnGraph::AddTensor(const TensorDesc& desc, int64_t id, bool is_virtual) {
  const std::vector<int64_t> dims = AtLeast(4, desc.shape.dims(), 1);
  std::vector<int64_t> strides(dims.size(), 1);
  int64_t stride = channels_last_ ? desc.pitch() : 1;
  for (size_t axis = dims.size() - 1; axis > 1; stride *= dims[axis--]) strides[axis] = stride;
  if (!channels_last_) strides[1] = std::exchange(stride, stride * dims[1]);
  strides[0] = stride;
  const cudnnDataType_t dtype = desc.dtype == DType::kBF16  ? CUDNN_DATA_BFLOAT16
                                : desc.dtype == DType::kF16 ? CUDNN_DATA_HALF
                                                            : CUDNN_DATA_FLOAT;
  if (!is_virtual) parts_->operand_ids.push_back(id);
  return parts_->Add(CUDNN_BACKEND_TENSOR_DESCRIPTOR)
      .Set(CUDNN_ATTR_TENSOR_DATA_TYPE, dtype)
      .Set(CUDNN_ATTR_TENSOR_DIMENSIONS, dims)
      .Set(CUDNN_ATTR_TENSOR_STRIDES, strides)
      .Set(CUDNN_ATTR_TENSOR_UNIQUE_ID, id)
      .Set(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, int64_t{16})
      .Set(CUDNN_ATTR_TENSOR_IS_VIRTUAL, is_virtual)
      .Finalize()
      .get();
}

CudnnGraph::Tensor CudnnGraph::Input(int index, const TensorDesc& desc) {
  return AddTensor(desc, kFirstInputId + index, false);
}

CudnnGraph::Tensor CudnnGraph::Output(int index, const TensorDesc& desc) {
  return AddTensor(desc, kFirstOutputId + index, false);
}

CudnnGraph::Tensor CudnnGraph::Virtual(const Shape& shape) {
  return AddTensor({shape, DType::kF32}, kFirstVirtualId + std::ssize(parts_->descriptors), true);
}

void CudnnGraph::Convolve(Direction direction, const ConvGeometry& geometry, Tensor x,
                          Tensor weights, Tensor y) {
  const std::vector<int64_t> pad = AtLeast(2, geometry.pad, 0);
  const Descriptor& convolution =
      parts_->Add(CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR)
          .Set(CUDNN_ATTR_CONVOLUTION_COMP_TYPE, CUDNN_DATA_FLOAT)
          .Set(CUDNN_ATTR_CONVOLUTION_CONV_MODE, CUDNN_CROSS_CORRELATION)
          .Set(CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS, int64_t{std::ssize(pad)})
          .Set(CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, pad)
          .Set(CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, pad)
          .Set(CUDNN_ATTR_CONVOLUTION_DILATIONS, AtLeast(2, geometry.dilation, 1))
          .Set(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, AtLeast(2, geometry.stride, 1))
          .Finalize();

  struct Names {
    cudnnBackendDescriptorType_t type;
    cudnnBackendAttributeName_t x, weights, y, convolution, alpha, beta;
  };
#define CAFFE_CONVOLUTION_NAMES(type, prefix, x, weights, y)                             \
  Names {                                                                                \
    CUDNN_BACKEND_OPERATION_CONVOLUTION_##type##_DESCRIPTOR, prefix##x, prefix##weights, \
        prefix##y, prefix##CONV_DESC, prefix##ALPHA, prefix##BETA                        \
  }
  static constexpr std::array kNames = {
      CAFFE_CONVOLUTION_NAMES(FORWARD, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_, X, W, Y),
      CAFFE_CONVOLUTION_NAMES(BACKWARD_DATA, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_, DX, W, DY),
      CAFFE_CONVOLUTION_NAMES(BACKWARD_FILTER, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_, X, DW,
                              DY)};
#undef CAFFE_CONVOLUTION_NAMES
  const Names& names = kNames.at(static_cast<size_t>(direction));
  parts_->operations.push_back(parts_->Add(names.type)
                                   .Set(names.x, x)
                                   .Set(names.weights, weights)
                                   .Set(names.y, y)
                                   .Set(names.convolution, convolution.get())
                                   .Set(names.alpha, 1.F)
                                   .Set(names.beta, 0.F)
                                   .Finalize()
                                   .get());
}

void CudnnGraph::Pointwise(cudnnPointwiseMode_t mode, Tensor a, Tensor b, Tensor result) {
  const Descriptor& function = parts_->Add(CUDNN_BACKEND_POINTWISE_DESCRIPTOR)
                                   .Set(CUDNN_ATTR_POINTWISE_MODE, mode)
                                   .Set(CUDNN_ATTR_POINTWISE_MATH_PREC, CUDNN_DATA_FLOAT)
                                   .Finalize();
  Descriptor& operation = parts_->Add(CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR)
                              .Set(CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR, function.get())
                              .Set(CUDNN_ATTR_OPERATION_POINTWISE_XDESC, a)
                              .Set(CUDNN_ATTR_OPERATION_POINTWISE_YDESC, result);
  if (b != nullptr) operation.Set(CUDNN_ATTR_OPERATION_POINTWISE_BDESC, b);
  parts_->operations.push_back(operation.Finalize().get());
}

std::vector<Candidate> CudnnGraph::Candidates(const Target& target, Engines engines) const {
  Descriptor graph(CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR);
  graph.Set(CUDNN_ATTR_OPERATIONGRAPH_OPS, parts_->operations)
      .Set(CUDNN_ATTR_OPERATIONGRAPH_HANDLE, Cudnn());
  if (!graph.TryFinalize()) return {};

  std::vector<Candidate> candidates;
  for (const auto mode : {CUDNN_HEUR_MODE_A, CUDNN_HEUR_MODE_FALLBACK}) {
    for (const Descriptor& config : Suggestions(graph, mode)) {
      candidates.emplace_back([=, parts = parts_]() -> std::optional<Kernel> {
        const Descriptor engine(CUDNN_BACKEND_ENGINE_DESCRIPTOR);
        config.Get(CUDNN_ATTR_ENGINECFG_ENGINE, std::vector{engine.get()});
        if (!Suits(engine, target, engines)) return std::nullopt;
        Descriptor plan(CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR);
        plan.Set(CUDNN_ATTR_EXECUTION_PLAN_HANDLE, Cudnn())
            .Set(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, config.get());
        if (!plan.TryFinalize()) return std::nullopt;
        const std::vector<int64_t> one(1);
        return Kernel{
            [parts, graph, config, plan](const Launch& launch) {
              Execute(plan, parts->operand_ids, launch);
            },
            static_cast<size_t>(plan.Get(CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE, one).at(0)),
            Text("engine ", engine.Get(CUDNN_ATTR_ENGINE_GLOBAL_INDEX, one).at(0))};
      });
    }
  }
  return candidates;
}

}  // namespace caffe::core::cuda
