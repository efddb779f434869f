#include "caffe/c_api.h"

#include <algorithm>
#include <span>

#include "caffe/base/scope_guards.hpp"
#include "caffe/predictor.hpp"

struct caffe_predictor : caffe::Predictor {};  // NOLINT(readability-identifier-naming)

namespace caffe {
namespace {

thread_local std::string last_c_error;

template <typename Call>
caffe_status StatusOf(const Call& call) noexcept {
  const auto fail = [](caffe_status status, const char* cause) {
    last_c_error = cause;
    return status;
  };
  try {
    call();
    return CAFFE_OK;
  } catch (const FileError& error) {
    return fail(CAFFE_FILE_ERROR, error.what());
  } catch (const NetError& error) {
    return fail(CAFFE_NET_ERROR, error.what());
  } catch (const DeviceError& error) {
    return fail(CAFFE_DEVICE_ERROR, error.what());
  } catch (const std::exception& error) {
    return fail(CAFFE_ERROR, error.what());
  } catch (...) {
    return fail(CAFFE_ERROR, "a layer threw something that is not a std::exception");
  }
}

template <typename T>
T* NotNull(T* pointer, const char* name) {
  if (pointer == nullptr) throw Error("the argument `", name, "` is null");
  return pointer;
}

Predictor::Options OptionsFromC(const caffe_options* given) {
  Predictor::Options options;
  if (given == nullptr) return options;
  if (given->size != sizeof(caffe_options)) {
    throw Error("the size of the options is ", given->size, "; set it to sizeof(caffe_options), ",
                "which is ", sizeof(caffe_options), " in this version");
  }
  if (given->use_gpu != 0 && given->gpu < 0) throw Error("there is no GPU ", given->gpu);
  if (given->use_gpu == 0 && given->gpu != 0) {
    throw Error("gpu is ", given->gpu, ", but use_gpu is not set");
  }
  if (given->use_gpu != 0) options.gpu = given->gpu;
  options.threads = given->threads;
  if (given->precision != nullptr) options.precision = ParsePrecision(given->precision);
  for (const char* const* name = given->outputs; name != nullptr && *name != nullptr; ++name) {
    options.outputs.emplace_back(*name);
  }
  return options;
}

Predictor::Memory MemoryOf(const caffe_tensor& tensor) {
  if (tensor.memory == CAFFE_HOST_MEMORY) return Predictor::Memory::kHost;
  if (tensor.memory == CAFFE_GPU_MEMORY) return Predictor::Memory::kGpu;
  throw Error("a tensor's memory is ", tensor.memory,
              "; use CAFFE_HOST_MEMORY or CAFFE_GPU_MEMORY");
}

Predictor::Shape ShapeFromC(const caffe_tensor& tensor) {
  if (tensor.axes < 0 || tensor.axes > CAFFE_MAX_AXES) {
    throw Error("a tensor has ", tensor.axes, " axes; the limit is ", int{CAFFE_MAX_AXES});
  }
  return {tensor.shape, tensor.shape + tensor.axes};
}

void SetShape(caffe_tensor& tensor, const Predictor::Shape& shape) {
  tensor.axes = static_cast<int>(shape.size());
  std::ranges::copy(shape, tensor.shape);
}

void DescribePort(const std::vector<Predictor::Port>& ports, size_t index, const char** name,
                  caffe_tensor* tensor) {
  if (index >= ports.size()) throw Error("index ", index, " is not below ", ports.size());
  if (name != nullptr) *name = ports[index].name.c_str();
  if (tensor != nullptr) SetShape(*tensor, ports[index].shape);
}

std::span<caffe_tensor> OutputsFromC(const Predictor& predictor, caffe_tensor* outputs,
                                     size_t count) {
  if (count != predictor.outputs().size()) {
    throw Error("output_count is ", count, ", but the net has ", predictor.outputs().size());
  }
  return {NotNull(outputs, "outputs"), count};
}

void HandOver(std::span<const Predictor::Tensor> results, std::span<caffe_tensor> outputs) {
  // NOLINTNEXTLINE(modernize-avoid-c-arrays): the caller gets plain pointers.
  std::vector<std::unique_ptr<float[]>> copies(results.size());
  for (size_t i = 0; i < results.size(); ++i) {
    copies[i].reset(new float[results[i].values.size()]);
    std::ranges::copy(results[i].values, copies[i].get());
  }
  for (size_t i = 0; i < results.size(); ++i) {
    outputs[i] = {copies[i].release(), results[i].values.size(), CAFFE_HOST_MEMORY};
    SetShape(outputs[i], results[i].shape);
  }
}

void RunInto(const Predictor& predictor, const std::vector<Predictor::Input>& inputs,
             std::span<caffe_tensor> outputs, void* stream) {
  std::vector<Predictor::Output> buffers;
  buffers.reserve(outputs.size());
  for (const caffe_tensor& output : outputs) {
    buffers.push_back({output.values, output.capacity, MemoryOf(output)});
  }
  // After an error too: they say how large a buffer that was too small has to be.
  const core::ScopeExit set_shapes([&] {
    for (size_t i = 0; i < outputs.size(); ++i) SetShape(outputs[i], buffers[i].shape);
  });
  predictor.Run(inputs, buffers, static_cast<CUstream_st*>(stream));
}

}  // namespace
}  // namespace caffe

