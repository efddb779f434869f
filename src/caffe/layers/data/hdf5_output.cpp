#include "caffe/layers/hdf5_output_layer.hpp"

#include <algorithm>
#include <array>
#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "caffe/base/tensor_desc.hpp"
#include "caffe/error.hpp"
#include "caffe/format/file/overwrite.hpp"
#include "caffe/format/file/twin_file.hpp"
#include "caffe/format/hdf5/hdf5_file.hpp"

namespace caffe {

namespace core {

/// Rows for a dataset, of kF32 or kF64 values in Caffe's order.
struct Hdf5Append {
  const char* dataset;
  Shape shape;
  DType dtype;
  const void* values;
};

namespace {

constexpr int64_t kChunkValues = 1 << 14;

int64_t BytesOf(const Hdf5Append& part) {
  return part.shape.count() * static_cast<int64_t>(SizeOf(part.dtype));
}

hid_t ElementType(const Hdf5Append& part) {
  return part.dtype == DType::kF64 ? H5T_NATIVE_DOUBLE : H5T_NATIVE_FLOAT;
}

/// An empty dataset that can grow along its first axis.
Hdf5Id CreateGrowing(hid_t file, const Hdf5Append& part) {
  std::vector<hsize_t> dims(part.shape.dims().begin(), part.shape.dims().end());
  std::vector<hsize_t> limits = dims;
  std::vector<hsize_t> chunk = dims;
  dims[0] = 0;
  limits[0] = H5S_UNLIMITED;
  chunk[0] = std::max<int64_t>(kChunkValues / part.shape.count(1), 1);
  const Hdf5Id space(H5Screate_simple(part.shape.rank(), dims.data(), limits.data()));
  const Hdf5Id options(H5Pcreate(H5P_DATASET_CREATE));
  H5Pset_chunk(options, part.shape.rank(), chunk.data());
  return Hdf5Id(
      H5Dcreate2(file, part.dataset, ElementType(part), space, H5P_DEFAULT, options, H5P_DEFAULT));
}

/// Returns whether it worked.
bool AppendRows(hid_t file, const Hdf5Append& part) {
  const Hdf5Id dataset = HasHdf5Link(file, part.dataset)
                             ? Hdf5Id(H5Dopen2(file, part.dataset, H5P_DEFAULT))
                             : CreateGrowing(file, part);
  if (dataset < 0) return false;
  const std::vector<hsize_t> added(part.shape.dims().begin(), part.shape.dims().end());
  std::vector<hsize_t> start(added.size());
  start[0] = Hdf5Shape(file, part.dataset)[0];
  std::vector<hsize_t> total = added;
  total[0] += start[0];
  if (H5Dset_extent(dataset, total.data()) < 0) return false;
  const Hdf5Id source(H5Screate_simple(part.shape.rank(), added.data(), nullptr));
  const Hdf5Id target(H5Dget_space(dataset));
  return H5Sselect_hyperslab(target, H5S_SELECT_SET, start.data(), nullptr, added.data(),
                             nullptr) >= 0 &&
         H5Dwrite(dataset, ElementType(part), source, target, H5P_DEFAULT, part.values) >= 0 &&
         H5Dflush(dataset) >= 0;
}

/// The earliest time there is if the file is missing.
std::filesystem::file_time_type TimeWritten(const std::string& path) {
  std::error_code missing;
  return std::filesystem::last_write_time(path, missing);
}

}  // namespace

/// Writes a file whose datasets grow. It holds the rows of whole calls of Append at every moment.
class Hdf5Appender {
 public:
  /// Touches no file.
  explicit Hdf5Appender(const std::string& path)
      : path_(std::filesystem::absolute(path)), found_(TimeWritten(path)) {}

  /// The first call starts the file afresh, unless another writer has done so since this one was
  /// made, as a solver's other net may. It refuses a file with anything but datasets of these
  /// names. Throws FileError, as for rows that differ in shape from those already there.
  void Append(std::span<const Hdf5Append> parts) {
    if (!file_) {
      RequireOwnKind(parts);
      const bool afresh = TimeWritten(path_) <= found_;
      if (afresh) WriteHdf5File(path_, [&](hid_t file) { AppendTo(file, parts); });
      file_.emplace(path_);
      if (afresh) return;
    }
    try {
      if (file_->Prepare()) AppendToTwin(last_);
      AppendToTwin(parts);
      last_.assign(parts.begin(), parts.end());
      last_values_.resize(parts.size());
      for (size_t i = 0; i < parts.size(); ++i) {
        last_values_[i].assign(static_cast<const char*>(parts[i].values), BytesOf(parts[i]));
        last_[i].values = last_values_[i].data();
      }
      file_->Swap();
    } catch (...) {
      file_->Discard();
      throw;
    }
  }

