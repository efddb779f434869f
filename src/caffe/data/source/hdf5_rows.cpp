#include "caffe/data/source/hdf5_rows.hpp"

#include <numeric>
#include <utility>

#include "caffe/common.hpp"
#include "caffe/data/source/hdf5_list.hpp"
#include "caffe/data/source/permutation.hpp"
#include "caffe/format/exact_label.hpp"
#include "caffe/format/hdf5/hdf5_file.hpp"

namespace caffe::core {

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

template <typename Dtype>
Hdf5Rows<Dtype>::Hdf5Rows(std::string list, std::vector<std::string> datasets, bool shuffle,
                          uint64_t seed)
    : list_(std::move(list)),
      files_(ReadHdf5List(list_)),
      datasets_(std::move(datasets)),
      shuffle_(shuffle),
      seed_(seed),
      values_(datasets_.size()) {
  LOG_IF(INFO, Caffe::root_solver()) << "Number of HDF5 files: " << files_.size();
  Visit(0);
}

template <typename Dtype>
void Hdf5Rows<Dtype>::Load(const std::string& path) {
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

template <typename Dtype>
size_t Hdf5Rows<Dtype>::FileAt(size_t visit) {
  const size_t position = visit % files_.size();
  if (!shuffle_) return position;
  if (const size_t first = visit - position; std::exchange(ordered_from_, first) != first) {
    file_order_ = Permutation(files_.size(), seed_, 2 * first);
  }
  return file_order_[position];
}

template <typename Dtype>
void Hdf5Rows<Dtype>::Visit(size_t visit) {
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

template <typename Dtype>
void Hdf5Rows<Dtype>::Advance() {
  if (reached_ == rows_) Visit(visit_ + 1);
  ++reached_;
}

template <typename Dtype>
void Hdf5Rows<Dtype>::Seek(uint64_t seed, int64_t rows) {
  seed_ = seed;
  ordered_from_.reset();
  if (rows == 0) return Visit(0);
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
  const int64_t per_epoch = std::reduce(counts.begin(), counts.end());
  size_t visit = rows / per_epoch * files_.size();
  for (rows %= per_epoch; rows >= counts[FileAt(visit)]; ++visit) rows -= counts[FileAt(visit)];
  Visit(visit);
  reached_ = rows;
}

template <typename Dtype>
std::span<const Dtype> Hdf5Rows<Dtype>::row(size_t dataset) const {
  const size_t size = row_shapes_[dataset].count();
  const size_t index = shuffle_ ? row_order_[reached_ - 1] : reached_ - 1;
  return {values_[dataset].template data<Dtype>() + index * size, size};
}

template class Hdf5Rows<float>;
template class Hdf5Rows<double>;

}  // namespace caffe::core
