#include "caffe/layers/base_conv_layer.hpp"

#include <algorithm>
#include <boost/make_shared.hpp>

#include "caffe/backend/reference/product/im2col.hpp"
#include "caffe/filler.hpp"
#include "caffe/layers/common_lowering.hpp"

namespace caffe {

static void StoreSizes(const core::Shape& sizes, Blob<int>& blob) {
  blob.Reshape(vector<int>{sizes.rank()});
  std::ranges::copy(sizes.ToInts(), blob.mutable_host_data().begin());
}

template <typename Dtype>
void BaseConvolutionLayer<Dtype>::LayerSetUp(const Blobs<Dtype>& bottom, const Blobs<Dtype>& top) {
  const ConvolutionParameter& p = this->layer_param_.convolution_param();
  channel_axis_ = bottom[0]->CanonicalAxisIndex(p.axis());
  num_spatial_axes_ = bottom[0]->num_axes() - channel_axis_ - 1;
  core::ConvGeometry geometry = ReadConvGeometry(p, num_spatial_axes_);
  StoreSizes(core::Shape(geometry.kernel), kernel_shape_);
  StoreSizes(core::Shape(geometry.stride), stride_);
  StoreSizes(core::Shape(geometry.pad), pad_);
  StoreSizes(core::Shape(geometry.dilation), dilation_);

  channels_ = bottom[0]->shape(channel_axis_);
  num_output_ = core::Shape{RequireOutputs(p.num_output())}.ToInts().front();
  const int64_t groups = std::exchange(geometry.groups, 1);
  if (channels_ == 0) throw Error("the bottom, ", bottom[0]->shape_string(), ", has no channels");
  if (groups == 0 || channels_ % groups != 0 || num_output_ % groups != 0) {
    throw Error("group is ", groups, ", which must divide ", channels_, " channels and ",
                num_output_, " outputs");
  }
  group_ = static_cast<int>(groups);
  is_1x1_ = geometry.is_product();
  bias_term_ = p.bias_term();
  force_nd_im2col_ = p.force_nd_im2col();
  conv_in_channels_ = reverse_dimensions() ? num_output_ : channels_;
  conv_out_channels_ = reverse_dimensions() ? channels_ : num_output_;

  if (this->blobs_.size() == 1 && bias_term_) throw Error("it has weights, but no blob of biases");
  const core::Shape filters{conv_out_channels_, conv_in_channels_ / group_};
  MakeParam(0, filters.Join(core::Shape(geometry.kernel)).ToInts(), p.weight_filler());
  if (bias_term_) MakeParam(1, {num_output_}, p.bias_filler());
  this->param_propagate_down_.resize(this->blobs_.size(), true);
  kernel_dim_ = this->blobs_[0]->count() / conv_out_channels_;
  weight_offset_ = this->blobs_[0]->count() / group_;
}

template <typename Dtype>
void BaseConvolutionLayer<Dtype>::MakeParam(int index, const vector<int>& shape,
                                            const FillerParameter& filler) {
  auto blob = boost::make_shared<Blob<Dtype>>(shape);
  if (index == std::ssize(this->blobs_)) {
    FillBlob(ParseFillerKind(filler.type()), filler, blob.get());
    this->blobs_.push_back(std::move(blob));
  } else if (this->blobs_[index]->count() != blob->count()) {
    throw Error("its blob ", index, " is ", core::Shape(this->blobs_[index]->shape()),
                " but must be ", core::Shape(shape));
  }
}

template <typename Dtype>
void BaseConvolutionLayer<Dtype>::CheckBottoms(const Blobs<Dtype>& bottom,
                                               const Blobs<Dtype>& top) const {
  const core::Shape shape(bottom[0]->shape());
  const int axes = channel_axis_ + 1 + num_spatial_axes_;
  if (shape.rank() != axes || shape[channel_axis_] != channels_) {
    throw Error("the bottom is ", shape, ", but the weights are for ", axes, " axes and ",
                channels_, " channels");
  }
  for (const Blob<Dtype>* other : bottom) {
    if (other->shape() != bottom[0]->shape()) {
      throw Error("its bottoms are ", shape, " and ", core::Shape(other->shape()),
                  "; all need the same shape");
    }
    if (std::ranges::count(top, other) > 0) {
      throw Error("it cannot run in place; give the top another name");
    }
  }
}

template <typename Dtype>
void BaseConvolutionLayer<Dtype>::Reshape(const Blobs<Dtype>& bottom, const Blobs<Dtype>& top) {
  CheckBottoms(bottom, top);
  bottom_shape_ = &bottom[0]->shape();
  compute_output_shape();
  const core::Shape input(*bottom_shape_), pixels(output_shape_);
  if (pixels.rank() != num_spatial_axes_) {
    throw Error("compute_output_shape gives ", pixels.rank(), " sizes for ", num_spatial_axes_,
                " spatial axes");
  }
  if (std::ranges::any_of(output_shape_, [](int size) { return size < 1; })) {
    throw Error("the kernel and pad do not fit the ", input, " bottom: the top's images would be ",
                pixels);
  }
  const core::Shape output = input.Slice(0, channel_axis_).Join({num_output_}).Join(pixels);
  for (Blob<Dtype>* blob : top) blob->Reshape(output.ToInts());
  num_ = bottom[0]->count(0, channel_axis_);
  bottom_dim_ = bottom[0]->count(channel_axis_);
  top_dim_ = top[0]->count(channel_axis_);
  out_spatial_dim_ = top_dim_ / num_output_;

  const core::Shape& x = reverse_dimensions() ? output : input;
  const core::Shape& y = reverse_dimensions() ? input : output;
  const core::Shape windows = y.Slice(channel_axis_ + 1, y.rank());
  StoreSizes(x.Slice(channel_axis_, x.rank()), conv_input_shape_);
  col_buffer_shape_ = core::Shape{int64_t{kernel_dim_} * group_}.Join(windows).ToInts();
  col_buffer_.Reshape(col_buffer_shape_);
  conv_out_spatial_dim_ = col_buffer_.count(1);
  col_offset_ = col_buffer_.count() / group_;
  output_offset_ = conv_out_channels_ / group_ * conv_out_spatial_dim_;

  if (bias_term_ && bias_multiplier_.count() != out_spatial_dim_) {
    bias_multiplier_.Reshape(vector<int>{out_spatial_dim_});
    std::ranges::fill(bias_multiplier_.mutable_host_data(), Dtype(1));
  }
}

/// The helpers, written once for both devices.
template <typename Dtype>
template <Caffe::Brew kMode>
class BaseConvolutionLayer<Dtype>::On {
 public:
  explicit On(BaseConvolutionLayer* layer) : layer_(*layer) {}

