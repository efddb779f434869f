// The three kinds of file that list an image's objects.
#pragma once

#include <json/json.h>

#include <pugixml.hpp>

#include "caffe/common.hpp"
#include "caffe/detection/files/label_map.hpp"
#include "caffe/format/file/text_file.hpp"
#include "caffe/format/image/orientation.hpp"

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

  /// Adds the objects that `path` lists for an upright image of this size. A fault of the file is
  /// an Error but no FileError: it is not the kind to skip an image for.
  void Read(const string& path, int width, int height, AnnotatedDatum& record,
            core::Orientation orientation = {}) const {
    const string text =
        core::ReadTextFile(path, format_ == "xml" ? core::TextKind::kXml : core::TextKind::kPlain);
    Sink sink{static_cast<double>(width), static_cast<double>(height), record, orientation};
    try {
      if (format_ == "txt") return ReadRows(text, sink);
      format_ == "xml" ? ReadVoc(text, sink) : ReadCoco(text, sink);
    } catch (
        const Json::Exception& error) {  // It is nested too deeply, or a value has another type.
      throw Error(path, ": it is not json in COCO's form: ", error.what());
    } catch (const Error& error) {
      throw Error(path, ": ", error.what());
    }
  }

 private:
  /// Takes boxes in pixels.
  struct Sink {
    double width, height;
    AnnotatedDatum& record;
    core::Orientation orientation;
    /// Whether the boxes were drawn on the image as it is stored, before it was turned upright.
    bool before_turning = false;

    /// The size that a file declares counts, since it is the one that its boxes were drawn on.
    void UseDeclaredSize(std::string_view declared_width, std::string_view declared_height) {
      const auto upright_width = static_cast<int>(width), upright_height = static_cast<int>(height);
      for (const auto& [text, side] :
           {std::pair(declared_width, &width), {declared_height, &height}}) {
        if (const double declared = core::ParseNumber(text).value_or(0); declared > 0)
          *side = declared;
      }
      before_turning = orientation.DeclaresStoredSize(width, height, upright_width, upright_height);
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
      double fractions[4] = {edges[0] / width, edges[1] / height, edges[2] / width,
                             edges[3] / height};
      if (before_turning) orientation.TurnBox(fractions, 1.0, 1.0);
      box.set_xmin(static_cast<float>(fractions[0]));
      box.set_ymin(static_cast<float>(fractions[1]));
      box.set_xmax(static_cast<float>(fractions[2]));
      box.set_ymax(static_cast<float>(fractions[3]));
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

  void ReadVoc(const string& text, Sink& sink) const {
    pugi::xml_document document;
    const pugi::xml_parse_result parsed =
        document.load_buffer(text.data(), text.size(),
                             pugi::parse_default | pugi::parse_trim_pcdata, pugi::encoding_utf8);
    if (!parsed) {
      throw Error("it is not xml: ", parsed.description(), " in line ",
                  std::ranges::count(text.substr(0, parsed.offset), '\n') + 1);
    }
    const auto required = [](pugi::xml_node parent, const char* name) {
      if (!parent.child(name)) throw Error("an element is missing (", name, ')');
      return parent.child(name);
    };
    const pugi::xml_node annotation = required(document, "annotation");
    const pugi::xml_node size = annotation.child("size");
    sink.UseDeclaredSize(size.child_value("width"), size.child_value("height"));
    for (const pugi::xml_node object : annotation.children("object")) {
      const auto edge = [&](const char* name) {
        return Number(required(required(object, "bndbox"), name).child_value());
      };
      sink.Add(LabelOf(required(object, "name").child_value()),
               {edge("xmin"), edge("ymin"), edge("xmax"), edge("ymax")},
               object.child("difficult").text().as_int() == 1);
    }
  }

  void ReadCoco(const string& text, Sink& sink) const {
    Json::Value root;
    string fault;
    std::istringstream stream(text);
    Json::CharReaderBuilder reader;
    reader["failIfExtra"] = true;
    if (!Json::parseFromStream(reader, stream, &root, &fault))
      throw Error("it is not json: ", fault);
    if (!root.isMember("annotation") && !root.isMember("image")) {
      throw Error(R"(it has no "annotation"; each image needs a file of its own)");
    }
    // Values are read as text, since files have numbers both with and without quotes.
    sink.UseDeclaredSize(root["image"]["width"].asString(), root["image"]["height"].asString());
    for (const Json::Value& object : root["annotation"]) {
      const Json::Value& listed = object["bbox"];
      if (listed.size() != 4) throw Error("a bbox has ", listed.size(), " numbers; it needs 4");
      const auto box = [&](int i) { return Number(listed[i].asString()); };
      sink.Add(LabelOf(object["category_id"].asString()),
               {box(0), box(1), box(0) + box(2), box(1) + box(3)},
               object["iscrowd"].asString() == "1");
    }
  }

  string format_, map_path_;
  std::map<string, int> labels_;
};

}  // namespace caffe
