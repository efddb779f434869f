#include "caffe/layers/hdf5_data_layer.hpp"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <numeric>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "caffe/base/random.hpp"
#include "caffe/base/shape.hpp"
#include "caffe/common.hpp"
#include "caffe/data/pipeline/overwrite.hpp"
#include "caffe/data/pipeline/setup.hpp"
#include "caffe/data/source/hdf5_list.hpp"
#include "caffe/device/memory.hpp"
#include "caffe/format/exact_label.hpp"
#include "caffe/format/file/text_file.hpp"
#include "caffe/format/hdf5/hdf5_file.hpp"
#include "caffe/net/feeds/data_seeds.hpp"

namespace caffe {

namespace core {

/// The numbers below `count`, in an order that depends only on `seed` and `round`.
static std::vector<size_t> Permutation(size_t count, uint64_t seed, uint64_t round) {
  std::vector<size_t> order(count);
  for (size_t i = 0; i < count; ++i) {
    const RandomBits bits = Philox(seed, round, i);
    const size_t j = (uint64_t{bits.word[0]} << 32 | bits.word[1]) % (i + 1);
    order[i] = order[j];
    order[j] = i;
  }
  return order;
}

/// Throws Error if the dataset holds integers that were rounded on their way into `values`.
template <typename Dtype>
static void RequireExactIntegers(hid_t file, const std::string& name,
                                 std::span<const Dtype> values) {
  constexpr Dtype kExact = uint64_t{1} << std::numeric_limits<Dtype>::digits;
  if (std::ranges::none_of(values, [](Dtype value) { return std::abs(value) >= kExact; })) return;
  const Hdf5Scope scope;
  if (H5Tget_class(Hdf5Id(H5Dget_type(OpenHdf5Dataset(file, name)))) != H5T_INTEGER) return;
  std::vector<double> wide(values.size());
  ReadHdf5Values(file, name, wide.data(), wide.size());
  std::ranges::for_each(wide, RequireExactLabel<Dtype>);
}

/// Walks round and round the rows that some datasets have in each file of a list. It holds one
/// file in memory at a time. Its errors name the list and the line.
template <typename Dtype>
class Hdf5Rows {
 public:
  /// Loads the first file. With `shuffle`, each epoch has a new order of files and of their rows.
  Hdf5Rows(std::string list, std::vector<std::string> datasets, bool shuffle, uint64_t seed)
      : list_(std::move(list)),
        files_(ReadHdf5List(list_)),
        datasets_(std::move(datasets)),
        shuffle_(shuffle),
        seed_(seed),
        values_(datasets_.size()) {
    LOG_IF(INFO, Caffe::root_solver()) << "Number of HDF5 files: " << files_.size();
    Visit(0);
  }

  /// Goes to the next row; the first call goes to the first.
  void Advance() {
    if (reached_ == rows_) Visit(visit_ + 1);
    ++reached_;
  }

  /// Starts again with `seed`, as if Advance had been called `rows` times.
  void Seek(uint64_t seed, int64_t rows) {
    seed_ = seed;
    ordered_from_.reset();
    if (rows == 0) return Visit(0);
    const std::vector<int64_t> counts = CountRows();
    const int64_t per_epoch = std::reduce(counts.begin(), counts.end());
    size_t visit = rows / per_epoch * files_.size();
    for (rows %= per_epoch; rows >= counts[FileAt(visit)]; ++visit) rows -= counts[FileAt(visit)];
    Visit(visit);
    reached_ = rows;
  }

  /// Of each file.
  std::vector<int64_t> CountRows() const {
    std::vector<int64_t> counts;
    counts.reserve(files_.size());
    for (const TextLine& file : files_) {
      try {
        const Shape shape(Hdf5Shape(OpenHdf5File(file.text), datasets_[0]));
        if (shape.rank() == 0 || shape[0] == 0) throw Error(file.text, " has no rows");
        counts.push_back(shape[0]);
      } catch (const Error& error) {
        throw FileError(list_, ":", file.line, ": ", error.what());
      }
    }
    return counts;
  }

  /// The rows of an epoch, if every file has as many as the current one.
  int64_t EstimateRows() const { return static_cast<int64_t>(rows_ * files_.size()); }
  std::span<const Dtype> row(size_t dataset) const {
    const size_t size = row_shapes_[dataset].count();
    const size_t index = shuffle_ ? row_order_[reached_ - 1] : reached_ - 1;
    return {values_[dataset].template data<Dtype>() + index * size, size};
  }

  /// A dataset's shape in the first file, less its first axis.
  const Shape& row_shape(size_t dataset) const { return row_shapes_[dataset]; }

 private:
  /// The file that is visited after `visit` others.
  size_t FileAt(size_t visit) {
    const size_t position = visit % files_.size();
    if (!shuffle_) return position;
    if (const size_t first = visit - position; std::exchange(ordered_from_, first) != first) {
      file_order_ = Permutation(files_.size(), seed_, 2 * first);
    }
    return file_order_[position];
  }

  /// Makes current the file that is visited after `visit` others.
  void Visit(size_t visit) {
    const TextLine& file = files_[FileAt(visit)];
    if (&file != loaded_) {
      loaded_ = nullptr;
      try {
        Load(file.text);
      } catch (const Error& error) {
        throw FileError(list_, ":", file.line, ": ", error.what());
      }
      loaded_ = &file;
    }
    if (shuffle_) row_order_ = Permutation(rows_, seed_, 2 * visit + 1);
    visit_ = visit;
    reached_ = 0;
  }

