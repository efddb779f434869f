// Opening and writing HDF5 files. Every failure is a FileError; HDF5 itself prints nothing.
#pragma once

#include <hdf5.h>

#include <cstdint>
#include <functional>
#include <mutex>
#include <string>
#include <utility>
#include <vector>

#include "caffe/format/hdf5/hdf5_probe.hpp"
#include "caffe/proto/caffe.pb.h"

namespace caffe::core {

/// Hold one around direct calls to HDF5. It keeps other threads out of the library, which is not
/// always built for them, and stops it from printing its error stack. Scopes may nest.
class Hdf5Scope {
 public:
  Hdf5Scope();
  ~Hdf5Scope();

 private:
  std::lock_guard<std::recursive_mutex> lock_;
  H5E_auto2_t printer_ = nullptr;
  void* printer_data_ = nullptr;
};

/// Owns an identifier of any kind: a file, group, dataset, type and so on.
class Hdf5Id {
 public:
  explicit Hdf5Id(hid_t id = -1) : id_(id) {}
  Hdf5Id(Hdf5Id&& other) noexcept : id_(std::exchange(other.id_, -1)) {}
  Hdf5Id& operator=(Hdf5Id&& other) noexcept {
    std::swap(id_, other.id_);
    return *this;
  }
  ~Hdf5Id();

  operator hid_t() const { return id_; }  // NOLINT(google-explicit-constructor)

 private:
  hid_t id_;
};

/// Throws `FILE: "GROUP/NAME" HOW`.
[[noreturn]] void FailInHdf5(hid_t parent, const std::string& name, const std::string& how);
/// Passes on the result of a call to HDF5, or throws "... cannot be PARTICIPLE" with its cause.
hid_t CheckHdf5(hid_t result, hid_t parent, const std::string& name, const char* participle);

Hdf5Id OpenHdf5File(const std::string& path, unsigned flags = H5F_ACC_RDONLY);
/// Lets `fill` build a file in memory, and returns its bytes. `path` is for errors.
std::string BuildHdf5File(const std::string& path, const std::function<void(hid_t file)>& fill);
/// Writes those bytes as WriteFile does: whole or not at all.
void WriteHdf5File(const std::string& path, const std::function<void(hid_t file)>& fill);

/// In the order of their names.
std::vector<std::string> Hdf5Members(hid_t group);

// From here on, a name may be a path with slashes.

bool HasHdf5Link(hid_t parent, const std::string& name);
Hdf5Id OpenHdf5Member(hid_t parent, const std::string& name);
Hdf5Id OpenHdf5Group(hid_t parent, const std::string& name);
Hdf5Id OpenHdf5Dataset(hid_t parent, const std::string& name);
/// Opens the group, after creating it and those above it if they are missing.
Hdf5Id CreateHdf5Group(hid_t parent, const std::string& name);

/// The shape of a dataset of numbers.
std::vector<int64_t> Hdf5Shape(hid_t parent, const std::string& name);
/// Throws if a dataset declares a great many values, of which the file holds next to none.
void RequireStoredValues(hid_t parent, const std::string& name);
/// Reads the whole dataset, converted to T (float, double, int or uint64_t); it must hold `count`.
template <typename T>
void ReadHdf5Values(hid_t parent, const std::string& name, T* values, size_t count);
template <typename T>
void WriteHdf5Values(hid_t parent, const std::string& name, const std::vector<int64_t>& shape,
                     const T* values);

/// Reads a dataset's shape. It reads the values only if they fit into `room`, which they take from.
void ReadHdf5Blob(hid_t group, const std::string& name, int64_t& room, BlobProto* blob);
/// Makes a dataset of the blob's data, or else of its diff.
void WriteHdf5Blob(hid_t parent, const std::string& name, const BlobProto& blob, bool diff = false);

}  // namespace caffe::core
