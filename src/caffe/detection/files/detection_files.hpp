#pragma once

#include <map>

#include "caffe/detection/files/label_map.hpp"
#include "caffe/detection/layers/detections.hpp"

namespace caffe::core {

/// The place in a list of images with which a layer's saved state begins.
size_t SavedPlace(const std::string& state);

/// Writes a test set's detections as a benchmark's own scoring reads them.
class DetectionFiles {
 public:
  /// Reads the lists that `param` names, and writes nothing. `background` has no file.
  DetectionFiles(const SaveOutputParameter& param, int classes, int background);

  /// Takes the detections of the next image. After the last, it writes the files and starts again.
  void Add(std::span<const Detection> detections);

  /// The place in the list of images and the text of each file so far, parted by zero bytes.
  std::string SaveState() const;
  /// Text that was saved for another number of files is dropped.
  void RestoreState(const std::string& state);

 private:
  std::string PathOf(const std::string& ending) const;
  /// Makes the folder. Throws if a file of another kind is in the way.
  void PrepareFolder() const;
  void Note(const NamedSize& image, const Detection& detection);

  SaveOutputParameter param_;
  std::map<int, std::string> class_names_;
  std::vector<NamedSize> images_;
  size_t next_ = 0;
  /// The text of each file so far, by the end of its name.
  std::map<std::string, std::string> files_;
};

}  // namespace caffe::core
