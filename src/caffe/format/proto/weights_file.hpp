// The two formats of trained weights. Every failure is a FileError that names the file.
#pragma once

#include <string>
#include <vector>

#include "caffe/base/shape.hpp"
#include "caffe/error.hpp"
#include "caffe/proto/caffe.pb.h"

namespace caffe::core {

/// A readable file of weights that has none for the net at hand.
class NoMatchingWeights : public FileError {
 public:
  using FileError::FileError;
};

/// Takes only the layers' names and blobs from a .caffemodel of any version, so it does not matter
/// what a fork keeps under the other field numbers.
NetParameter ReadBinaryWeights(const std::string& file);
/// The same for its bytes.
NetParameter ParseBinaryWeights(std::string_view bytes, const std::string& file);

/// The groups under /data and /diff that stand for the layers with weights, in the net's order. A
/// name is its own path unless HDF5 would misread it or an earlier layer has it too.
std::vector<std::string> Hdf5GroupNames(const std::vector<std::string>& layers);

/// Reads the groups under /data as layers. `layers` are the net's layers with weights, which have
/// `values` values in all. What lies beyond those cannot be meant for the net, and comes back with
/// its shape only. A blob that the file leaves out, as BVLC Caffe does with shared ones, is an
/// empty message.
NetParameter ReadHdf5Weights(const std::string& file, const std::vector<std::string>& layers,
                             int64_t values);

/// The bytes of a .caffemodel.h5, with the group "diff" if `diffs`.
std::string EncodeHdf5Weights(const NetParameter& weights, bool diffs, const std::string& file);

/// From `shape`, or from the four older fields if any of them is set.
Shape StoredShape(const BlobProto& blob);
bool AllFinite(const LayerParameter& weights);

}  // namespace caffe::core
