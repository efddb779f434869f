#include "caffe/data/source/source.hpp"

namespace caffe::core {

Sample Source::DecodeRecord(const Record& record, Payload& payload) const {
  DecodeNotes notes;
  Sample pixels = Decode(payload, channels(), &notes);
  if (!notes.warning.empty()) WarnOfDamage(Describe(record), notes.warning);
  // A record's boxes belong to the picture that the SSD fork would decode from it. That is the
  // stored one, except that force_color and force_gray give it the upright one.
  if (payload.objects && channels() == Channels::kNative) {
    for (Object& each : *payload.objects) notes.orientation.TurnBox(each.box.edge, 1.0F, 1.0F);
  }
  return pixels;
}

}  // namespace caffe::core
