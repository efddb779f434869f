// The names that a net's labels stand for. A data layer that reads a folder of classes has them;
// lists and databases have none.
#pragma once

#include "caffe/net.hpp"

namespace caffe::core {

/// The class names of each data layer, layer after layer, each in the order of its labels.
template <typename Dtype>
vector<string> ClassNames(const Net<Dtype>& net);

/// Gives each class of `test` the label that the class of that name has in `train`.
template <typename Dtype>
void MatchClasses(const Net<Dtype>& train, const Net<Dtype>& test);
/// The same for a net outside TRAIN that was made from `param`. The labels are those of the folders
/// that `param` names for TRAIN, if they exist.
template <typename Dtype>
void MatchClasses(const NetParameter& param, const Net<Dtype>& test);

}  // namespace caffe::core
