#include "caffe/ops/loss/targets.hpp"

#include "caffe/backend/reference/long_loops.hpp"
#include "caffe/backend/reference/warps.hpp"
#include "caffe/base/random.hpp"

namespace caffe::core::reference {

template <typename T>
void RunOneHot(const OneHot& op, const Signature&, const Launch& launch) {
  const T* labels = launch.in<T>(0);
  T* hot = launch.out<T>(OneHot::kHot);
  T* counts = launch.out<T>(OneHot::kCounts);
  LabelFault* fault = launch.fault;
  ForEachInWarps(launch, op.axes.samples(), op.axes.classes,
                 [=] CAFFE_HOST_DEVICE(int64_t sample, Warp warp) {
                   const int label = op.labels.Class(labels[sample], op.axes.classes, fault);
                   const int64_t first = op.axes.First(sample);
                   for (int64_t c = warp.member; c < op.axes.classes; c += warp.size) {
                     hot[first + c * op.axes.inner] = c == label ? 1 : 0;
                     if (counts != nullptr) counts[first + c * op.axes.inner] = label >= 0 ? 1 : 0;
                   }
                 });
}

/// The values of one sample's classes, which the members of a warp share.
struct SampleClasses {
  CAFFE_HOST_DEVICE SampleClasses(const ClassAxes& axes, int64_t sample, Warp warp)
      : first(axes.First(sample) + warp.member * axes.inner),
        end(axes.First(sample) + axes.classes * axes.inner),
        step(warp.size * axes.inner) {}

  /// The index of the first largest value.
  template <typename T>
  CAFFE_HOST_DEVICE int64_t Best(const T* x, Warp warp) const {
    int64_t best = -1;
    for (int64_t i = first; i < end; i += step) best = best < 0 || x[i] > x[best] ? i : best;
    return warp.Best(best,
                     [x](int64_t a, int64_t b) { return x[a] > x[b] || (x[a] == x[b] && a < b); });
  }
  template <typename T>
  CAFFE_HOST_DEVICE T Sum(const T* x, Warp warp) const {
    double sum = 0;
    for (int64_t i = first; i < end; i += step) sum += x[i];
    return static_cast<T>(warp.Sum(sum));
  }

