// Ops that give images another height and width.
#pragma once

#include "caffe/ops/op.hpp"

namespace caffe::core {

/// How the `results` pixels along one axis are made from the `sources` from pixel `first` on.
struct ResampleAxis {
  /// A result is (1 - share) times pixel `at`, plus `share` times the next.
  struct Tap {
    int at;
    float share;
  };

  int first, sources, results;
  /// Result i lies at origin + i * step.
  double origin, step;
  bool blends;

  /// The first and the last result lie on the first and the last source.
  static ResampleAxis Bilinear(int first, int sources, int results) {
    return {first, sources, results, 0, results > 1 ? (sources - 1.0) / (results - 1) : 0, true};
  }
  static ResampleAxis Nearest(int sources, int results) {
    const double step = static_cast<double>(sources) / results;
    return {0, sources, results, step / 2, step, false};
  }

  CAFFE_HOST_DEVICE Tap TapOf(int result) const {
    // The nudge keeps a result that lies on a source from being rounded to just before it.
    const double place = origin + result * step;
    const auto whole = static_cast<int>(place + 1e-9);
    const bool between = blends && whole + 1 < sources && place - whole > 1e-9;
    return {first + whole, between ? static_cast<float>(place - whole) : 0};
  }
  CAFFE_HOST_DEVICE float Weight(int result, int pixel) const {
    const Tap tap = TapOf(result);
    return tap.at == pixel ? 1 - tap.share : tap.at + 1 == pixel ? tap.share : 0;
  }
  /// No result outside [Begin(pixel), End(pixel)) reads that pixel.
  CAFFE_HOST_DEVICE int Begin(int pixel) const {
    return step == 0 ? 0 : Clamp((pixel - first - (blends ? 1 : 0) - origin) / step);
  }
  CAFFE_HOST_DEVICE int End(int pixel) const {
    return step == 0 ? results : Clamp((pixel - first + 1 - origin) / step + 1);
  }
  CAFFE_HOST_DEVICE int Clamp(double result) const {
    return result < 0 ? 0 : result > results ? results : static_cast<int>(result);
  }
};

/// x -> y, both batch x channels x height x width. Grad<Resample>: dy -> dx.
struct Resample {
  static constexpr std::string_view kName = "Resample";
  ResampleAxis rows, columns;

  void Differentiate(Tape& tape) const { tape.Emit(Grad<Resample>{*this}, {tape.dy()}, {0}); }
};

/// x, places -> y, which is 0 but for each value of x at its place, row * width + column, in its
/// own plane. The last of several with one place wins. A place of -1 is none, and any other outside
/// the plane is a LabelFault. Grad<Unpool>: dy, places -> dx, which is dy at each value's place.
struct Unpool {
  static constexpr std::string_view kName = "Unpool";
  enum In { kX, kPlaces };

  void Differentiate(Tape& tape) const {
    tape.Emit(Grad<Unpool>{*this}, {tape.dy(), tape.in(kPlaces)}, {kX});
  }
};

}  // namespace caffe::core
