#include "caffe/layers/data/source_checks.hpp"

#include <unistd.h>

#include <chrono>
#include <filesystem>

#include "caffe/common.hpp"
#include "caffe/data/source/hdf5_list.hpp"
#include "caffe/data/source/source.hpp"
#include "caffe/data/source/window_file.hpp"
#include "caffe/format/file/file.hpp"
#include "caffe/format/image/image_list.hpp"
#include "caffe/layers/data/loaders.hpp"

namespace caffe::core {
namespace {

/// Has a method for each type of data layer.
class SourceCheck {
 public:
  SourceCheck(const LayerParameter& layer, const std::vector<LabelRequirement>& requirements)
      : layer_(layer), requirements_(requirements) {}

  /// The method for a type of layer, or null.
  static auto MethodFor(const std::string& type) {
    static const std::map<std::string, void (SourceCheck::*)() const> kMethods = {
        {"Data", &SourceCheck::Database},
        {"ImageData", &SourceCheck::ImageList},
        {"HDF5Data", &SourceCheck::Hdf5Files},
        {"WindowData", &SourceCheck::Windows}};
    if (IsMaskDataType(type)) return &SourceCheck::Masks;
    return kMethods.contains(type) ? kMethods.at(type) : nullptr;
  }

 private:
  static constexpr int kLabelTop = 1;
  static constexpr int64_t kMostBytes = int64_t{64} << 20;

  /// A pipe can be read only once, and a folder's labels come with its files.
  static bool IsPlainFile(const std::string& path) {
    std::error_code unknown;
    return std::filesystem::is_regular_file(path, unknown);
  }

  /// Whether there is time for more, after `done` entries of `source`.
  bool HasTimeLeft(const std::string& source, size_t done, bool affordable = true) const {
    if (affordable && std::chrono::steady_clock::now() < deadline_) return true;
    LOG_IF(INFO, Caffe::root_solver()) << "Checked the first " << done << " entries of " << source
                                       << "; the others are checked as they are read";
    return false;
  }

  void CheckLabel(int top, double label, const auto& place) const {
    for (const LabelRequirement& requirement : requirements_) {
      LabelFault fault{};
      if (requirement.top == top) requirement.rule.Class(label, requirement.classes, &fault);
      if (fault.classes == 0) continue;
      throw Error(place(), ": label ", label, " is out of range: it must be from 0 to ",
                  requirement.classes - 1, " for ", requirement.reader);
    }
  }

  /// `item` has a `label`, and `labels` that replace it.
  void CheckLabels(const auto& item, const auto& place) const {
    if (item.labels.empty()) CheckLabel(kLabelTop, item.label, place);
    for (const float label : item.labels) CheckLabel(kLabelTop, label, place);
  }

  static void RequireReadable(const std::string& path, const std::string& list, int line) {
    if (access(path.c_str(), R_OK) == 0) return;
    try {
      ReadFile(path, 0);  // For the reason.
    } catch (const FileError& error) {
      throw FileError(list, ':', line, ": ", error.what());
    }
  }

  void Database() const {
    const DataParameter& p = layer_.data_param();
    if (requirements_.empty()) return;
    const auto source = OpenDatabase(p, Channels::kNative, /*any_order=*/false);
    int64_t bytes = 0;
    for (Record record; source->CountUpTo(record.entry + 1) > record.entry &&
                        HasTimeLeft(p.source(), record.entry, bytes < kMostBytes);
         ++record.entry) {
      source->Locate(record);
      bytes += std::ssize(record.mapped) + std::ssize(record.copied);
      Payload payload;
      try {
        payload = source->Read(record);
      } catch (const Error& error) {
        if (p.skip_corrupt()) continue;
        throw FileError(source->Describe(record), ": ", error.what());
      }
      CheckLabels(payload, [&] { return source->Describe(record); });
    }
  }

  void ImageList() const {
    const ImageDataParameter& p = layer_.image_data_param();
    std::error_code unknown;
    if (std::filesystem::is_directory(p.source(), unknown)) return ClassFolders(p.source());
    if (!IsPlainFile(p.source())) return;
    const std::vector<ListedImage> images = ReadImageList(p.source(), p.label_count());
    for (const ListedImage& image : images) {
      CheckLabels(image, [&] { return Text(image.Place(p.source()), " (", image.path, ')'); });
    }
    for (size_t i = 0; i < images.size() && !p.skip_corrupt() && HasTimeLeft(p.source(), i); ++i) {
      RequireReadable(p.root_folder() + images[i].path, p.source(), images[i].line);
    }
  }

