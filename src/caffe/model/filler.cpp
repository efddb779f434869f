#include "caffe/filler.hpp"

#include <numeric>

#include "caffe/base/suggest.hpp"
#include "caffe/ops/random.hpp"

namespace caffe {

using core::Fill;

FillerKind ParseFillerKind(const string& type) {
  static const vector<string> names = {"constant", "uniform", "gaussian", "positive_unitball",
                                       "xavier",   "msra",    "bilinear"};
  const auto found = std::ranges::find(names, type);
  if (found == names.end()) {
    throw Error("unknown filler type \"", type, "\"", core::Suggestion(type, names));
  }
  return static_cast<FillerKind>(found - names.begin());
}

/// Calls `store(value, drawn)` for each element, on all cores.
template <typename Dtype, typename Store>
static void DrawEach(std::span<Dtype> values, const Fill& fill, Store store) {
  constexpr int64_t kParallelGroups = 1 << 14;
  const uint64_t key = Caffe::random_key();
  const int64_t count = std::ssize(values);
  const int64_t groups = core::CeilDiv(count, Fill::kGroup);
#pragma omp parallel for if (groups > kParallelGroups)
  for (int64_t group = 0; group < groups; ++group) {
    float drawn[Fill::kGroup];
    fill.Draw(key, group, drawn);
    const int64_t first = group * Fill::kGroup;
    for (int i = 0; i < Fill::kGroup && first + i < count; ++i) store(values[first + i], drawn[i]);
  }
}

template <typename Dtype>
static void Draw(std::span<Dtype> values, Fill::Kind kind, double offset, double scale) {
  DrawEach(values, {kind, static_cast<float>(offset), static_cast<float>(scale)},
           [](Dtype& value, float drawn) { value = drawn; });
}

/// The number of connections that the xavier and msra fillers scale by.
static double Fan(const FillerParameter& param, const BlobBase& blob) {
  const auto without_axis = [&](int axis) {
    return axis < blob.num_axes() ? blob.count() / blob.shape(axis) : blob.count();
  };
  const double in = without_axis(0);
  const double out = without_axis(1);
  if (param.variance_norm() == FillerParameter::AVERAGE) return (in + out) / 2;
  return param.variance_norm() == FillerParameter::FAN_OUT ? out : in;
}

template <typename Dtype>
static void FillGaussian(const FillerParameter& param, std::span<Dtype> values, int outputs) {
  if (param.std() < 0) throw Error("the filler's std is ", param.std(), "; it cannot be negative");
  Draw(values, Fill::Kind::kGaussian, param.mean(), param.std());
  if (param.sparse() < 0) return;
  const float kept = static_cast<float>(param.sparse()) / static_cast<float>(outputs);
  DrawEach(values, {Fill::Kind::kUniform, 0, 1}, [kept](Dtype& value, float drawn) {
    if (drawn >= kept) value = 0;
  });
}

template <typename Dtype>
static void FillUnitball(std::span<Dtype> values, int rows) {
  Draw(values, Fill::Kind::kUniform, 0, 1);
  const size_t width = values.size() / rows;
  for (int i = 0; i < rows; ++i) {
    const std::span<Dtype> row = values.subspan(i * width, width);
    const double sum = std::accumulate(row.begin(), row.end(), 0.0);
    for (Dtype& value : row) value /= sum;
  }
}

template <typename Dtype>
static void FillBilinear(std::span<Dtype> values, const BlobBase& blob) {
  if (blob.num_axes() != 4 || blob.shape(2) != blob.shape(3)) {
    throw Error("the bilinear filler needs square kernels on four axes, but the blob is ",
                core::Shape(blob.shape()));
  }
  const int size = blob.shape(3);
  const int factor = (size + 1) / 2;
  const auto tent = [&](size_t at) {
    return 1 - std::abs(static_cast<double>(at % size) - (size - 1) / 2.0) / factor;
  };
  for (size_t i = 0; i < values.size(); ++i) values[i] = tent(i) * tent(i / size);
}

template <typename Dtype>
void FillBlob(FillerKind kind, const FillerParameter& param, Blob<Dtype>* blob) {
  if (param.sparse() < -1 || (param.sparse() >= 0 && kind != FillerKind::kGaussian)) {
    throw Error("the filler's sparse is ", param.sparse(),
                "; only a gaussian filler takes it, and it cannot be negative");
  }
  if (blob->count() == 0) return;
  const std::span<Dtype> values = blob->mutable_host_data();
  const int outputs = blob->num_axes() > 0 ? blob->shape(0) : 1;
  switch (kind) {
    case FillerKind::kConstant:
      return std::fill(values.begin(), values.end(), param.value());
    case FillerKind::kUniform:
      if (param.min() > param.max()) {
        throw Error("the filler's min, ", param.min(), ", is above its max, ", param.max());
      }
      return Draw(values, Fill::Kind::kUniform, param.min(), param.max() - param.min());
    case FillerKind::kGaussian:
      return FillGaussian(param, values, outputs);
    case FillerKind::kPositiveUnitball:
      return FillUnitball(values, outputs);
    case FillerKind::kXavier: {
      const double reach = std::sqrt(3 / Fan(param, *blob));
      return Draw(values, Fill::Kind::kUniform, -reach, 2 * reach);
    }
    case FillerKind::kMsra:
      return Draw(values, Fill::Kind::kGaussian, 0, std::sqrt(2 / Fan(param, *blob)));
    case FillerKind::kBilinear:
      return FillBilinear(values, *blob);
  }
}

template <typename Dtype>
Filler<Dtype>* GetFiller(const FillerParameter& param) {
  class Named : public Filler<Dtype> {
   public:
    explicit Named(const FillerParameter& param)
        : Filler<Dtype>(param), kind_(ParseFillerKind(param.type())) {}
    void Fill(Blob<Dtype>* blob) override { FillBlob(kind_, this->filler_param_, blob); }

   private:
    FillerKind kind_;
  };
  return new Named(param);
}

template void FillBlob(FillerKind, const FillerParameter&, Blob<float>*);
template void FillBlob(FillerKind, const FillerParameter&, Blob<double>*);
template Filler<float>* GetFiller(const FillerParameter&);
template Filler<double>* GetFiller(const FillerParameter&);

}  // namespace caffe