 private:
  void RequireOwnKind(std::span<const Hdf5Append> parts) const {
    RequireReplaceable(path_, "an HDF5 file with only the datasets that this layer writes", [&] {
      const Hdf5Id old = OpenHdf5File(path_);
      return std::ranges::all_of(Hdf5Members(old), [&](const std::string& name) {
        OpenHdf5Dataset(old, name);  // Throws for a group, such as the "data" of trained weights.
        return std::ranges::any_of(parts, [&](const auto& part) { return name == part.dataset; });
      });
    });
  }

  void AppendToTwin(std::span<const Hdf5Append> parts) {
    // HDF5 does not recover from a failed write. The margin is for a begun chunk and for its index.
    int64_t bytes = 0;
    for (const Hdf5Append& part : parts) {
      bytes += BytesOf(part) + BytesOf(part) / 64 + kChunkValues * int64_t{2 * sizeof(double)};
    }
    file_->RequireRoom(bytes);
    AppendTo(OpenHdf5File(file_->twin(), H5F_ACC_RDWR), parts);
  }

  void AppendTo(hid_t file, std::span<const Hdf5Append> parts) const {
    const Hdf5Scope scope;
    for (const Hdf5Append& part : parts) {
      if (part.shape.count(1) == 0) {
        throw FileError(path_, ": the rows for \"", part.dataset, "\" are empty: ", part.shape);
      }
      if (!HasHdf5Link(file, part.dataset)) continue;
      const Shape stored(Hdf5Shape(file, part.dataset));
      if (stored.Slice(1, stored.rank()) != part.shape.Slice(1, part.shape.rank())) {
        throw FileError(path_, ": cannot append ", part.shape, " to \"", part.dataset,
                        "\", which is ", stored, "; only the first axis may differ");
      }
    }
    for (const Hdf5Append& part : parts) {
      if (!AppendRows(file, part) || H5Fflush(file, H5F_SCOPE_LOCAL) < 0) {
        throw FileError("cannot write \"", part.dataset, "\" to ", path_, "; the disk may be full");
      }
    }
  }

  std::string path_;
  /// When the file was last written, as this appender found it.
  std::filesystem::file_time_type found_;
  /// Empty until the first call of Append.
  std::optional<TwinFile> file_;
  /// The last call's rows, which the twin lacks, and their values.
  std::vector<Hdf5Append> last_;
  std::vector<std::string> last_values_;
};

}  // namespace core

/// Readers of Caffe's output expect at least four axes.
template <typename Dtype>
static core::Hdf5Append RowsOf(const char* dataset, const Blob<Dtype>& blob) {
  vector<int> shape = blob.shape();
  if (shape.size() < 4) shape.resize(4, 1);
  return {dataset, core::Shape(shape), core::kDTypeOf<Dtype>, blob.host_data().data()};
}

template <typename Dtype>
void HDF5OutputLayer<Dtype>::LayerSetUp(const Blobs<Dtype>&, const Blobs<Dtype>&) {
  if (file_name().empty()) throw Error("hdf5_output_param has no file_name");
  appender_ = std::make_shared<core::Hdf5Appender>(file_name());
}

template <typename Dtype>
void HDF5OutputLayer<Dtype>::Forward_cpu(const Blobs<Dtype>& bottom, const Blobs<Dtype>&) {
  if (!appender_) throw Error("Forward was called before SetUp");
  const std::array parts = {RowsOf(HDF5_DATA_DATASET_NAME, *bottom[0]),
                            RowsOf(HDF5_DATA_LABEL_NAME, *bottom[1])};
  if (parts[0].shape[0] != parts[1].shape[0]) {
    throw Error("the data has ", parts[0].shape[0], " rows, but the labels have ",
                parts[1].shape[0]);
  }
  if (!core::NetsAreReadOnly()) appender_->Append(parts);
}

INSTANTIATE_CLASS(HDF5OutputLayer);
REGISTER_LAYER_CLASS(HDF5Output);

}  // namespace caffe
