#include "caffe/format/hdf5/hdf5_appender.hpp"

#include <algorithm>
#include <vector>

#include "caffe/error.hpp"
#include "caffe/format/file/overwrite.hpp"

namespace caffe::core {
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

Hdf5Appender::Hdf5Appender(const std::string& path)
    : path_(std::filesystem::absolute(path)), found_(TimeWritten(path)) {}

void Hdf5Appender::AppendToTwin(std::span<const Hdf5Append> parts) {
  // HDF5 does not recover from a failed write. The margin is for a begun chunk and for its index.
  int64_t bytes = 0;
  for (const Hdf5Append& part : parts) {
    bytes += BytesOf(part) + BytesOf(part) / 64 + kChunkValues * int64_t{2 * sizeof(double)};
  }
  file_->RequireRoom(bytes);
  AppendTo(OpenHdf5File(file_->twin(), H5F_ACC_RDWR), parts);
}

void Hdf5Appender::AppendTo(hid_t file, std::span<const Hdf5Append> parts) const {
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

void Hdf5Appender::RequireOwnKind(std::span<const Hdf5Append> parts) const {
  RequireReplaceable(path_, "an HDF5 file with only the datasets that this layer writes", [&] {
    const Hdf5Id old = OpenHdf5File(path_);
    return std::ranges::all_of(Hdf5Members(old), [&](const std::string& name) {
      OpenHdf5Dataset(old, name);  // Throws for a group, such as the "data" of trained weights.
      return std::ranges::any_of(parts, [&](const auto& part) { return name == part.dataset; });
    });
  });
}

void Hdf5Appender::Append(std::span<const Hdf5Append> parts) {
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

}  // namespace caffe::core
