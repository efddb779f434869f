#include "caffe/ops/loss/ctc.hpp"

#include <cmath>

#include "caffe/backend/reference/warps.hpp"
#include "caffe/ops/loss/softmax.hpp"

namespace caffe::core::reference {

/// log(e^a + e^b)
template <typename T>
CAFFE_HOST_DEVICE T LogAdd(T a, T b) {
  const T larger = a > b ? a : b, smaller = a > b ? b : a;
  return smaller == -INFINITY ? larger : larger + std::log1p(std::exp(smaller - larger));
}

/// The alignments of one stream. Its states are its labels, with a blank before and after each.
template <typename T>
struct CtcLattice {
  /// In doubles: the states' classes, and the forward and backward sums of each step.
  static CAFFE_HOST_DEVICE int64_t Room(const CtcCosts& op) {
    return (2 * op.steps + 1) * (2 * op.length + 1);
  }

  CAFFE_HOST_DEVICE T Emission(int64_t step, int state) const {
    return log_p[step * op.streams * op.classes + classes[state]];
  }

  /// Fills `sums` with the logarithms of the probabilities of all paths from one end to each state
  /// of each step, whose own emission counts.
  CAFFE_HOST_DEVICE void Sweep(T* sums, bool forward, Warp warp) const {
    const int back = forward ? -1 : 1;
    for (int64_t done = 0; done < op.steps; ++done) {
      const int64_t step = forward ? done : op.steps - 1 - done;
      T* now = sums + step * states;
      for (int s = warp.member; s < states; s += warp.size) {
        const int passed = forward ? s : states - 1 - s;
        T sum = passed < 2 ? T(0) : T(-INFINITY);
        if (done > 0) {
          const T* before = now + back * states;
          sum = passed >= 1 ? LogAdd(before[s], before[s + back]) : before[s];
          if (passed >= 2 && classes[s] != classes[s + 2 * back])
            sum = LogAdd(sum, before[s + 2 * back]);
        }
        now[s] = sum + Emission(step, s);
      }
      warp.Sync();
    }
  }

  CtcCosts op;
  /// That of the stream's first step.
  const T* log_p;
  const int* classes;
  int states;
};

inline int64_t CtcScratch(const CtcCosts& op, const Signature&) {
  return op.streams * CtcLattice<double>::Room(op);
}

template <typename T>
void RunCtcCosts(const CtcCosts& op, const Signature&, const Launch& launch) {
  const T* log_p = launch.in<T>(0);
  const T* labels = launch.in<T>(1);
  T* costs = launch.out<T>(CtcCosts::kCosts);
  T* slopes = launch.out<T>(CtcCosts::kSlopes);
  auto* workspace = static_cast<double*>(launch.workspace);
  LabelFault* fault = launch.fault;
  constexpr int64_t kWorthAWarp = 1 << 10;
  ForEachInWarps(launch, op.streams, kWorthAWarp, [=] CAFFE_HOST_DEVICE(int64_t stream, Warp warp) {
    double* room = workspace + stream * CtcLattice<T>::Room(op);
    int* classes = reinterpret_cast<int*>(room);
    int states = 1;
    classes[0] = op.blank;
    for (int64_t i = 0; i < op.length; ++i) {  // Each member writes the same.
      const int label =
          LabelRule{true, op.blank}.Class(labels[stream * op.length + i], op.classes, fault);
      if (label < 0) continue;
      classes[states++] = label;
      classes[states++] = op.blank;
    }
    const CtcLattice<T> lattice{op, log_p + stream * op.classes, classes, states};
    T* forward = reinterpret_cast<T*>(room + 2 * op.length + 1);
    T* backward = forward + op.steps * states;
    lattice.Sweep(forward, /*forward=*/true, warp);
    lattice.Sweep(backward, /*forward=*/false, warp);
    const T likelihood = states > 1 ? LogAdd(backward[0], backward[1]) : backward[0];
    const bool fits = likelihood != -INFINITY;
    costs[stream] = fits ? -likelihood : 0;
    for (int64_t step = warp.member; step < op.steps; step += warp.size) {
      T* slope = slopes + (step * op.streams + stream) * op.classes;
      for (int64_t c = 0; c < op.classes; ++c) slope[c] = 0;
      for (int s = 0; s < states && fits; ++s) {
        const T both = forward[step * states + s] + backward[step * states + s];
        if (both != -INFINITY)
          slope[classes[s]] -= std::exp(both - lattice.Emission(step, s) - likelihood);
      }
    }
  });
}

template <typename T>
void RunCtcDecode(const CtcDecode& op, const Signature&, const Launch& launch) {
  const T* scores = launch.in<T>(0);
  const T* indicators = launch.in<T>(1);
  T* decoded = launch.out<T>();
  ForEach(launch, op.streams * op.steps, [=] CAFFE_HOST_DEVICE(int64_t i) {
    const int64_t row = op.streams_first ? i : i % op.steps * op.streams + i / op.steps;
    const T* own = scores + row * op.classes;
    int64_t best = 0;
    for (int64_t c = 1; c < op.classes; ++c) best = own[c] > own[best] ? c : best;
    decoded[i] = static_cast<T>(best);
  });
  ForEach(launch, op.streams, [=] CAFFE_HOST_DEVICE(int64_t stream) {
    T* row = decoded + stream * op.steps;
    int64_t kept = 0;
    T before = -1;
    for (int64_t step = 0; step < op.steps; ++step) {
      if (step > 0 && indicators != nullptr && indicators[step * op.streams + stream] == 0) break;
      const T best = row[step];
      if (best != static_cast<T>(op.blank) && !(op.merges_repeats && best == before))
        row[kept++] = best;
      before = best;
    }
    while (kept < op.steps) row[kept++] = -1;
  });
}

template <typename T>
void RunSequenceAccuracy(const SequenceAccuracy& op, const Signature&, const Launch& launch) {
  const T* decoded = launch.in<T>(0);
  const T* labels = launch.in<T>(1);
  T* share = launch.out<T>();
  const auto streams = static_cast<double>(std::max<int64_t>(op.streams, 1));
  SumEach(
      launch, 1, op.streams,
      [=] CAFFE_HOST_DEVICE(int64_t, int64_t stream) -> double {
        const T* found = decoded + stream * op.steps;
        int64_t at = 0;
        for (int64_t i = 0; i < op.length; ++i) {
          const T label = labels[stream * op.length + i];
          if (label == static_cast<T>(op.blank)) continue;
          if (at == op.steps || found[at++] != label) return 0;
        }
        return at == op.steps || found[at] < 0;
      },
      [=] CAFFE_HOST_DEVICE(int64_t, double right) { *share = static_cast<T>(right / streams); });
}

[[maybe_unused]] static const bool kCtcKernels[] = {
    Register<CtcCosts>(RunCtcCosts<float>, RunCtcCosts<double>, CtcScratch),
    Register<CtcDecode>(RunCtcDecode<float>, RunCtcDecode<double>),
    Register<SequenceAccuracy>(RunSequenceAccuracy<float>, RunSequenceAccuracy<double>),
};

}  // namespace caffe::core::reference
