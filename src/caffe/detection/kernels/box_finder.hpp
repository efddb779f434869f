#pragma once

#include "caffe/detection/layers/detections.hpp"
#include "caffe/device/memory.hpp"

namespace caffe::core {

/// Which candidates stay. Of equal scores, the earlier list and then the earlier place is the
/// better. A count that is negative is no limit.
struct BoxSelection {
  /// So many of each list enter the non-maximum suppression.
  int64_t best_of_list = -1;
  /// A box goes if it overlaps a better one that stays by more than this.
  float threshold;
  /// For each box that stays, a threshold above 0.5 is multiplied by this. It is at most 1.
  float eta = 1;
  /// Added to each side's length, as in BoxOf.
  float margin = 0;
  /// So many of an image's boxes stay in the end.
  int64_t best_of_image = -1;
};

/// Decodes, sorts and suppresses boxes on one device. From a GPU, only the lengths of the lists and
/// the boxes that stay come to the host. It keeps its memory from call to call.
class BoxFinder {
 public:
  explicit BoxFinder(Device device) : device_(device) {}
  Device device() const { return device_; }

  /// A copy on the device for a decoder to point to, until the next call.
  template <typename T>
  const T* Table(const std::vector<T>& values) {
    return static_cast<const T*>(Send(table_, values.data(), values.size() * sizeof(T)));
  }

  /// For each image: by list, and within that by score. `Decoder` is one of decoders.hpp.
  template <typename Decoder>
  std::vector<Detections> Find(int images, const Decoder& decoder, const BoxSelection& selection);

 private:
  void* Send(Buffer& to, const void* from, size_t bytes) const;
  template <typename T>
  std::vector<T> Fetch(const T* from, size_t count) const;
  template <typename T>
  T* Room(Buffer& buffer, size_t count) const;

  Device device_;
  Buffer table_, counts_, key_starts_, keys_, sort_memory_, box_starts_, boxes_, results_;
};

/// Sorts each of the lists that `starts` (lists + 1 numbers) marks in `keys`, the largest first.
/// Returns the sorted keys, which lie in `memory`.
const uint64_t* SortListsOnGpu(const uint64_t* keys, int count, const int* starts, int lists,
                               Buffer& memory);

}  // namespace caffe::core