  void Load(const std::string& path) {
    const Hdf5Id file = OpenHdf5File(path);
    const std::vector<Shape> shapes = CheckedHdf5Shapes(path, datasets_, row_shapes_);
    for (size_t i = 0; i < datasets_.size(); ++i) {
      values_[i].Reserve(Device::kCpu, shapes[i].count() * sizeof(Dtype));
      ReadHdf5Values(file, datasets_[i], values_[i].template data<Dtype>(), shapes[i].count());
      // Wide rows in the first of several datasets are inputs, in which rounding merges no classes.
      if (i == 0 && datasets_.size() > 1 && shapes[i].count(1) > 1) continue;
      RequireExactIntegers<Dtype>(
          file, datasets_[i],
          {values_[i].template data<Dtype>(), static_cast<size_t>(shapes[i].count())});
    }
    rows_ = shapes[0][0];
  }

  std::string list_;
  std::vector<TextLine> files_;
  std::vector<std::string> datasets_;
  bool shuffle_;
  uint64_t seed_;

  std::vector<Shape> row_shapes_;
  std::vector<Buffer> values_;
  const TextLine* loaded_ = nullptr;
  size_t rows_ = 0;

  size_t visit_ = 0;
  /// `file_order_` is that of the epoch that begins with this visit.
  std::optional<size_t> ordered_from_;
  std::vector<size_t> file_order_, row_order_;
  /// How many of the current file's rows have been reached.
  size_t reached_ = 0;
};

}  // namespace core

template <typename Dtype>
HDF5DataLayer<Dtype>::HDF5DataLayer(const LayerParameter& param) : Layer<Dtype>(param) {}

template <typename Dtype>
HDF5DataLayer<Dtype>::~HDF5DataLayer() = default;

template <typename Dtype>
void HDF5DataLayer<Dtype>::LayerSetUp(const Blobs<Dtype>&, const Blobs<Dtype>& top) {
  const LayerParameter& layer = this->layer_param_;
  const HDF5DataParameter& param = layer.hdf5_data_param();
  if (layer.has_transform_param()) {
    throw Error("HDF5Data takes no transform_param; store the values as the net needs them");
  }
  if (layer.top_size() != std::ssize(top)) {
    throw Error("there are ", top.size(), " tops, but ", layer.top_size(), " names of datasets");
  }
  if (param.source().empty()) throw Error("hdf5_data_param has no source; name a list of files");
  // Looking into a pipe would use up what it holds.
  std::error_code unknown;
  if (std::filesystem::is_regular_file(param.source(), unknown) &&
      core::IsHdf5File(param.source())) {
    throw FileError("source ", param.source(),
                    " is an HDF5 file; it must be a text file that lists HDF5 files, one a line");
  }
  batch_size_ = core::PositiveSize("batch_size", param.batch_size());
  gap_ = this->phase_ == TRAIN ? Caffe::solver_count() - 1 : 0;
  to_skip_ = lead_ = this->phase_ == TRAIN ? Caffe::solver_rank() : 0;
  position_ = {.seed = core::DataKey(layer)};
  rows_ = std::make_unique<core::Hdf5Rows<Dtype>>(
      param.source(), vector<string>(layer.top().begin(), layer.top().end()), param.shuffle(),
      position_.seed);
  ShapeTops(top, batch_size_);
}

template <typename Dtype>
void HDF5DataLayer<Dtype>::ShapeTops(const Blobs<Dtype>& top, int rows) const {
  for (size_t i = 0; i < top.size(); ++i) {
    top[i]->Reshape(core::Shape{rows}.Join(rows_->row_shape(i)).ToInts());
  }
}

template <typename Dtype>
void HDF5DataLayer<Dtype>::Forward_cpu(const Blobs<Dtype>&, const Blobs<Dtype>& top) {
  if (!rows_) throw Error("Forward was called before SetUp");
  const int64_t left = cut_at_ > 0 ? cut_at_ - position_.records % cut_at_ : batch_size_;
  const auto size = static_cast<int>(std::min<int64_t>(batch_size_, left));
  ShapeTops(top, size);
  vector<Dtype*> ends;
  for (Blob<Dtype>* blob : top) ends.push_back(core::Overwrite(*blob));
  for (int n = 0; n < size; ++n) {
    for (; to_skip_ > 0; --to_skip_) rows_->Advance();
    rows_->Advance();
    to_skip_ = gap_;
    position_.records += gap_ + 1;
    for (size_t i = 0; i < top.size(); ++i) ends[i] = std::ranges::copy(rows_->row(i), ends[i]).out;
  }
}

template <typename Dtype>
void HDF5DataLayer<Dtype>::Seek(const DataPosition& position) {
  if (!rows_) throw Error("Seek was called before SetUp");
  core::RequireValid(position);
  rows_->Seek(position.seed, position.records);
  position_ = position;
  to_skip_ = lead_;
}

template <typename Dtype>
void HDF5DataLayer<Dtype>::Reseed(uint64_t seed) {
  Seek({.seed = seed});
}

template <typename Dtype>
std::optional<SampleOrder> HDF5DataLayer<Dtype>::order() const {
  const HDF5DataParameter& param = this->layer_param_.hdf5_data_param();
  return SampleOrder{param.source(),
                     param.shuffle() ? SampleOrder::kFileByFile : SampleOrder::kNone,
                     rows_ ? rows_->EstimateRows() : 0};
}

template <typename Dtype>
std::optional<Epoch> HDF5DataLayer<Dtype>::CountEpoch() {
  if (!rows_) return std::nullopt;
  const vector<int64_t> counts = rows_->CountRows();
  return Epoch{std::reduce(counts.begin(), counts.end()), batch_size_};
}

template <typename Dtype>
void HDF5DataLayer<Dtype>::CutBatchesAtEpochs() {
  cut_at_ = CountEpoch().value_or(Epoch()).records;
}

INSTANTIATE_CLASS(HDF5DataLayer);
REGISTER_LAYER_CLASS(HDF5Data);

}  // namespace caffe
