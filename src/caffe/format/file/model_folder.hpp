// A model is a folder: its nets, its weights and its labels.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

namespace caffe::core {

inline constexpr const char* kDeployFile = "deploy.prototxt";
inline constexpr const char* kLabelsFile = "labels.txt";
inline constexpr const char* kTrainValFile = "train_val.prototxt";

/// Where `caffe zoo get` puts a folder for each model.
std::filesystem::path ZooCache();

/// The folder that `model` is, or that the zoo's cache has for that name. Nothing for any other
/// path. Throws FileError for what can only be a name, if the cache lacks it.
std::optional<std::filesystem::path> FindModelFolder(const std::string& model);

/// net.caffemodel for net.prototxt, or else its folder's weights.caffemodel or only weights. Empty
/// if there are none. Throws FileError if there are several.
std::string WeightsBeside(const std::filesystem::path& net);

/// A name for each line, but for the blank lines at either end.
std::vector<std::string> ReadLabels(const std::string& path);

}  // namespace caffe::core