  void Masks() const {
    if (requirements_.empty()) return;
    const auto source = OpenMasksOf(layer_);
    for (Record record; source->CountUpTo(record.entry + 1) > record.entry &&
                        HasTimeLeft(source->name(), record.entry);
         ++record.entry) {
      Sample mask;
      try {
        mask = source->Read(record).mask;
      } catch (const Error& error) {
        if (layer_.image_data_param().skip_corrupt()) continue;
        throw FileError(source->Describe(record), ": ", error.what());
      }
      std::array<bool, UINT8_MAX + 1> present{};
      for (const uint8_t label :
           std::span(static_cast<const uint8_t*>(mask.values), mask.shape.count()))
        present[label] = true;
      for (int label = 0; label <= UINT8_MAX; ++label) {
        if (present[label]) CheckLabel(kLabelTop, label, [&] { return source->Describe(record); });
      }
    }
  }

  void ClassFolders(const std::string& root) const {
    const std::vector<std::string> classes = ListClassFolders(root);
    for (int label = 0; label < std::ssize(classes); ++label) {
      const std::filesystem::path folder = std::filesystem::path(root) / classes[label];
      std::error_code unknown;
      if (std::filesystem::is_empty(folder, unknown)) continue;
      CheckLabel(kLabelTop, label, [&] { return folder.string(); });
    }
  }

  void Hdf5Files() const {
    const HDF5DataParameter& p = layer_.hdf5_data_param();
    if (!IsPlainFile(p.source())) return;
    const std::vector<TextLine> files = ReadHdf5List(p.source());
    const std::vector<std::string> datasets(layer_.top().begin(), layer_.top().end());
    std::set<int> label_tops;
    for (const LabelRequirement& requirement : requirements_) label_tops.insert(requirement.top);
    std::vector<Shape> row_shapes;
    for (size_t i = 0; i < files.size() && HasTimeLeft(p.source(), i); ++i) {
      const std::string& path = files[i].text;
      try {
        const std::vector<Shape> shapes = CheckedHdf5Shapes(path, datasets, row_shapes);
        for (const int top : label_tops) {
          if (shapes[top].count() > kMostBytes / int64_t{sizeof(float)}) continue;
          const std::vector<float> labels =
              ReadHdf5Floats(path, datasets[top], shapes[top].count());
          for (int64_t at = 0; at < std::ssize(labels); ++at) {
            CheckLabel(top, labels[at], [&] {
              return Text("row ", at / shapes[top].count(1), " of \"", datasets[top], "\" in ",
                          path);
            });
          }
        }
      } catch (const Error& error) {
        throw FileError(p.source(), ':', files[i].line, ": ", error.what());
      }
    }
  }

  void Windows() const {
    const WindowDataParameter& p = layer_.window_data_param();
    if (!IsPlainFile(p.source())) return;
    const WindowFile file = ReadWindowFile(p.source());
    std::vector<bool> used(file.images.size());
    for (const Window& window : file.windows) {
      used[window.image] = true;
      if (window.overlap < p.fg_threshold() || p.fg_fraction() == 0) continue;
      CheckLabel(kLabelTop, window.label, [&] { return Text(p.source(), ':', window.line); });
    }
    for (size_t i = 0; i < file.images.size() && HasTimeLeft(p.source(), i); ++i) {
      const WindowImage& image = file.images[i];
      if (used[i]) RequireReadable(p.root_folder() + image.path, p.source(), image.line);
    }
  }

  const LayerParameter& layer_;
  const std::vector<LabelRequirement>& requirements_;
  const std::chrono::steady_clock::time_point deadline_ =
      std::chrono::steady_clock::now() + std::chrono::seconds(3);
};

}  // namespace

bool HasSourceCheck(const LayerParameter& layer) {
  return SourceCheck::MethodFor(layer.type()) != nullptr;
}

void CheckSource(const LayerParameter& layer, const std::vector<LabelRequirement>& requirements) {
  std::invoke(SourceCheck::MethodFor(layer.type()), SourceCheck(layer, requirements));
}

}  // namespace caffe::core
