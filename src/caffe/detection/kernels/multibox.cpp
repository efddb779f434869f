#include "caffe/detection/ops/multibox.hpp"

#include <cstring>

#include "caffe/backend/reference/teams.hpp"
#include "caffe/detection/kernels/multibox_image.hpp"
#include "caffe/device/memory.hpp"

namespace caffe::core::reference {

/// As many of a cell's priors as one launch takes along.
struct SomePriors {
  static constexpr int kMost = 16;
  PriorBoxes::Prior at[kMost];
};

template <typename T>
void RunPriorBoxes(const PriorBoxes& op, const Signature&, const Launch& launch) {
  const PriorBoxes::Grid grid = op.grid;
  const int64_t cells = int64_t{grid.rows} * grid.columns;
  const int64_t sizes = std::ssize(op.priors);
  T* out = launch.out<T>();
  for (int64_t first = 0; first < sizes; first += SomePriors::kMost) {
    const int64_t count = std::min<int64_t>(sizes - first, SomePriors::kMost);
    SomePriors some{};
    std::copy_n(&op.priors[first], count, some.at);
    ForEach(launch, cells * count, [=] CAFFE_HOST_DEVICE(int64_t i) {
      const int64_t cell = i / count;
      const int64_t row = cell / grid.columns;
      const PriorBoxes::Prior prior = some.at[i % count];
      auto box = BoxOf<double>::Around(
          (static_cast<double>(cell % grid.columns) + prior.x) * grid.step.width,
          (static_cast<double>(row) + prior.y) * grid.step.height, prior.size.width,
          prior.size.height);
      if (grid.clip) box = box.Clipped();
      T* edges = out + 4 * (cell * sizes + first + i % count);
      for (int k = 0; k < 4; ++k) {
        edges[k] = static_cast<T>(box.edge[k]);
        edges[4 * cells * sizes + k] = grid.variance[k];
      }
    });
  }
}

/// Gives the priors of one image their roles.
///
/// Priors are compared by keys: the bits of an overlap or a loss, and below them the index, so that
/// of equals the first has the greatest. The key 0 stands for none.
template <typename T>
class PriorMatcher {
 public:
  /// `roles` and `keys` have room for this image's priors, and `best_priors` for all rows of
  /// objects.
  CAFFE_HOST_DEVICE PriorMatcher(const MultiBoxLoss& op, const MultiBoxImage<T>& image, Team team,
                                 int* roles, uint64_t* keys, uint64_t* best_priors)
      : op_(op),
        image_(image),
        team_(team),
        roles_(roles),
        keys_(keys),
        best_priors_(best_priors) {}

  CAFFE_HOST_DEVICE void Run(LabelFault* fault) {
    FindObjects(fault);
    GiveEachObjectAPrior();
    const double matches = MatchAndRankTheRest();
    const MultiBoxLoss::Mining& mining = op_.mining;
    const bool of_all = mining.choice == MultiBoxLoss::Choice::kHardest;
    const double wanted =
        of_all ? static_cast<float>(mining.sample_size)
               : std::floor(static_cast<float>(matches) * mining.negatives_per_match);
    const uint64_t least = mining.choice == MultiBoxLoss::Choice::kAll ? 0
                           : mining.nms_threshold > 0                  ? ChooseWithNms(wanted)
                                                                       : TopKThreshold(wanted);
    for (int p = team_.member; p < op_.priors; p += team_.size) {
      const bool chosen = keys_[p] >= least;
      if (chosen && (roles_[p] == kFree || (roles_[p] == kBarred && least == 0))) {
        roles_[p] = MultiBoxLoss::kNegative;
      } else if (!chosen && of_all) {
        roles_[p] = kFree;
      }
    }
  }

 private:
  static constexpr int kFree = -2, kBarred = -3;
  static constexpr float kLeastOverlap = 1e-6F;
  /// Above every key.
  static constexpr uint64_t kChosen = uint64_t{1} << 63;

  CAFFE_HOST_DEVICE static uint64_t Key(float value, int index) {
    uint32_t bits = 0;
    memcpy(&bits, &value, sizeof(bits));
    return (uint64_t{bits} << 32 | ~static_cast<uint32_t>(index)) & ~kChosen;
  }
  CAFFE_HOST_DEVICE static int IndexOf(uint64_t key) {
    return static_cast<int>(~static_cast<uint32_t>(key));
  }
  CAFFE_HOST_DEVICE static void Raise(uint64_t& most, uint64_t key) {
    most = key > most ? key : most;
  }

  CAFFE_HOST_DEVICE bool Counts(int row) const {
    return image_.Holds(row) && image_.ClassOf(row) >= 0;
  }
  CAFFE_HOST_DEVICE Box Candidate(int prior) const {
    return image_.BoxAt(prior, op_.matching.by_prior);
  }

  CAFFE_HOST_DEVICE void FindObjects(LabelFault* fault) {
    uint64_t first = 0;
    uint64_t end = 0;
    for (int row = team_.member; row < image_.rows(); row += team_.size) {
      if (!image_.Holds(row)) continue;
      if (image_.ClassOf(row) < 0) {
        *fault = {static_cast<double>(image_.Object(row)[kObjectClass]), op_.classes};
      }
      Raise(first, Key(0, row));
      Raise(end, row + 1);
    }
    end_ = static_cast<int>(team_.Max(end));
    first_ = end_ > 0 ? IndexOf(team_.Max(first)) : 0;
  }