  void Convolve(const Dtype* x, const Dtype* w, Dtype* y, bool skip_im2col) {
    const Dtype* columns = ColumnsOf(x, skip_im2col);
    for (int g = 0; g < layer_.group_; ++g) {
      Gemm(CblasNoTrans, CblasNoTrans, filters(), windows(), taps(), w + g * layer_.weight_offset_,
           columns + g * layer_.col_offset_, 0, y + g * layer_.output_offset_);
    }
  }

  void DataGradient(const Dtype* dy, const Dtype* w, Dtype* dx) {
    const core::Im2col im2col = MakeIm2col();
    Dtype* columns = layer_.is_1x1_ ? dx : Scratch();
    for (int g = 0; g < layer_.group_; ++g) {
      Gemm(CblasTrans, CblasNoTrans, taps(), windows(), filters(), w + g * layer_.weight_offset_,
           dy + g * layer_.output_offset_, 0, columns + g * layer_.col_offset_);
    }
    if (!layer_.is_1x1_) core::reference::Col2imArray(im2col, columns, dx, kDevice);
  }

  void WeightGradient(const Dtype* x, const Dtype* dy, Dtype* dw) {
    const Dtype* columns = ColumnsOf(x, /*skip_im2col=*/false);
    for (int g = 0; g < layer_.group_; ++g) {
      Gemm(CblasNoTrans, CblasTrans, filters(), taps(), windows(), dy + g * layer_.output_offset_,
           columns + g * layer_.col_offset_, 1, dw + g * layer_.weight_offset_);
    }
  }

  void AddBias(Dtype* image, const Dtype* b) {
    Gemm(CblasNoTrans, CblasNoTrans, layer_.num_output_, layer_.out_spatial_dim_, 1, b, Ones(), 1,
         image);
  }

  void BiasGradient(Dtype* db, const Dtype* image_diff) {
    Gemm(CblasNoTrans, CblasNoTrans, layer_.num_output_, 1, layer_.out_spatial_dim_, image_diff,
         Ones(), 1, db);
  }

