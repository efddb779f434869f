// What detection sets are made from and kept as: annotations, label maps, sizes and records.
#include "annotation_files.hpp"
#include "caffe/detection/data/annotated_datum.hpp"
#include "caffe/format/proto/text_format.hpp"
#include "sample_layers.hpp"
#include "target.hpp"

namespace caffe::fuzz {
namespace {

void ReadAnnotation(const char* format, std::string_view input) {
  AnnotatedDatum record;
  AnnotationReader(format, "classes", /*strict=*/true)
      .Read(Saved("boxes", input), /*width=*/30, /*height=*/20, record);
  for (const AnnotationGroup& group : record.annotation_group()) {
    for (const Annotation& object : group.annotation()) {
      Require(object.bbox().xmin() <= object.bbox().xmax(), "a box does not end before it starts");
    }
  }
}

void ReadMapOfLabels(std::string_view input) {
  Require(!core::ReadLabelMap(Saved("map", input)).item().empty(), "a label map has a class");
}

void ReadSizesOfImages(std::string_view input) {
  for (const core::NamedSize& image : core::ReadNamedSizes(Saved("sizes", input))) {
    Require(image.height > 0 && image.width > 0, "an image has pixels");
  }
}

void ReadAnnotatedDatum(std::string_view input) {
  const core::Payload payload = core::ParseAnnotatedDatum(input, /*always_boxes=*/true);
  AnnotatedDatum record;
  if (record.ParseFromArray(input.data(), static_cast<int>(input.size()))) {
    size_t objects = 0;
    for (const AnnotationGroup& group : record.annotation_group())
      objects += group.annotation_size();
    Require(payload.objects && payload.objects->size() == objects,
            "a record has the objects that Protocol Buffers finds");
  }
  const core::Sample sample = core::Decode(payload, core::Channels::kNative);
  std::vector<std::byte> copy(sample.bytes());
  core::CopyDensely(sample, copy.data());
}

}  // namespace

Target DetectionTarget() {
  const std::string classes = "item { name: 'dog' label: 1 } item { name: '18' label: 2 }";
  Saved("classes", classes);
  AnnotatedDatum record;
  core::ParseTextMessage(
      Text("datum { channels: 1 height: 2 width: 2 data: 'abcd' } ", kSampleObjects), "record",
      &record);
  return {{[](std::string_view input) { ReadAnnotation("xml", input); },
           {R"(<?xml version="1.0"?><annotation a='b'><size><width>60</width></size><!-- c -->
               <object><name><![CDATA[dog]]></name><difficult>1</difficult><pose/><bndbox>
               <xmin>6</xmin><ymin>8.0</ymin><xmax>&#51;0</xmax><ymax>9</ymax></bndbox></object>
               </annotation>)"}},
          {[](std::string_view input) { ReadAnnotation("json", input); },
           {R"({"image": {"height": 40, "file": "a\"\u00e9"},
                "annotation": [{"category_id": 18, "iscrowd": 1, "bbox": [3, 4.5, 1e1, 16]}]})"}},
          {[](std::string_view input) { ReadAnnotation("txt", input); },
           {"1 2 3 4 5\r\n\n7 0 0 9.5 9"}},
          {ReadMapOfLabels, {classes}},
          {ReadSizesOfImages, {"007 100 200\n8\t50 50\r\n"}},
          {ReadAnnotatedDatum, {record.SerializeAsString()}}};
}

}  // namespace caffe::fuzz
