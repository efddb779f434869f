#include "caffe/detection/kernels/box_finder.hpp"

#include <bit>
#include <climits>
#include <cstring>

#include "caffe/backend/reference/teams.hpp"
#include "caffe/detection/kernels/decoders.hpp"

namespace caffe::core {
namespace box_finding {

using reference::Team;

/// A number that is the larger the better the candidate is.
CAFFE_HOST_DEVICE inline uint64_t KeyOf(float score, int place) {
  uint32_t bits = 0;
  if (score != 0) memcpy(&bits, &score, sizeof(bits));
  return uint64_t{score < 0 ? ~bits : bits | 1U << 31} << 32 | ~static_cast<uint32_t>(place);
}

CAFFE_HOST_DEVICE inline int PlaceOf(uint64_t key) { return static_cast<int>(~key & INT_MAX); }

/// Counts a candidate of an image, and if there are `keys`, also writes its key to its list.
struct ListAppender {
  int* counts;
  const int* starts;
  uint64_t* keys;
  int first_list = 0, place = 0;

  CAFFE_HOST_DEVICE void operator()(int list, float score) const {
    list += first_list;
#ifdef __CUDA_ARCH__
    const int at = atomicAdd(counts + list, 1);
#else
    const int at = __atomic_fetch_add(counts + list, 1, __ATOMIC_RELAXED);
#endif
    if (keys != nullptr) keys[starts[list] + at] = KeyOf(score, place);
  }
};

template <typename Decoder>
void ListCandidates(const Launch& launch, int images, const Decoder& decoder, ListAppender to) {
  ZeroBytes(launch.device, to.counts, sizeof(int) * images * decoder.lists);
  reference::ForEach(launch, int64_t{images} * decoder.places, [=] CAFFE_HOST_DEVICE(int64_t i) {
    const int image = static_cast<int>(i) / decoder.places;
    ListAppender own = to;
    own.first_list = image * decoder.lists;
    own.place = static_cast<int>(i) - image * decoder.places;
    decoder.Offer(image, own.place, own);
  });
}

/// Lists that lie one after the other, each with room up to the start of the next.
template <typename T>
struct Lists {
  T* items;
  const int* starts;

