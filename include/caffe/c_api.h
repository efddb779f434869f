// caffe::Predictor for C, and for any language that can call C. predictor.hpp has the contracts.
#ifndef CAFFE_C_API_H_
#define CAFFE_C_API_H_

// NOLINTBEGIN(modernize-*,readability-identifier-naming): this is C.
#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef enum caffe_status {
  CAFFE_OK = 0,
  CAFFE_ERROR = 1,        ///< A wrong argument, or anything not listed below.
  CAFFE_FILE_ERROR = 2,   ///< A model or weights file is missing or damaged.
  CAFFE_NET_ERROR = 3,    ///< A layer refuses its settings or its input.
  CAFFE_DEVICE_ERROR = 4  ///< The GPU is missing, or out of memory.
} caffe_status;

/// The cause of this thread's latest failure. The text lasts until its next one.
const char* caffe_last_error(void);

enum { CAFFE_HOST_MEMORY = 0, CAFFE_GPU_MEMORY = 1 };
enum { CAFFE_MAX_AXES = 32 };

/// Floats in Caffe's order.
typedef struct caffe_tensor {
  float* values;
  size_t capacity;  ///< Of an output's `values`. An input's is not read.
  int memory;
  int axes;
  int shape[CAFFE_MAX_AXES];
} caffe_tensor;

/// All zeros but for `size` means the defaults: the CPU, in fp32.
typedef struct caffe_options {
  size_t size;  ///< sizeof(caffe_options), by which later versions know the fields that you have.
  int use_gpu;
  int gpu;
  int threads;
  const char* precision;       ///< "fp32", "tf32", "bf16" or "fp16".
  const char* const* outputs;  ///< Names of blobs, ended by a null.
} caffe_options;

/// An image file's contents, or pixels of 8 bits. The fields are those of Predictor::Picture.
typedef struct caffe_picture {
  const void* bytes;
  size_t size;
  int height, width, channels, rgb;
} caffe_picture;

typedef struct caffe_predictor caffe_predictor;

/// `options` may be null, and so may the weights of a model's folder or of a net that needs none.
caffe_status caffe_predictor_open(const char* model_file, const char* weights_file,
                                  const caffe_options* options, caffe_predictor** predictor);
caffe_status caffe_predictor_from_memory(const char* model, size_t model_bytes, const void* weights,
                                         size_t weights_bytes, const caffe_options* options,
                                         caffe_predictor** predictor);
/// No other call on it may be running. A null is ignored.
void caffe_predictor_close(caffe_predictor* predictor);

size_t caffe_predictor_input_count(const caffe_predictor* predictor);
size_t caffe_predictor_output_count(const caffe_predictor* predictor);
/// Sets `name`, which lasts as long as the predictor, and the tensor's shape to the prototxt's.
/// Either may be null.
caffe_status caffe_predictor_input(const caffe_predictor* predictor, size_t index,
                                   const char** name, caffe_tensor* tensor);
caffe_status caffe_predictor_output(const caffe_predictor* predictor, size_t index,
                                    const char** name, caffe_tensor* tensor);

/// The name of a class, which lasts as long as the predictor. Null if it has none.
const char* caffe_predictor_label(const caffe_predictor* predictor, size_t index);
/// Makes the net's input of a batch of pictures. It allocates the values, for caffe_tensor_free.
caffe_status caffe_predictor_prepare(const caffe_predictor* predictor,
                                     const caffe_picture* pictures, size_t count,
                                     caffe_tensor* input);

/// Sets the shapes of `outputs` from those of `inputs`, and runs nothing.
caffe_status caffe_predictor_shapes(const caffe_predictor* predictor, const caffe_tensor* inputs,
                                    size_t input_count, caffe_tensor* outputs, size_t output_count);
/// Sets the shapes and values of `outputs`. If all their `values` are null, it allocates them on
/// the host, for caffe_tensor_free. `stream` is a cudaStream_t, or null.
caffe_status caffe_predictor_run(const caffe_predictor* predictor, const caffe_tensor* inputs,
                                 size_t input_count, caffe_tensor* outputs, size_t output_count,
                                 void* stream);
/// Frees values that one of these calls allocated, and makes them null again.
void caffe_tensor_free(caffe_tensor* tensor);

#ifdef __cplusplus
}
#endif
// NOLINTEND(modernize-*,readability-identifier-naming)

#endif  // CAFFE_C_API_H_