  /// The key of the free prior that overlaps an object most.
  CAFFE_HOST_DEVICE uint64_t BestFreePrior(int row) const {
    const Box object = image_.ObjectBox(row);
    uint64_t best = 0;
    for (int p = team_.member; p < op_.priors; p += team_.size) {
      const float overlap = roles_[p] == kFree ? Overlap(Candidate(p), object) : 0;
      if (overlap > kLeastOverlap) Raise(best, Key(overlap, p));
    }
    return team_.Max(best);
  }

  /// Greedy bipartite matching: the object with the highest overlap takes its best prior, and then
  /// the next does. An object whose best prior has been taken looks for its best free one again.
  CAFFE_HOST_DEVICE void GiveEachObjectAPrior() {
    for (int p = team_.member; p < op_.priors; p += team_.size) {
      bool barred = false;
      for (int i = 0; i < 4 && op_.matching.skips_crossing; ++i) barred |= Candidate(p).beyond(i);
      roles_[p] = barred ? kBarred : kFree;
    }
    for (int row = first_; row < end_; ++row) {
      if (!Counts(row)) continue;
      const uint64_t best = BestFreePrior(row);
      if (team_.member == 0) best_priors_[row] = best;
    }
    while (true) {
      team_.Sync();
      uint64_t own = 0;
      int own_row = 0;
      for (int row = first_ + team_.member; row < end_; row += team_.size) {
        if (!Counts(row) || best_priors_[row] <= own) continue;
        own = best_priors_[row];
        own_row = row;
      }
      const uint64_t highest = team_.Max(own);
      if (highest == 0) return;
      const bool gone = roles_[IndexOf(highest)] != kFree;
      const int row = IndexOf(team_.Max(own == highest ? Key(0, own_row) : 0));
      const uint64_t next = gone ? BestFreePrior(row) : 0;
      if (team_.member != 0) continue;
      best_priors_[row] = next;
      if (!gone) roles_[IndexOf(highest)] = row;
    }
  }

  /// Sets the keys that mining goes by, and returns the number of matches.
  CAFFE_HOST_DEVICE double MatchAndRankTheRest() {
    const MultiBoxLoss::Mining& mining = op_.mining;
    int matches = 0;
    for (int p = team_.member; p < op_.priors; p += team_.size) {
      float most = kLeastOverlap;
      int nearest = kFree;
      const Box box = Candidate(p);
      for (int row = first_; row < end_ && roles_[p] == kFree; ++row) {
        const float overlap = Counts(row) ? Overlap(box, image_.ObjectBox(row)) : 0;
        if (!(overlap > most)) continue;
        most = overlap;
        nearest = row;
      }
      if (nearest >= 0 && most >= op_.matching.threshold) roles_[p] = nearest;
      const int role = roles_[p];
      matches += role >= 0 ? 1 : 0;
      const bool eligible = mining.choice == MultiBoxLoss::Choice::kHardest ||
                            (mining.choice == MultiBoxLoss::Choice::kHardestNegatives &&
                             role == kFree && (nearest >= 0 ? most : 0) < mining.negative_overlap);
      keys_[p] = 0;
      if (!eligible) continue;
      const T loss = image_.ClassLoss(p, role) + (role >= 0 ? image_.BoxLoss(p, role) : T(0));
      keys_[p] = Key(static_cast<float>(loss), p);
    }
    return team_.Sum(matches);
  }

  /// Returns a threshold above 0 that exactly the `wanted` highest keys reach, or all keys if there
  /// are fewer. It is found bit by bit, which needs neither sorting nor memory.
  CAFFE_HOST_DEVICE uint64_t TopKThreshold(double wanted) const {
    if (wanted < 1) return kChosen;
    uint64_t least = 0;
    for (uint64_t bit = kChosen >> 1; bit != 0; bit >>= 1) {
      int own = 0;
      for (int p = team_.member; p < op_.priors; p += team_.size)
        own += keys_[p] >= (least | bit) ? 1 : 0;
      const double reached = team_.Sum(own);
      if (reached >= wanted) least |= bit;
      if (reached == wanted) break;
    }
    return least > 0 ? least : 1;
  }

  /// TopKThreshold with non-maximum suppression.
  CAFFE_HOST_DEVICE uint64_t ChooseWithNms(double wanted) {
    const MultiBoxLoss::Mining& mining = op_.mining;
    const uint64_t least = mining.nms_top_k < 0 ? 1 : TopKThreshold(mining.nms_top_k);
    for (int taken = 0; taken < wanted; ++taken) {
      uint64_t own = 0;
      for (int p = team_.member; p < op_.priors; p += team_.size) {
        if (keys_[p] != kChosen) Raise(own, keys_[p]);
      }
      const uint64_t best = team_.Max(own);
      if (best < least) break;
      const Box box = image_.BoxAt(IndexOf(best), mining.nms_by_prior);
      for (int p = team_.member; p < op_.priors; p += team_.size) {
        if (keys_[p] == best) keys_[p] = kChosen;
        if (keys_[p] == kChosen || keys_[p] < least) continue;
        if (Overlap(box, image_.BoxAt(p, mining.nms_by_prior)) > mining.nms_threshold) keys_[p] = 0;
      }
    }
    return kChosen;
  }

