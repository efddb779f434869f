#include "caffe/util/hdf5.hpp"

#include "caffe/base/shape.hpp"
#include "caffe/format/hdf5/hdf5_file.hpp"

namespace caffe {

using core::FailInHdf5;
using core::Hdf5Id;
using core::Hdf5Scope;

template <typename Dtype>
void hdf5_load_nd_dataset_helper(hid_t parent, const char* name, int min_axes, int max_axes,
                                 Blob<Dtype>* blob, bool reshape) {
  const vector<int64_t> sizes = core::Hdf5Shape(parent, name);
  if (std::ssize(sizes) < min_axes || std::ssize(sizes) > max_axes) {
    FailInHdf5(
        parent, name,
        Text("has ", sizes.size(), " axes, but ", min_axes, " to ", max_axes, " are needed"));
  }
  if (reshape) {
    BlobShape shape;
    shape.mutable_dim()->Add(sizes.begin(), sizes.end());
    try {
      blob->Reshape(shape);
    } catch (const Error& error) {
      FailInHdf5(parent, name, Text("does not fit a blob: ", error.what()));
    }
  } else if (!std::ranges::equal(sizes, blob->shape())) {
    FailInHdf5(parent, name,
               Text("is ", core::Shape(sizes), ", but ", core::Shape(blob->shape()), " is needed"));
  }
}

template <typename Dtype>
void hdf5_load_nd_dataset(hid_t parent, const char* name, int min_axes, int max_axes,
                          Blob<Dtype>* blob, bool reshape) {
  hdf5_load_nd_dataset_helper(parent, name, min_axes, max_axes, blob, reshape);
  if (reshape) core::RequireStoredValues(parent, name);
  const std::span<Dtype> values = blob->mutable_host_data();
  core::ReadHdf5Values(parent, name, values.data(), values.size());
}

template <typename Dtype>
void hdf5_save_nd_dataset(hid_t parent, const string& name, const Blob<Dtype>& blob,
                          bool write_diff) {
  if (blob.count() == 0 && blob.num_axes() == 0)
    FailInHdf5(parent, name, "cannot be written from a blob that has no shape yet");
  core::WriteHdf5Values(parent, name, {blob.shape().begin(), blob.shape().end()},
                        (write_diff ? blob.host_diff() : blob.host_data()).data());
}

#define CAFFE_HDF5_BLOBS(T)                                                                \
  template void hdf5_load_nd_dataset_helper(hid_t, const char*, int, int, Blob<T>*, bool); \
  template void hdf5_load_nd_dataset(hid_t, const char*, int, int, Blob<T>*, bool);        \
  template void hdf5_save_nd_dataset(hid_t, const string&, const Blob<T>&, bool)
CAFFE_HDF5_BLOBS(float);
CAFFE_HDF5_BLOBS(double);

int hdf5_load_int(hid_t parent, const string& name) {
  int value = 0;
  core::ReadHdf5Values(parent, name, &value, 1);
  return value;
}

void hdf5_save_int(hid_t parent, const string& name, int value) {
  core::WriteHdf5Values(parent, name, {1}, &value);
}

string hdf5_load_string(hid_t parent, const string& name) {
  const Hdf5Scope scope;
  const Hdf5Id dataset = core::OpenHdf5Dataset(parent, name);
  const Hdf5Id type(H5Dget_type(dataset));
  if (H5Tget_class(type) != H5T_STRING ||
      H5Sget_simple_extent_npoints(Hdf5Id(H5Dget_space(dataset))) != 1) {
    FailInHdf5(parent, name, "is not a single string");
  }
  const auto read = [&](void* into) {
    core::CheckHdf5(H5Dread(dataset, type, H5S_ALL, H5S_ALL, H5P_DEFAULT, into), parent, name,
                    "read");
  };
  if (H5Tis_variable_str(type) > 0) {  // As h5py writes them.
    char* text = nullptr;
    read(static_cast<void*>(&text));
    const std::unique_ptr<char, herr_t (*)(void*)> owner(text, H5free_memory);
    return text != nullptr ? text : "";
  }
  string text(H5Tget_size(type), '\0');
  read(text.data());
  return text.substr(0, text.find('\0'));
}

void hdf5_save_string(hid_t parent, const string& name, const string& value) {
  const Hdf5Scope scope;
  core::CheckHdf5(H5LTmake_dataset_string(parent, name.c_str(), value.c_str()), parent, name,
                  "written");
}

int hdf5_get_num_links(hid_t group) { return static_cast<int>(core::Hdf5Members(group).size()); }

string hdf5_get_name_by_idx(hid_t group, int index) {
  const Hdf5Scope scope;
  const auto get = [&](char* into, size_t size) {
    const ssize_t length =
        H5Lget_name_by_idx(group, ".", H5_INDEX_NAME, H5_ITER_INC, index, into, size, H5P_DEFAULT);
    if (length < 0) FailInHdf5(group, ".", Text("has no member number ", index));
    return length;
  };
  string name(get(nullptr, 0), '\0');
  get(name.data(), name.size() + 1);
  return name;
}

}  // namespace caffe
