// Blobs, numbers and strings as datasets of an open HDF5 file or group. Every failure is a
// FileError that names the file and the dataset.
#pragma once

#include <hdf5.h>
#include <hdf5_hl.h>

#include "caffe/blob.hpp"

namespace caffe {

/// Reads a dataset of integers or floats that has from `min_axes` to `max_axes` axes. Without
/// `reshape`, a shape other than the blob's is an error.
template <typename Dtype>
void hdf5_load_nd_dataset(hid_t parent, const char* name, int min_axes, int max_axes,
                          Blob<Dtype>* blob, bool reshape = false);
/// The same checks and reshaping, without reading the values.
template <typename Dtype>
void hdf5_load_nd_dataset_helper(hid_t parent, const char* name, int min_axes, int max_axes,
                                 Blob<Dtype>* blob, bool reshape = false);
/// Writes the blob's data, or else its diff.
template <typename Dtype>
void hdf5_save_nd_dataset(hid_t parent, const string& name, const Blob<Dtype>& blob,
                          bool write_diff = false);

int hdf5_load_int(hid_t parent, const string& name);
void hdf5_save_int(hid_t parent, const string& name, int value);
string hdf5_load_string(hid_t parent, const string& name);
void hdf5_save_string(hid_t parent, const string& name, const string& value);

/// The members of a group, in the order of their names.
int hdf5_get_num_links(hid_t group);
string hdf5_get_name_by_idx(hid_t group, int index);

}  // namespace caffe
