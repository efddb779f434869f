#include "caffe/train/solver/preflight.hpp"

#include <unistd.h>

#include <chrono>
#include <filesystem>

#include "caffe/data/source/hdf5_list.hpp"
#include "caffe/data/source/source.hpp"
#include "caffe/data/source/window_file.hpp"
#include "caffe/format/file/file.hpp"
#include "caffe/format/image/image_list.hpp"
#include "caffe/net/executor.hpp"
#include "caffe/train/solver/layer_traits.hpp"

namespace caffe::core {
namespace {

/// What a layer asks of the labels in one top of a data layer.
struct LabelDemand {
  int top;
  const LayerSlot* reader;
  int64_t classes;
  LabelRule rule;
};

/// Of one data layer.
class Survey {
 public:
  static bool Knows(const std::string& type) {
    return type == "Data" || type == "ImageData" || type == "HDF5Data" || type == "WindowData";
  }

  explicit Survey(const LayerSlot& layer) : layer_(layer) {}
  void Add(const LabelDemand& demand) { demands_.push_back(demand); }

  void Run() {
    constexpr std::chrono::seconds kPatience{3};
    deadline_ = std::chrono::steady_clock::now() + kPatience;
    const LayerParameter& p = layer_.param();
    layer_.Blame([&] {
      if (p.type() == "Data") Database(p.data_param());
      if (p.type() == "ImageData") ImageList(p.image_data_param());
      if (p.type() == "HDF5Data") Hdf5Files(p.hdf5_data_param());
      if (p.type() == "WindowData") Windows(p.window_data_param());
    });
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
  bool GoesOn(const std::string& source, size_t done, bool affordable = true) const {
    if (affordable && std::chrono::steady_clock::now() < deadline_) return true;
    LOG_IF(INFO, Caffe::root_solver()) << "Checked the first " << done << " entries of " << source
                                       << "; the others are checked as they are read";
    return false;
  }

  void CheckLabel(int top, double label, const auto& place) const {
    for (const LabelDemand& demand : demands_) {
      LabelFault fault{};
      if (demand.top == top) demand.rule.Class(label, demand.classes, &fault);
      if (fault.classes == 0) continue;
      throw Error(place(), ": label ", label, " is out of range: it must be from 0 to ",
                  demand.classes - 1, " for ", demand.reader->site);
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

  void Database(const DataParameter& p) const {
    if (demands_.empty()) return;
    const auto source = OpenDatabase(p, Channels::kNative, /*any_order=*/false);
    int64_t bytes = 0;
    for (Record record; source->CountUpTo(record.entry + 1) > record.entry &&
                        GoesOn(p.source(), record.entry, bytes < kMostBytes);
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

  void ImageList(const ImageDataParameter& p) const {
    std::error_code unknown;
    if (std::filesystem::is_directory(p.source(), unknown)) return ClassFolders(p.source());
    if (!IsPlainFile(p.source())) return;
    const std::vector<ListedImage> images = ReadImageList(p.source(), p.label_count());
    for (const ListedImage& image : images) {
      CheckLabels(image, [&] { return Text(image.Place(p.source()), " (", image.path, ')'); });
    }
    for (size_t i = 0; i < images.size() && !p.skip_corrupt() && GoesOn(p.source(), i); ++i) {
      RequireReadable(p.root_folder() + images[i].path, p.source(), images[i].line);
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

  void Hdf5Files(const HDF5DataParameter& p) const {
    if (!IsPlainFile(p.source())) return;
    const std::vector<TextLine> files = ReadHdf5List(p.source());
    const std::vector<std::string> datasets(layer_.param().top().begin(),
                                            layer_.param().top().end());
    std::set<int> label_tops;
    for (const LabelDemand& demand : demands_) label_tops.insert(demand.top);
    std::vector<Shape> row_shapes;
    for (size_t i = 0; i < files.size() && GoesOn(p.source(), i); ++i) {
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

  void Windows(const WindowDataParameter& p) const {
    if (!IsPlainFile(p.source())) return;
    const WindowFile file = ReadWindowFile(p.source());
    std::vector<bool> used(file.images.size());
    for (const Window& window : file.windows) {
      used[window.image] = true;
      if (window.overlap < p.fg_threshold() || p.fg_fraction() == 0) continue;
      CheckLabel(kLabelTop, window.label, [&] { return Text(p.source(), ':', window.line); });
    }
    for (size_t i = 0; i < file.images.size() && GoesOn(p.source(), i); ++i) {
      const WindowImage& image = file.images[i];
      if (used[i]) RequireReadable(p.root_folder() + image.path, p.source(), image.line);
    }
  }

  const LayerSlot& layer_;
  std::vector<LabelDemand> demands_;
  std::chrono::steady_clock::time_point deadline_;
};

}  // namespace

void RunPreflight(const Executor& net) {
  struct Origin {
    size_t survey;
    int top;
  };
  std::vector<Survey> surveys;
  // The blobs that hold a data layer's values unchanged.
  std::unordered_map<const BlobBase*, Origin> origins;
  // A user's layer may give its tops their real shapes only when it runs.
  bool shapes_are_final = true;
  for (const auto& layer : net.layers()) {
    const LayerSlot& slot = *layer;
    const std::string& type = slot.param().type();
    if (Survey::Knows(type)) {
      for (int top = 0; top < std::ssize(slot.tops); ++top) {
        origins[slot.tops[top]] = {surveys.size(), top};
      }
      surveys.emplace_back(slot);
      continue;
    }
    shapes_are_final = shapes_are_final && slot.ops != nullptr;
    const LayerTraits traits = TraitsOf(slot);
    if (const auto& labels = traits.labels;
        shapes_are_final && labels && origins.contains(labels->blob)) {
      const Origin origin = origins[labels->blob];
      surveys[origin.survey].Add({origin.top, &slot, labels->classes, labels->rule});
    }
    for (size_t top = 0; top < slot.tops.size(); ++top) {
      if (const auto source = origins.find(traits.top_sources[top]); source != origins.end()) {
        origins[slot.tops[top]] = Origin(source->second);
      } else {
        origins.erase(slot.tops[top]);
      }
    }
  }
  for (Survey& survey : surveys) survey.Run();
}

}  // namespace caffe::core