  const MultiBoxLoss& op_;
  const MultiBoxImage<T>& image_;
  Team team_;
  int* roles_;
  uint64_t *keys_, *best_priors_;
  /// The rows among which the image's objects are.
  int first_ = 0, end_ = 0;
};

/// The workspace holds each image's loss and matches, the priors' keys, and each object's best
/// prior.
static int64_t MultiBoxScratch(const MultiBoxLoss& op, const Signature& operands) {
  return op.images * (int64_t{2} + op.priors) + operands.in[MultiBoxLoss::kObjects].shape[0];
}

template <typename T>
void RunMultiBoxLoss(const MultiBoxLoss& op, const Signature&, const Launch& launch) {
  const MultiBoxInputs<T> in(op, launch);
  int* all_roles = launch.out<int>(MultiBoxLoss::kRoles);
  auto* losses = static_cast<double*>(launch.workspace);
  double* matches = losses + op.images;
  auto* keys = reinterpret_cast<uint64_t*>(matches + op.images);
  uint64_t* best_priors = keys + int64_t{op.images} * op.priors;
  LabelFault* fault = launch.fault;
  ForEachInTeams(launch, op.images, [=] CAFFE_HOST_DEVICE(int n, Team team) {
    const MultiBoxImage<T> image(in, n);
    const int64_t first = int64_t{n} * in.op.priors;
    int* roles = all_roles + first;
    PriorMatcher<T>(in.op, image, team, roles, keys + first, best_priors).Run(fault);
    double loss = 0;
    double matched = 0;
    for (int p = team.member; p < in.op.priors; p += team.size) {
      if (roles[p] >= MultiBoxLoss::kNegative)
        loss += in.op.class_weight * image.ClassLoss(p, roles[p]);
      if (roles[p] < 0) continue;
      loss += in.op.box_weight * image.BoxLoss(p, roles[p]);
      ++matched;
    }
    loss = team.Sum(loss);
    matched = team.Sum(matched);
    if (team.member != 0) return;
    losses[n] = loss;
    matches[n] = matched;
  });

  const LossDivisor rule = op.divisor;
  const int images = op.images;
  T* loss = launch.out<T>(MultiBoxLoss::kLoss);
  T* divisor = launch.out<T>(MultiBoxLoss::kDivisor);
  ForEachInTeams(launch, 1, [=] CAFFE_HOST_DEVICE(int, Team team) {
    double total = 0;
    double matched = 0;
    for (int n = team.member; n < images; n += team.size) {
      total += losses[n];
      matched += matches[n];
    }
    total = team.Sum(total);
    matched = team.Sum(matched);
    if (team.member != 0) return;
    *divisor = static_cast<T>(rule(matched));
    *loss = static_cast<T>(total / rule(matched));
  });
}

template <typename T>
void RunMultiBoxLossGrad(const Grad<MultiBoxLoss>& grad, const Signature& operands,
                         const Launch& launch) {
  const MultiBoxInputs<T> in(grad.forward, launch);
  const T* dloss = launch.in<T>(MultiBoxLoss::kLossGradient);
  const T* divisor = launch.in<T>(MultiBoxLoss::kSavedDivisor);
  const int* roles = launch.in<int>(MultiBoxLoss::kSavedRoles);
  T* doffsets = launch.out<T>(0);
  T* dscores = launch.out<T>(1);
  for (int i = 0; i < 2; ++i) {
    if (launch.out(i) == nullptr) continue;
    ZeroBytes(launch.device, launch.out(i), operands.out[i].shape.count() * sizeof(T),
              launch.stream);
  }
  ForEach(launch, int64_t{in.op.images} * in.op.priors, [=] CAFFE_HOST_DEVICE(int64_t i) {
    const int role = roles[i];
    if (role < MultiBoxLoss::kNegative) return;
    const MultiBoxImage<T> image(in, static_cast<int>(i / in.op.priors));
    const auto p = static_cast<int>(i % in.op.priors);
    const T share = *dloss / *divisor;
    if (dscores != nullptr) image.ClassLoss(p, role, dscores, share * in.op.class_weight);
    if (doffsets != nullptr && role >= 0)
      image.BoxLoss(p, role, doffsets, share * in.op.box_weight);
  });
}

[[maybe_unused]] static const bool kMultiBoxKernels[] = {
    Register<PriorBoxes>(RunPriorBoxes<float>, RunPriorBoxes<double>),
    Register<MultiBoxLoss>(RunMultiBoxLoss<float>, RunMultiBoxLoss<double>, MultiBoxScratch),
    Register<Grad<MultiBoxLoss>>(RunMultiBoxLossGrad<float>, RunMultiBoxLossGrad<double>),
};

}  // namespace caffe::core::reference