  int64_t first, end, step;
};

template <typename T>
void RunLogSoftmax(const LogSoftmax& op, const Signature&, const Launch& launch) {
  const T* x = launch.in<T>(0);
  T* y = launch.out<T>();
  if (op.axes.classes == 0) return;
  ForEachInWarps(launch, op.axes.samples(), op.axes.classes,
                 [=] CAFFE_HOST_DEVICE(int64_t sample, Warp warp) {
                   const SampleClasses own(op.axes, sample, warp);
                   const T largest = x[own.Best(x, warp)];
                   double sum = 0;
                   for (int64_t i = own.first; i < own.end; i += own.step)
                     sum += std::exp(x[i] - largest);
                   const T rest = std::log(static_cast<T>(warp.Sum(sum)));
                   for (int64_t i = own.first; i < own.end; i += own.step)
                     y[i] = x[i] - largest - rest;
                 });
}

template <typename T>
void RunLogSoftmaxGrad(const Grad<LogSoftmax>& grad, const Signature&, const Launch& launch) {
  const ClassAxes axes = grad.forward.axes;
  const T* dy = launch.in<T>(0);
  const T* y = launch.in<T>(1);
  T* dx = launch.out<T>();
  ForEachInWarps(launch, axes.samples(), axes.classes,
                 [=] CAFFE_HOST_DEVICE(int64_t sample, Warp warp) {
                   const SampleClasses own(axes, sample, warp);
                   const T sum = own.Sum(dy, warp);
                   for (int64_t i = own.first; i < own.end; i += own.step)
                     dx[i] = dy[i] - std::exp(y[i]) * sum;
                 });
}

template <typename T>
void RunClassSum(const ClassSum& op, const Signature&, const Launch& launch) {
  const T* x = launch.in<T>(0);
  T* y = launch.out<T>();
  ForEachInWarps(launch, op.axes.samples(), op.axes.classes,
                 [=] CAFFE_HOST_DEVICE(int64_t sample, Warp warp) {
                   const SampleClasses own(op.axes, sample, warp);
                   const T sum = own.Sum(x, warp);
                   for (int64_t i = own.first; i < own.end; i += own.step) y[i] = sum;
                 });
}

/// -1 for a sample that does not count.
struct LabelAndChoice {
  int label, choice;
};

inline int64_t ClassCountsScratch(const ClassCounts& op, const Signature&) {
  static_assert(sizeof(LabelAndChoice) == sizeof(double));
  return kPartialSums + op.axes.samples();
}

template <typename T>
void RunClassCounts(const ClassCounts& op, const Signature&, const Launch& launch) {
  const T* scores = launch.in<T>(0);
  const T* labels = launch.in<T>(1);
  T* counts = launch.out<T>();
  auto* found = reinterpret_cast<LabelAndChoice*>(AfterPartialSums(launch));
  LabelFault* fault = launch.fault;
  const ClassAxes axes = op.axes;
  ForEach(launch, axes.samples(), [=] CAFFE_HOST_DEVICE(int64_t sample) {
    const int label = op.labels.Class(labels[sample], axes.classes, fault);
    const Warp alone{0, 1};
    const SampleClasses own(axes, sample, alone);
    found[sample] = {
        label, label < 0 ? -1 : static_cast<int>((own.Best(scores, alone) - own.first) / own.step)};
  });
  for (int row = 0; row < ClassCounts::kRows; ++row) {
    SumEachLong(
        launch, axes.classes, axes.samples(),
        [=] CAFFE_HOST_DEVICE(int64_t c, int64_t sample) -> double {
          const bool labelled = found[sample].label == c, chosen = found[sample].choice == c;
          return row == ClassCounts::kHits ? labelled && chosen
                                           : labelled || (row == ClassCounts::kEither && chosen);
        },
        [=] CAFFE_HOST_DEVICE(int64_t c, double sum) {
          counts[row * axes.classes + c] = static_cast<T>(sum);
        });
  }
}

/// The logarithm of a draw from Gamma(alpha, 1), by Marsaglia and Tsang's method.
CAFFE_HOST_DEVICE inline double LogGammaDraw(double alpha, uint64_t key) {
  const double d = alpha + 2.0 / 3;  // For alpha + 1, from which a power of a uniform leads back.
  for (uint64_t attempt = 0;; ++attempt) {
    const RandomBits bits = Philox(key, 0, attempt);
    float normal[2];
    NormalPair(bits.word[0], bits.word[1], normal);
    const double root = 1 + normal[0] / std::sqrt(9 * d), cube = root * root * root;
    if (root <= 0) continue;
    if (std::log(UnitFloat(bits.word[2])) <
        0.5 * normal[0] * normal[0] + d * (1 - cube + std::log(cube))) {
      return std::log(d * cube) + std::log(UnitFloat(bits.word[3])) / alpha;
    }
  }
}

template <typename T>
void RunMixDraw(const MixDraw& op, const Signature&, const Launch& launch) {
  const auto* key = launch.in<uint64_t>(0);
  T* draws = launch.out<T>();
  ForEach(launch, op.items, [=] CAFFE_HOST_DEVICE(int64_t item) {
    T* draw = draws + item * MixDraw::kColumns;
    for (int i = 0; i < MixDraw::kColumns; ++i) draw[i] = i == MixDraw::kShare ? 1 : 0;
    const RandomBits bits = Philox(*key, op.stream, item);
    if (UnitFloat(bits.word[0]) > op.probability) return;
    const bool cuts = op.cutmix_alpha > 0 && (op.mixup_alpha == 0 || (bits.word[1] & 1) != 0);
    const double alpha = cuts ? op.cutmix_alpha : op.mixup_alpha;
    const uint64_t own = DeriveKey(DeriveKey(*key, op.stream), item);
    double share = 1 / (1 + std::exp(LogGammaDraw(alpha, own) - LogGammaDraw(alpha, ~own)));
    if (cuts) {
      const double reach = std::sqrt(1 - share) / 2;
      double area = 1;
      for (int axis = 0; axis < 2; ++axis) {
        const auto size = static_cast<double>(axis == 0 ? op.height : op.width);
        const double centre = UnitFloat(bits.word[2 + axis]);
        T* edges = draw + MixDraw::kTop + 2 * axis;
        edges[0] = static_cast<T>(std::rint(size * std::fmax(centre - reach, 0.0)));
        edges[1] = static_cast<T>(std::rint(size * std::fmin(centre + reach, 1.0)));
        area *= (edges[1] - edges[0]) / size;
      }
      share = 1 - area;
    }
    draw[MixDraw::kShare] = static_cast<T>(share);
  });
}

template <typename T>
void RunMix(const Mix& op, const Signature& operands, const Launch& launch) {
  const T* x = launch.in<T>(0);
  const T* draws = launch.in<T>(1);
  T* y = launch.out<T>();
  const int64_t size = operands.out[0].shape.count(1);
  ForEachRun(launch, op.items, size, [=] CAFFE_HOST_DEVICE(int64_t item, int64_t from, int64_t to) {
    const T* draw = draws + item * MixDraw::kColumns;
    const bool pastes = op.width > 0 && draw[MixDraw::kBottom] > draw[MixDraw::kTop];
    const auto width = static_cast<unsigned>(op.width), height = static_cast<unsigned>(op.height);
    for (auto i = static_cast<unsigned>(from); i < to; ++i) {
      T share = draw[MixDraw::kShare];
      if (pastes) {
        const auto row = static_cast<T>(i / width % height), column = static_cast<T>(i % width);
        const bool within = row >= draw[MixDraw::kTop] && row < draw[MixDraw::kBottom] &&
                            column >= draw[MixDraw::kLeft] && column < draw[MixDraw::kRight];
        share = within ? 0 : 1;
      }
      y[item * size + i] =
          share * x[item * size + i] + (1 - share) * x[(op.items - 1 - item) * size + i];
    }
  });
}

[[maybe_unused]] static const bool kTargetKernels[] = {
    Register<OneHot>(RunOneHot<float>, RunOneHot<double>),
    Register<LogSoftmax>(RunLogSoftmax<float>, RunLogSoftmax<double>),
    Register<Grad<LogSoftmax>>(RunLogSoftmaxGrad<float>, RunLogSoftmaxGrad<double>),
    Register<ClassSum>(RunClassSum<float>, RunClassSum<double>),
    Register<ClassCounts>(RunClassCounts<float>, RunClassCounts<double>, ClassCountsScratch),
    Register<MixDraw>(RunMixDraw<float>, RunMixDraw<double>),
    Register<Mix>(RunMix<float>, RunMix<double>),
};

}  // namespace caffe::core::reference