  CAFFE_HOST_DEVICE T* operator[](int list) const { return items + starts[list]; }
  CAFFE_HOST_DEVICE int room(int list) const { return starts[list + 1] - starts[list]; }
};

CAFFE_HOST_DEVICE inline int Limited(int count, int64_t most) {
  return most >= 0 && most < count ? static_cast<int>(most) : count;
}

/// Puts at least the `best` of each list in order.
inline const uint64_t* SortLists(Device device, Lists<uint64_t> keys,
                                 const std::vector<int>& starts, int64_t best,
                                 [[maybe_unused]] Buffer& memory) {
  const int lists = static_cast<int>(starts.size()) - 1;
#ifdef __CUDACC__
  if (device == Device::kGpu)
    return SortListsOnGpu(keys.items, starts.back(), keys.starts, lists, memory);
#endif
#pragma omp parallel for schedule(dynamic) if (lists > 1)
  for (int list = 0; list < lists; ++list) {
    uint64_t* last = keys[list] + Limited(keys.room(list), best);
    std::nth_element(keys[list], last, keys[list + 1], std::greater());
    std::sort(keys[list], last, std::greater());
  }
  return keys.items;
}

/// Greedy non-maximum suppression. Each member of a team holds the next candidate in order. It
/// compares that with the boxes that stay, and the first that none of those covers joins them.
template <typename Decoder>
void Suppress(const Launch& launch, int lists, const Decoder& decoder,
              const BoxSelection& selection, Lists<const uint64_t> keys, Lists<Detection> boxes,
              int* counts) {
  reference::ForEachInTeams(launch, lists, [=] CAFFE_HOST_DEVICE(int list, const Team& team) {
    const int candidates = Limited(keys.room(list), selection.best_of_list);
    const int room = boxes.room(list);
    Detection* kept = boxes[list];
    float limit = selection.threshold;
    int count = 0;
    for (int first = 0; first < candidates && count < room; first += team.size) {
      bool stays = first + team.member < candidates;
      Detection own{};
      if (stays) {
        own = decoder.Decode(list / decoder.lists, list % decoder.lists,
                             PlaceOf(keys[list][first + team.member]));
      }
      float most_overlap = -INFINITY;
      for (int compared = 0; count < room; ++count) {
        for (; compared < count && stays; ++compared) {
          const float overlap = Overlap(kept[compared].box, own.box, selection.margin);
          most_overlap = overlap > most_overlap ? overlap : most_overlap;
          stays = !(most_overlap > limit);
        }
        const uint64_t priority = stays ? team.size - team.member : 0, winner = team.Max(priority);
        if (winner == 0) break;
        if (priority == winner) {
          kept[count] = own;
          stays = false;
        }
        team.Sync();
        if (limit > 0.5F) limit *= selection.eta;
      }
    }
    if (team.member == 0) counts[list] = count;
  });
}

/// The first number below `end` that is not `before`, which holds up to some point.
template <typename Before>
CAFFE_HOST_DEVICE int Bisect(int end, Before before) {
  int first = 0;
  while (first < end) {
    const int middle = first + (end - first) / 2;
    before(middle) ? first = middle + 1 : end = middle;
  }
  return first;
}

/// For each list, how many of its boxes are among the `best` of its image.
inline void CountBestOfImage(const Launch& launch, int lists, int per_image, int64_t best,
                             Lists<Detection> boxes, const int* counts, int* shortened) {
  reference::ForEachInTeams(launch, lists, [=] CAFFE_HOST_DEVICE(int list, const Team& team) {
    const int first = list / per_image * per_image;
    const int count = Bisect(counts[list], [&](int at) {
      const float score = boxes[list][at].score;
      double better = 0;
      for (int other = first + team.member; other < first + per_image; other += team.size) {
        better += Bisect(other == list ? 0 : counts[other], [&](int i) {
          return other < list ? boxes[other][i].score >= score : boxes[other][i].score > score;
        });
      }
      return at + team.Sum(better) < static_cast<double>(best);
    });
    if (team.member == 0) shortened[list] = count;
  });
}

/// Fills each list of `to` with the first boxes of its list in `from`.
inline void Pack(const Launch& launch, int lists, Lists<Detection> from, Lists<Detection> to) {
  reference::ForEachInTeams(launch, lists, [=] CAFFE_HOST_DEVICE(int list, const Team& team) {
    for (int i = team.member; i < to.room(list); i += team.size) to[list][i] = from[list][i];
  });
}

/// Where lists of these lengths start, and where the last one ends.
inline std::vector<int> StartsOf(const std::vector<int>& counts) {
  std::vector<int> starts(counts.size() + 1);
  for (size_t i = 0; i < counts.size(); ++i) starts[i + 1] = starts[i] + counts[i];
  return starts;
}

}  // namespace box_finding

template <typename T>
T* BoxFinder::Room(Buffer& buffer, size_t count) const {
  // The sizes differ from batch to batch, and a GPU is slow to allocate.
  buffer.Reserve(device_, std::bit_ceil(count * sizeof(T)));
  return buffer.data<T>();
}

void* BoxFinder::Send(Buffer& to, const void* from, size_t bytes) const {
  void* room = Room<std::byte>(to, bytes);
  device_ == Device::kGpu ? Upload(room, from, bytes) : CopyBytes(device_, room, from, bytes);
  return to.data();
}

template <typename T>
std::vector<T> BoxFinder::Fetch(const T* from, size_t count) const {
  if (device_ == Device::kCpu || count == 0) return {from, from + count};
  std::vector<T> values(count);
  Download(values.data(), from, count * sizeof(T));
  return values;
}

template <typename Decoder>
std::vector<Detections> BoxFinder::Find(int images, const Decoder& decoder,
                                        const BoxSelection& selection) {
  namespace steps = box_finding;
  const Launch launch{device_, kMainStream};
  const int lists = images * decoder.lists;
  const auto send = [&](Buffer& to, const std::vector<int>& starts) {
    return static_cast<const int*>(Send(to, starts.data(), starts.size() * sizeof(int)));
  };
  std::vector<Detections> found(images);

  int* counts = Room<int>(counts_, size_t{2} * lists);
  steps::ListCandidates(launch, images, decoder, {counts});
  std::vector<int> lengths = Fetch(counts, lists), starts = steps::StartsOf(lengths);
  if (starts.back() == 0) return found;
  const steps::Lists<uint64_t> keys{Room<uint64_t>(keys_, starts.back()),
                                    send(key_starts_, starts)};
  steps::ListCandidates(launch, images, decoder, {counts, keys.starts, keys.items});
  const uint64_t* sorted =
      steps::SortLists(device_, keys, starts, selection.best_of_list, sort_memory_);

  for (int& length : lengths)
    length =
        steps::Limited(steps::Limited(length, selection.best_of_list), selection.best_of_image);
  starts = steps::StartsOf(lengths);
  const steps::Lists<Detection> boxes{Room<Detection>(boxes_, starts.back()),
                                      send(box_starts_, starts)};
  steps::Suppress(launch, lists, decoder, selection, {sorted, keys.starts}, boxes, counts);
  if (selection.best_of_image >= 0 && decoder.lists > 1) {
    steps::CountBestOfImage(launch, lists, decoder.lists, selection.best_of_image, boxes, counts,
                            counts + lists);
    counts += lists;
  }

  starts = steps::StartsOf(Fetch(counts, lists));
  auto* results = Room<Detection>(results_, starts.back());
  steps::Pack(launch, lists, boxes, {results, send(key_starts_, starts)});
  const Detections all = Fetch(results, starts.back());
  for (int n = 0; n < images; ++n)
    found[n].assign(all.begin() + starts[n * decoder.lists],
                    all.begin() + starts[(n + 1) * decoder.lists]);
  return found;
}

template std::vector<Detections> BoxFinder::Find(int, const SsdDecoder&, const BoxSelection&);
template std::vector<Detections> BoxFinder::Find(int, const YoloDecoder&, const BoxSelection&);
template std::vector<Detections> BoxFinder::Find(int, const ProposalDecoder&, const BoxSelection&);

}  // namespace caffe::core
