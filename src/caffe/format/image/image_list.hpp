// Sets of image files with their labels. Every failure is a FileError with the file and line.
#pragma once

#include <string>
#include <vector>

namespace caffe::core {

struct ListedImage {
  std::string path;
  int label = 0;
  /// Counted from 1; 0 for an image that was found in a folder.
  int line = 0;
  /// Only if several labels were asked for.
  std::vector<float> labels;

  /// For messages: `list.txt:7`, or the name of the folder.
  std::string Place(const std::string& source) const;
};

/// Reads lines of `path label`. The label is the last word, so a path may hold spaces. With a
/// `label_count`, that many real numbers end each line. A list without any image is an error.
std::vector<ListedImage> ReadImageList(const std::string& path, size_t label_count = 0);

/// The words of a line, of which one in double quotes may hold blanks. Throws Error, without a
/// place, if a quote is not closed.
std::vector<std::string> SplitListLine(std::string_view line);

struct ImageSet {
  std::vector<ListedImage> images;
  /// The names that the labels stand for, if the set is a folder.
  std::vector<std::string> classes;
};

/// Whether a file or folder of this name is hidden, or left by an archiver or an operating system.
bool IsJunkFile(std::string_view name);
/// Formats that cannot be decoded count too, so that they are reported and not passed over.
bool IsNamedLikeImage(const std::string& path);

/// The classes that ReadImageSet finds in `root`; none if that is not a folder that can be read.
std::vector<std::string> ListClassFolders(const std::string& root);

/// Reads a list, or a folder that holds a folder for each class. Classes are numbered, and their
/// images at any depth are listed, in the order of the bytes of their names. Paths start from the
/// folder. Junk files are left out, and so, with a warning, are files not named like images.
ImageSet ReadImageSet(const std::string& source, size_t label_count = 0);

}  // namespace caffe::core
