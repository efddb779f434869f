#include "caffe/detection/data/annotated_datum.hpp"

#include "caffe/error.hpp"
#include "caffe/format/proto/wire_format.hpp"

namespace caffe::core {

Payload ParseAnnotatedDatum(std::string_view record, bool always_boxes) {
  AnnotatedDatum rest;
  auto datum = ParseAroundField(record, AnnotatedDatum::kDatumFieldNumber, &rest);
  if (!datum || (datum->empty() && !rest.has_datum())) {
    throw Error("the record is not an AnnotatedDatum, or is damaged; plain Datums are for Data");
  }
  std::shared_ptr<std::string> copy;
  if (rest.has_datum()) {
    copy = std::make_shared<std::string>(std::string(*datum) + rest.datum().SerializeAsString());
    datum = *copy;
  }
  Payload payload = ParseDatum(*datum);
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
