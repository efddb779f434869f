#include "caffe/detection/data/annotated_datum.hpp"

#include <google/protobuf/io/coded_stream.h>

#include <climits>

#include "caffe/error.hpp"

namespace caffe::core {

/// Takes the Datum off the front of `record`, where every writer puts it, to spare protobuf's copy.
static std::string_view TakeLeadingDatum(std::string_view& record) {
  constexpr uint32_t kTag = AnnotatedDatum::kDatumFieldNumber << 3 | 2;
  google::protobuf::io::CodedInputStream in(reinterpret_cast<const uint8_t*>(record.data()),
                                            static_cast<int>(record.size()));
  uint32_t size = 0;
  if (in.ReadTag() != kTag || !in.ReadVarint32(&size)) return {};
  const std::string_view datum = record.substr(in.CurrentPosition(), size);
  if (datum.size() != size) return {};
  record.remove_prefix(in.CurrentPosition() + size);
  return datum;
}

Payload ParseAnnotatedDatum(std::string_view record, bool always_boxes) {
  if (record.size() > INT_MAX) throw Error("a record of ", record.size(), " bytes is too large");
  std::string_view datum = TakeLeadingDatum(record);
  AnnotatedDatum rest;
  if (!rest.ParseFromArray(record.data(), static_cast<int>(record.size())) ||
      (datum.empty() && !rest.has_datum())) {
    throw Error("the record is not an AnnotatedDatum, or is damaged; plain Datums are for Data");
  }
  std::shared_ptr<std::string> copy;
  if (rest.has_datum()) {
    copy = std::make_shared<std::string>(std::string(datum) + rest.datum().SerializeAsString());
    datum = *copy;
  }
  Payload payload = ParseDatum(datum);
  if (!payload.owner) payload.owner = copy;
  if (!rest.has_type() && !always_boxes) return payload;

  payload.labels.clear();
  Objects& objects = payload.objects.emplace();
  for (const AnnotationGroup& group : rest.annotation_group()) {
    for (const Annotation& each : group.annotation()) {
      const NormalizedBBox& stored = each.bbox();
      const Box box{{stored.xmin(), stored.ymin(), stored.xmax(), stored.ymax()}};
      if (!std::isfinite(box.side(0) + box.side(1))) {
        throw Error("a box of class ", group.group_label(), " has an edge that is not finite");
      }
      objects.push_back({box, group.group_label(), each.instance_id(), stored.difficult()});
    }
  }
  return payload;
}

}  // namespace caffe::core
