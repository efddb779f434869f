// The three kinds of file that list an image's objects.
#pragma once

// Or else Boost 1.74 warns of its own JSON parser.
#define BOOST_BIND_GLOBAL_PLACEHOLDERS
#include <boost/property_tree/json_parser.hpp>
#include <boost/property_tree/xml_parser.hpp>

#include "caffe/base/limits.hpp"
#include "caffe/common.hpp"
#include "caffe/detection/files/label_map.hpp"
#include "caffe/format/file/text_file.hpp"
#include "nesting.hpp"

namespace caffe {

/// Any number of threads may use it.
class AnnotationReader {
 public:
  /// `format` is xml, json or txt. The first two name their classes, and so need a label map. With
  /// `strict`, a name that it has twice is an error.
  AnnotationReader(string format, string map_path, bool strict)
      : format_(std::move(format)), map_path_(std::move(map_path)) {
    if (format_ != "xml" && format_ != "json" && format_ != "txt") {
      throw Error("--label_type is \"", format_, "\"; use xml, json or txt");
    }
    if (map_path_.empty()) {
      if (format_ != "txt") throw Error("--label_type ", format_, " needs a --label_map_file");
      return;
    }
    const LabelMap map = core::ReadLabelMap(map_path_);
    for (const LabelMapItem& item : map.item()) {
      if (labels_.insert_or_assign(item.name(), item.label()).second || !strict) continue;
      throw FileError(map_path_, " has the name \"", item.name(), "\" twice");
    }
  }

  /// Adds the objects that `path` lists for an image of this size. A fault of the file is an Error
  /// but no FileError: it is not the kind to skip an image for.
  void Read(const string& path, int width, int height, AnnotatedDatum& record) const {
    const string text =
        core::ReadTextFile(path, format_ == "xml" ? core::TextKind::kXml : core::TextKind::kPlain);
    Sink sink{static_cast<double>(width), static_cast<double>(height), record};
    try {
      if (format_ == "txt") return ReadRows(text, sink);
      if ((format_ == "xml" ? DepthOfXml(text) : DepthOfJson(text)) > core::kDeepestNesting) {
        throw Error("it is nested deeper than the limit of ", core::kDeepestNesting);
      }
      std::istringstream stream(text);
      Tree tree;
      if (format_ == "xml") {
        read_xml(stream, tree, boost::property_tree::xml_parser::trim_whitespace);
        return ReadVoc(tree.get_child("annotation"), sink);
      }
      read_json(stream, tree);
      ReadCoco(tree, sink);
    } catch (const boost::property_tree::file_parser_error& error) {
      throw Error(path, ':', error.line(), ": it is not ", format_, ": ", error.message());
    } catch (const std::runtime_error& error) {
      throw Error(path, ": ", error.what());
    }
  }

 private:
  using Tree = boost::property_tree::ptree;

  /// Takes boxes in pixels.
  struct Sink {
    double width, height;
    AnnotatedDatum& record;

    /// The size that a file declares counts, since it is the one that its boxes were drawn on.
    void UseDeclaredSize(const Tree& tree, const string& section) {
      for (const auto& [name, side] : {std::pair(".width", &width), {".height", &height}}) {
        const double declared = core::ParseNumber(tree.get(section + name, "")).value_or(0);
        if (declared > 0) *side = declared;
      }
    }

    void Add(int label, const std::array<double, 4>& edges, bool difficult) {
      if (edges[0] > edges[2] || edges[1] > edges[3]) {
        throw Error("the box from ", edges[0], ", ", edges[1], " to ", edges[2], ", ", edges[3],
                    " ends before it starts");
      }
      auto& groups = *record.mutable_annotation_group();
      const auto found = std::find_if(groups.begin(), groups.end(), [&](const auto& each) {
        return each.group_label() == label;
      });
      AnnotationGroup& group = found != groups.end() ? *found : *groups.Add();
      group.set_group_label(label);
      Annotation& object = *group.add_annotation();
      object.set_instance_id(group.annotation_size() - 1);
      NormalizedBBox& box = *object.mutable_bbox();
      box.set_xmin(static_cast<float>(edges[0] / width));
      box.set_ymin(static_cast<float>(edges[1] / height));
      box.set_xmax(static_cast<float>(edges[2] / width));
      box.set_ymax(static_cast<float>(edges[3] / height));
      box.set_difficult(difficult);
    }
  };

  static double Number(std::string_view word) {
    const double value = core::ParseNumber(word).value_or(NAN);
    if (!std::isfinite(value)) throw Error("\"", word, "\" is not a number");
    return value;
  }

  int LabelOf(const string& name) const {
    const auto found = labels_.find(name);
    if (found == labels_.end()) throw Error("the class \"", name, "\" is not in ", map_path_);
    return found->second;
  }

  static void ReadRows(const string& text, Sink& sink) {
    std::istringstream lines(text);
    int number = 1;
    for (string line; std::getline(lines, line); ++number) {
      const vector<std::string_view> words = core::Words(line);
      if (words.empty()) continue;
      const std::optional<int> label = core::ParseWholeNumber(words[0]);
      if (words.size() != 5 || !label) {
        throw Error("line ", number, " is \"", line, "\"; it needs a label, then left, top, right ",
                    "and bottom");
      }
      sink.Add(*label, {Number(words[1]), Number(words[2]), Number(words[3]), Number(words[4])},
               /*difficult=*/false);
    }
  }

  void ReadVoc(const Tree& annotation, Sink& sink) const {
    sink.UseDeclaredSize(annotation, "size");
    for (const auto& entry : annotation) {
      if (entry.first != "object") continue;
      const Tree& object = entry.second;
      const auto edge = [&](const char* name) { return Number(object.get_child(name).data()); };
      sink.Add(LabelOf(object.get_child("name").data()),
               {edge("bndbox.xmin"), edge("bndbox.ymin"), edge("bndbox.xmax"), edge("bndbox.ymax")},
               object.get("difficult", "0") == "1");
    }
  }

  void ReadCoco(const Tree& tree, Sink& sink) const {
    sink.UseDeclaredSize(tree, "image");
    if (tree.count("annotation") == 0 && tree.count("image") == 0) {
      throw Error(R"(it has no "annotation"; each image needs a file of its own)");
    }
    const Tree none;
    for (const auto& [key, object] : tree.get_child("annotation", none)) {
      const Tree& listed = object.get_child("bbox");
      if (listed.size() != 4) throw Error("a bbox has ", listed.size(), " numbers; it needs 4");
      std::array<double, 4> box = {};
      std::ranges::transform(listed, box.begin(),
                             [](const auto& each) { return Number(each.second.data()); });
      sink.Add(LabelOf(object.get_child("category_id").data()),
               {box[0], box[1], box[0] + box[2], box[1] + box[3]},
               object.get("iscrowd", "0") == "1");
    }
  }

  string format_, map_path_;
  std::map<string, int> labels_;
};

}  // namespace caffe
