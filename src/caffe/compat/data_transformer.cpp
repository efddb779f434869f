#include "caffe/data_transformer.hpp"

#include "caffe/data/augment/transform.hpp"

namespace caffe {

static void RequireImages(size_t count) {
  if (count == 0) throw Error("the vector of images to transform is empty");
}

static void RequireRoom(size_t count, const BlobBase& out) {
  RequireImages(count);
  if (count > static_cast<size_t>(out.num())) {
    throw Error(Text(count), " images do not fit a blob of shape ", out.shape_string());
  }
}

template <typename Dtype>
DataTransformer<Dtype>::DataTransformer(const TransformationParameter& param, Phase phase)
    : param_(param), phase_(phase), transform_(std::make_shared<core::Transform>(param, phase)) {}

template <typename Dtype>
DataTransformer<Dtype>::~DataTransformer() = default;

template <typename Dtype>
void DataTransformer<Dtype>::InitRand() {
  seed_ = Caffe::random_key();
  draws_ = 0;
}

template <typename Dtype>
uint64_t DataTransformer<Dtype>::NextDraw() {
  if (!seed_) InitRand();
  return draws_++;
}

template <typename Dtype>
void DataTransformer<Dtype>::Apply(const core::Sample& sample, uint64_t draw, size_t item,
                                   Blob<Dtype>* out) const {
  const core::Framing framing = transform_->Choose(
      sample.shape, {.seed = seed_.value(), .index = static_cast<int64_t>(draw)});
  const core::ImageShape shape = framing.output;
  if (shape != core::ImageShape{out->channels(), out->height(), out->width()}) {
    throw Error("an image of ", sample.shape, " transforms to ", shape,
                ", which does not fit a blob of shape ", out->shape_string());
  }
  const core::Placement placement = transform_->Place(framing, sample.strides, sample.dtype);
  transform_->Apply(framing, placement,
                    static_cast<const std::byte*>(sample.Region(framing.region).values),
                    &out->mutable_host_data()[item * shape.count()]);
}

template <typename Dtype>
void DataTransformer<Dtype>::Transform(const Datum& datum, Blob<Dtype>* out) {
  RequireRoom(1, *out);
  Apply(core::ViewDatum(datum, transform_->channels()), NextDraw(), 0, out);
}

template <typename Dtype>
void DataTransformer<Dtype>::Transform(const cv::Mat& image, Blob<Dtype>* out) {
  RequireRoom(1, *out);
  Apply(core::ViewMatrix(image), NextDraw(), 0, out);
}

template <typename Dtype>
void DataTransformer<Dtype>::Transform(const vector<Datum>& datums, Blob<Dtype>* out) {
  RequireRoom(datums.size(), *out);
  for (size_t i = 0; i < datums.size(); ++i) {
    Apply(core::ViewDatum(datums[i], transform_->channels()), NextDraw(), i, out);
  }
}

template <typename Dtype>
void DataTransformer<Dtype>::Transform(const vector<cv::Mat>& images, Blob<Dtype>* out) {
  const size_t count = core::CountMatrices(images);
  RequireRoom(count, *out);
  for (size_t i = 0; i < count; ++i) Apply(core::ViewMatrix(images, i), NextDraw(), i, out);
}

template <typename Dtype>
void DataTransformer<Dtype>::Transform(Blob<Dtype>* in, Blob<Dtype>* out) {
  RequireImages(in->num());
  // A copy, because the two blobs may share their memory.
  const vector<Dtype> values(in->host_data().begin(), in->host_data().end());
  const core::ImageShape shape{in->channels(), in->height(), in->width()};
  const auto image = [&](int n) {
    return core::ViewPlanes(shape, core::kDTypeOf<Dtype>, values.data() + n * shape.count());
  };
  if (out->count() == 0) out->Reshape(ShapeOf(image(0), in->num()));
  RequireRoom(in->num(), *out);
  const uint64_t draw = NextDraw();
  for (int n = 0; n < in->num(); ++n) Apply(image(n), draw, n, out);
}

template <typename Dtype>
vector<int> DataTransformer<Dtype>::ShapeOf(const core::Sample& sample, size_t images) const {
  const core::ImageShape shape = transform_->Choose(sample.shape, {}).output;
  return {static_cast<int>(images), shape.channels, shape.height, shape.width};
}

template <typename Dtype>
vector<int> DataTransformer<Dtype>::InferBlobShape(const Datum& datum) {
  // Callers may ask about a Datum that has a shape but no values yet.
  const core::ImageShape declared{datum.channels(), datum.height(), datum.width()};
  return ShapeOf(datum.encoded() ? core::ViewDatum(datum, transform_->channels())
                                 : core::ViewPlanes(declared, core::DType::kU8, nullptr),
                 1);
}

template <typename Dtype>
vector<int> DataTransformer<Dtype>::InferBlobShape(const cv::Mat& image) {
  return ShapeOf(core::ViewMatrix(image), 1);
}

template <typename Dtype>
vector<int> DataTransformer<Dtype>::InferBlobShape(const vector<Datum>& datums) {
  RequireImages(datums.size());
  vector<int> shape = InferBlobShape(datums.front());
  shape.front() = static_cast<int>(datums.size());
  return shape;
}

template <typename Dtype>
vector<int> DataTransformer<Dtype>::InferBlobShape(const vector<cv::Mat>& images) {
  const size_t count = core::CountMatrices(images);
  RequireImages(count);
  return ShapeOf(core::ViewMatrix(images, 0), count);
}

INSTANTIATE_CLASS(DataTransformer);

}  // namespace caffe