 private:
  static constexpr bool kGpu = kMode == Caffe::GPU;
  static constexpr core::Device kDevice = kGpu ? core::Device::kGpu : core::Device::kCpu;

  /// c = op(a) * op(b) + keep * c
  static void Gemm(CBLAS_TRANSPOSE op_a, CBLAS_TRANSPOSE op_b, int m, int n, int k, const Dtype* a,
                   const Dtype* b, Dtype keep, Dtype* c) {
#ifndef CPU_ONLY
    if constexpr (kGpu) return caffe_gpu_gemm(op_a, op_b, m, n, k, Dtype(1), a, b, keep, c);
#endif
    caffe_cpu_gemm(op_a, op_b, m, n, k, Dtype(1), a, b, keep, c);
  }

  // The sizes of one group's product.
  int filters() const { return layer_.conv_out_channels_ / layer_.group_; }
  int taps() const { return layer_.kernel_dim_; }
  int windows() const { return layer_.conv_out_spatial_dim_; }

  Dtype* Scratch() {
    return kGpu ? layer_.col_buffer_.mutable_gpu_data() : layer_.col_buffer_.mutable_cpu_data();
  }

  const Dtype* Ones() const {
    if (!layer_.bias_term_) throw Error("a bias helper was called, but bias_term is false");
    return kGpu ? layer_.bias_multiplier_.gpu_data() : layer_.bias_multiplier_.cpu_data();
  }

  /// Made from the members on each call, since a subclass may change them.
  core::Im2col MakeIm2col() const {
    core::Im2col op{.planes = layer_.conv_in_channels_};
    for (int axis = 0; axis < layer_.num_spatial_axes_; ++axis) {
      op.AddAxis(layer_.conv_input_shape_.host_data()[axis + 1],
                 layer_.kernel_shape_.host_data()[axis], layer_.stride_.host_data()[axis],
                 layer_.pad_.host_data()[axis], layer_.dilation_.host_data()[axis]);
      if (const int given = layer_.col_buffer_shape_[axis + 1]; given != op.axes[axis].windows) {
        throw Error("compute_output_shape needs ", given, " windows along spatial axis ", axis,
                    ", but the kernel fits ", op.axes[axis].windows, " times");
      }
    }
    return op;
  }

  const Dtype* ColumnsOf(const Dtype* x, bool skip_im2col) {
    const core::Im2col im2col = MakeIm2col();
    if (layer_.is_1x1_) return x;
    Dtype* columns = Scratch();
    if (!skip_im2col) core::reference::Im2colArray(im2col, x, columns, kDevice);
    return columns;
  }

  BaseConvolutionLayer& layer_;
};

// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are names.
#define CAFFE_DEFINE_CONVOLUTION_HELPERS(device, mode)                                     \
  template <typename T>                                                                    \
  void BaseConvolutionLayer<T>::forward_##device##_gemm(const T* x, const T* w, T* y,      \
                                                        bool skip_im2col) {                \
    On<mode>(this).Convolve(x, w, y, skip_im2col);                                         \
  }                                                                                        \
  template <typename T>                                                                    \
  void BaseConvolutionLayer<T>::backward_##device##_gemm(const T* dy, const T* w, T* dx) { \
    On<mode>(this).DataGradient(dy, w, dx);                                                \
  }                                                                                        \
  template <typename T>                                                                    \
  void BaseConvolutionLayer<T>::weight_##device##_gemm(const T* x, const T* dy, T* dw) {   \
    On<mode>(this).WeightGradient(x, dy, dw);                                              \
  }                                                                                        \
  template <typename T>                                                                    \
  void BaseConvolutionLayer<T>::forward_##device##_bias(T* image, const T* b) {            \
    On<mode>(this).AddBias(image, b);                                                      \
  }                                                                                        \
  template <typename T>                                                                    \
  void BaseConvolutionLayer<T>::backward_##device##_bias(T* db, const T* image_diff) {     \
    On<mode>(this).BiasGradient(db, image_diff);                                           \
  }
// NOLINTEND(bugprone-macro-parentheses)

CAFFE_DEFINE_CONVOLUTION_HELPERS(cpu, Caffe::CPU)
#ifndef CPU_ONLY
CAFFE_DEFINE_CONVOLUTION_HELPERS(gpu, Caffe::GPU)
#endif

INSTANTIATE_CLASS(BaseConvolutionLayer);

}  // namespace caffe