const char* caffe_last_error() { return caffe::last_c_error.c_str(); }

caffe_status caffe_predictor_open(const char* model_file, const char* weights_file,
                                  const caffe_options* options, caffe_predictor** predictor) {
  return caffe::StatusOf([&] {
    *caffe::NotNull(predictor, "predictor") = nullptr;
    *predictor = new caffe_predictor{{caffe::NotNull(model_file, "model_file"),
                                      weights_file != nullptr ? weights_file : "",
                                      caffe::OptionsFromC(options)}};
  });
}

caffe_status caffe_predictor_from_memory(const char* model, size_t model_bytes, const void* weights,
                                         size_t weights_bytes, const caffe_options* options,
                                         caffe_predictor** predictor) {
  return caffe::StatusOf([&] {
    *caffe::NotNull(predictor, "predictor") = nullptr;
    if (weights_bytes > 0) caffe::NotNull(weights, "weights");
    *predictor = new caffe_predictor{caffe::Predictor::FromMemory(
        {caffe::NotNull(model, "model"), model_bytes},
        {static_cast<const char*>(weights), weights_bytes}, caffe::OptionsFromC(options))};
  });
}

void caffe_predictor_close(caffe_predictor* predictor) { delete predictor; }

size_t caffe_predictor_input_count(const caffe_predictor* predictor) {
  return predictor != nullptr ? predictor->inputs().size() : 0;
}

size_t caffe_predictor_output_count(const caffe_predictor* predictor) {
  return predictor != nullptr ? predictor->outputs().size() : 0;
}

caffe_status caffe_predictor_input(const caffe_predictor* predictor, size_t index,
                                   const char** name, caffe_tensor* tensor) {
  return caffe::StatusOf([&] {
    caffe::DescribePort(caffe::NotNull(predictor, "predictor")->inputs(), index, name, tensor);
  });
}

caffe_status caffe_predictor_output(const caffe_predictor* predictor, size_t index,
                                    const char** name, caffe_tensor* tensor) {
  return caffe::StatusOf([&] {
    caffe::DescribePort(caffe::NotNull(predictor, "predictor")->outputs(), index, name, tensor);
  });
}

const char* caffe_predictor_label(const caffe_predictor* predictor, size_t index) {
  if (predictor == nullptr || index >= predictor->labels().size()) return nullptr;
  return predictor->labels()[index].c_str();
}

caffe_status caffe_predictor_prepare(const caffe_predictor* predictor,
                                     const caffe_picture* pictures, size_t count,
                                     caffe_tensor* input) {
  return caffe::StatusOf([&] {
    std::vector<caffe::Predictor::Picture> given;
    given.reserve(count);
    for (const caffe_picture& p : std::span(caffe::NotNull(pictures, "pictures"), count))
      given.push_back({p.bytes, p.size, p.height, p.width, p.channels, p.rgb != 0});
    const auto batch = caffe::NotNull(predictor, "predictor")->Prepare(given);
    caffe::HandOver({&batch, 1}, {caffe::NotNull(input, "input"), 1});
  });
}

caffe_status caffe_predictor_shapes(const caffe_predictor* predictor, const caffe_tensor* inputs,
                                    size_t input_count, caffe_tensor* outputs,
                                    size_t output_count) {
  return caffe::StatusOf([&] {
    const auto results =
        caffe::OutputsFromC(*caffe::NotNull(predictor, "predictor"), outputs, output_count);
    std::vector<caffe::Predictor::Shape> given(input_count);
    std::ranges::transform(std::span(caffe::NotNull(inputs, "inputs"), input_count), given.begin(),
                           caffe::ShapeFromC);
    const auto shapes = predictor->OutputShapes(given);
    for (size_t i = 0; i < results.size(); ++i) caffe::SetShape(results[i], shapes[i]);
  });
}

caffe_status caffe_predictor_run(const caffe_predictor* predictor, const caffe_tensor* inputs,
                                 size_t input_count, caffe_tensor* outputs, size_t output_count,
                                 void* stream) {
  return caffe::StatusOf([&] {
    const auto results =
        caffe::OutputsFromC(*caffe::NotNull(predictor, "predictor"), outputs, output_count);
    std::vector<caffe::Predictor::Input> given;
    given.reserve(input_count);
    for (const caffe_tensor& input : std::span(caffe::NotNull(inputs, "inputs"), input_count)) {
      given.push_back({input.values, caffe::ShapeFromC(input), caffe::MemoryOf(input)});
    }
    if (std::ranges::any_of(results, [](const auto& each) { return each.values != nullptr; })) {
      return caffe::RunInto(*predictor, given, results, stream);
    }
    if (stream != nullptr) throw caffe::Error("with a stream, the outputs need buffers of yours");
    caffe::HandOver(predictor->Run(given), results);
  });
}

void caffe_tensor_free(caffe_tensor* tensor) {
  if (tensor == nullptr) return;
  delete[] tensor->values;
  tensor->values = nullptr;
  tensor->capacity = 0;
}
