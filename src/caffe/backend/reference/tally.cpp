#include "caffe/backend/tally.hpp"

#include "caffe/backend/reference/long_loops.hpp"

namespace caffe::core {

/// An array whose type is known only at run time. These kernels are too small to be worth two
/// instances each.
struct RealArray {
  CAFFE_HOST_DEVICE double operator[](int64_t i) const {
    return real == DType::kF64 ? static_cast<const double*>(data)[i]
                               : static_cast<const float*>(data)[i];
  }

  DType real;
  const void* data;
};

CAFFE_HOST_DEVICE static void MultiplyElement(DType real, void* data, int64_t i, float factor) {
  if (real == DType::kF64) {
    static_cast<double*>(data)[i] *= factor;
  } else {
    static_cast<float*>(data)[i] *= factor;
  }
}

void TallyDot(Device device, DType real, const void* a, const void* b, int64_t count, double* sum,
              bool accumulate, LossAlarm* alarm, const LossAlarm& report, double factor) {
  const RealArray left{real, a};
  const RealArray right{real, b};
  reference::SumEach(
      {device, kMainStream}, 1, count,
      [=] CAFFE_HOST_DEVICE(int64_t, int64_t i) { return left[i] * right[i]; },
      [=] CAFFE_HOST_DEVICE(int64_t, double dot) {
        *sum = (accumulate ? *sum : 0) + factor * dot;
        if (!std::isfinite(dot) && alarm != nullptr && !alarm->raised) *alarm = report;
      });
}

void TallyEach(Device device, DType real, const void* values, int64_t count, double* sums,
               double factor) {
  const RealArray terms{real, values};
  reference::ForEach({device, kMainStream}, count,
                     [=] CAFFE_HOST_DEVICE(int64_t i) { sums[i] += factor * terms[i]; });
}

void TallyShares(Device device, DType real, const void* shares, int64_t count, bool by_class,
                 const void* labels, int64_t label_count, LabelRule rule, double* hits,
                 double* totals) {
  const RealArray share{real, shares};
  const RealArray label{real, labels};
  reference::SumEach(
      {device, kMainStream}, count, label_count,
      [=] CAFFE_HOST_DEVICE(int64_t c, int64_t sample) {
        LabelFault unused;  // The layer has reported any label that is out of range.
        const int named = rule.Class(label[sample], INT32_MAX, &unused);
        return (by_class ? named == c : named >= 0) ? 1.0 : 0.0;
      },
      [=] CAFFE_HOST_DEVICE(int64_t c, double counted) {
        hits[c] += std::round(share[c] * counted);
        totals[c] += counted;
      });
}

template <typename T>
void TallyAveragesOf(Device device, const AveragedRun* runs, int64_t count, T share) {
  reference::ForEachRun({device, kMainStream}, count, AveragedRun::kSize,
                        [=] CAFFE_HOST_DEVICE(int64_t row, int64_t from, int64_t to) {
                          const AveragedRun run = runs[row];
                          const T* weights = static_cast<const T*>(run.weights);
                          T* average = static_cast<T*>(run.average);
                          for (int64_t i = from; i < to && i < run.count; ++i)
                            average[i] += share * (weights[i] - average[i]);
                        });
}

void TallyAverages(Device device, DType real, const AveragedRun* runs, int64_t count,
                   double share) {
  real == DType::kF64 ? TallyAveragesOf(device, runs, count, share)
                      : TallyAveragesOf(device, runs, count, static_cast<float>(share));
}

void SwapElements(Device device, DType real, void* a, void* b, int64_t count) {
  auto *left = static_cast<uint32_t*>(a), *right = static_cast<uint32_t*>(b);
  const auto words = static_cast<int64_t>(count * SizeOf(real) / sizeof(uint32_t));
  reference::ForEach({device, kMainStream}, words, [=] CAFFE_HOST_DEVICE(int64_t i) {
    const uint32_t word = left[i];
    left[i] = right[i];
    right[i] = word;
  });
}

void ApplyLossScale(Device device, DType real, void* values, int64_t count, LossScale* scale) {
  reference::ForEach({device, kMainStream}, count, [=] CAFFE_HOST_DEVICE(int64_t i) {
    MultiplyElement(real, values, i, scale->next);
    if (i == 0) scale->applied = scale->next;
  });
}

void RemoveLossScale(Device device, DType real, void* values, int64_t count,
                     const LossScale* scale) {
  reference::ForEach({device, kMainStream}, count, [=] CAFFE_HOST_DEVICE(int64_t i) {
    MultiplyElement(real, values, i, 1 / scale->applied);
  });
}

}  // namespace caffe::core
