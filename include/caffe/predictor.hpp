// Inference from any number of threads, behind a header that needs only the standard library.
#pragma once

#include <cstddef>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "caffe/error.hpp"
#include "caffe/precision.hpp"

struct CUstream_st;

namespace caffe {

/// A deploy net with its weights. Every const member may be called from many threads at once.
/// All values are floats in Caffe's order (N x C x H x W). Failures throw caffe::Error, and leave
/// the predictor usable.
class Predictor {
 public:
  using Shape = std::vector<int>;
  enum class Memory { kHost, kGpu };

  struct Options {
    /// -1 for the CPU. Each call makes this GPU the current one of its thread.
    int gpu = -1;
    Precision precision = Precision::kFp32;
    /// The CPU threads that work on one call; 0 for OpenMP's default.
    int threads = 0;
    /// The blobs to return, in this order. By default those that no layer reads, by their names.
    std::vector<std::string> outputs{};
  };

  /// An input or output, with the shape that it has in the prototxt.
  struct Port {
    std::string name;
    Shape shape;
  };

  /// The caller's memory, which holds as many values as `shape` says.
  struct Input {
    const float* values = nullptr;
    Shape shape{};
    Memory memory = Memory::kHost;
  };

  /// The caller's memory, with room for `capacity` values. Run sets `shape`.
  struct Output {
    float* values = nullptr;
    std::size_t capacity = 0;
    Memory memory = Memory::kHost;
    Shape shape{};
  };

  struct Tensor {
    Shape shape;
    std::vector<float> values;
  };

  /// The caller's memory: an image file's contents, or pixels of 8 bits.
  struct Picture {
    const void* bytes = nullptr;
    /// Of a file. For pixels, the bytes from one row to the next; 0 if there is no gap.
    std::size_t size = 0;
    /// Both 0 for a file.
    int height = 0, width = 0;
    /// 1, 3, or 4 with the alpha last, which is ignored.
    int channels = 3;
    /// Whether red comes first. Otherwise blue does, as in OpenCV.
    bool rgb = false;
  };

  /// `model` is a model's folder, a name that `caffe zoo get` has fetched, or a prototxt.
  /// `weights_file` is a .caffemodel or an HDF5 model; if it is empty, a folder's own are taken.
  explicit Predictor(const std::string& model) : Predictor(model, "") {}
  Predictor(const std::string& model, const std::string& weights_file);
  Predictor(const std::string& model, const std::string& weights_file, const Options& options);
  /// From the contents of a prototxt and of a .caffemodel, which are not needed afterwards.
  static Predictor FromMemory(std::string_view model, std::string_view weights);
  static Predictor FromMemory(std::string_view model, std::string_view weights,
                              const Options& options);

  /// Copies are cheap, and stand for the same predictor.
  Predictor(const Predictor&) = default;
  Predictor& operator=(const Predictor&) = default;

  /// The tops of the Input layers, in the prototxt's order.
  const std::vector<Port>& inputs() const;
  const std::vector<Port>& outputs() const;
  /// The lines of the folder's labels.txt, if it has one.
  const std::vector<std::string>& labels() const;
  /// What inputs of these shapes give. A layer whose top depends on the data, such as
  /// DetectionOutput, has only a placeholder here.
  std::vector<Shape> OutputShapes(const std::vector<Shape>& inputs) const;

  /// Takes one Input for each of inputs(), of any batch and image size that the layers allow.
  std::vector<Tensor> Run(const std::vector<Input>& inputs) const;
  /// Writes into `outputs`. If one is too small, all shapes are set, no value is, and it throws.
  /// With only GPU memory on both sides it does not wait: the work is ordered on `stream`.
  void Run(const std::vector<Input>& inputs, std::vector<Output>& outputs,
           CUstream_st* stream = nullptr) const;

  /// The input for a batch of pictures of any sizes, resized and normalised as in training's tests.
  Tensor Prepare(const std::vector<Picture>& pictures) const;
  /// Runs the net on that input.
  std::vector<Tensor> RunPictures(const std::vector<Picture>& pictures) const;

 private:
  class Model;
  explicit Predictor(std::shared_ptr<Model> model);

  std::shared_ptr<Model> model_;
};

}  // namespace caffe
