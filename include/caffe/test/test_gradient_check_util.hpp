// Checks a layer's Backward against central differences of its Forward, in a GoogleTest test.
#pragma once

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <utility>

#include "caffe/layer.hpp"
#include "caffe/net.hpp"

namespace caffe {

/// A check that finds wrong gradients adds one failure to the test, which counts them and describes
/// the first. A check that cannot be made throws Error.
///
/// The gradients of all the layer's blobs() are checked, and those of the bottoms that
/// `check_bottom` names: one by its index, all for -1, and none for anything less.
template <typename Dtype>
class GradientChecker {
 public:
  /// Each value is moved by `step` both ways. A gradient may differ from the estimate by
  /// `threshold` times the largest of the two magnitudes and 1. Every Forward starts from `seed`.
  /// Values whose magnitude is within `kink_range` of `kink` are left out.
  GradientChecker(Dtype step, Dtype threshold, unsigned int seed = 1701, Dtype kink = 0,
                  Dtype kink_range = -1)
      : stepsize_(step), threshold_(threshold), seed_(seed), kink_(kink), kink_range_(kink_range) {}

  /// Sets the layer up, and checks the gradient of half the sum of the squares of its tops.
  void CheckGradient(Layer<Dtype>* layer, const Blobs<Dtype>& bottom, const Blobs<Dtype>& top,
                     int check_bottom = -1) {
    layer->SetUp(bottom, top);
    CheckGradientSingle(layer, bottom, top, check_bottom, -1, -1);
  }

  /// Sets the layer up, and checks the gradient of each element of each top.
  void CheckGradientExhaustive(Layer<Dtype>* layer, const Blobs<Dtype>& bottom,
                               const Blobs<Dtype>& top, int check_bottom = -1) {
    layer->SetUp(bottom, top);
    Compare(Choose(*layer, bottom, top, check_bottom), EachElement(top), /*element_wise=*/false);
  }

  /// The same for a layer without blobs(), whose every output depends only on the inputs at its
  /// own position: all other gradients must be 0.
  void CheckGradientEltwise(Layer<Dtype>* layer, const Blobs<Dtype>& bottom,
                            const Blobs<Dtype>& top) {
    layer->SetUp(bottom, top);
    Compare(Choose(*layer, bottom, top, -1), EachElement(top), /*element_wise=*/true);
  }

  /// For a layer that is set up: checks the gradient of one element of one top, or, if `top_id` is
  /// negative, the one that CheckGradient does.
  void CheckGradientSingle(Layer<Dtype>* layer, const Blobs<Dtype>& bottom, const Blobs<Dtype>& top,
                           int check_bottom, int top_id, int top_data_id,
                           bool element_wise = false) {
    const bool exists = top_id >= 0 && top_id < std::ssize(top) && top_data_id >= 0 &&
                        top_data_id < top[top_id]->count();
    if (!exists && (top_id >= 0 || element_wise)) {
      throw Error("there is no element ", top_data_id, " of top ", top_id);
    }
    Compare(Choose(*layer, bottom, top, check_bottom), {{top_id, top_data_id}}, element_wise);
  }

  /// Runs the net on `inputs`, and checks exhaustively each gradient that its Backward computes.
  void CheckGradientNet(Net<Dtype>& net, const Blobs<Dtype>& inputs) {
    net.Forward(inputs);
    // Layers that work in place may have changed the inputs.
    for (size_t i = 0; i < inputs.size(); ++i) net.input_blobs()[i]->CopyFrom(*inputs[i]);
    for (int i = 0; i < std::ssize(net.layers()); ++i) {
      if (net.layer_need_backward()[i]) CheckInNet(net, i);
      net.ForwardFromTo(i, i);
    }
  }

 protected:
  Dtype stepsize_, threshold_;
  unsigned int seed_;
  Dtype kink_, kink_range_;

 private:
  /// The data or the diffs of several blobs.
  using Arrays = vector<vector<Dtype>>;

  /// What is differentiated: kWeight times an element of a top, or with no top, half the sum of all
  /// squares. The weight is not 1, so that a layer which ignores its top's diff is caught.
  struct Objective {
    static constexpr int kWeight = 2;
    int top, element;
  };

  struct Subject {
    Layer<Dtype>& layer;
    const Blobs<Dtype>& bottom;
    const Blobs<Dtype>& top;
    vector<bool> propagate_down;
    /// The blobs whose gradients are checked.
    Blobs<Dtype> variables;
    vector<string> names;

    void Add(Blob<Dtype>* blob, const char* kind, size_t index) {
      variables.push_back(blob);
      names.push_back(Text(kind, index));
    }
  };

  static Subject Choose(Layer<Dtype>& layer, const Blobs<Dtype>& bottom, const Blobs<Dtype>& top,
                        vector<bool> propagate_down, bool frozen_blobs_too) {
    Subject subject{layer, bottom, top, std::move(propagate_down), {}, {}};
    for (int i = 0; i < std::ssize(layer.blobs()); ++i) {
      if (frozen_blobs_too || layer.param_propagate_down(i)) {
        subject.Add(layer.blobs()[i].get(), "blob ", i);
      }
    }
    for (size_t i = 0; i < bottom.size(); ++i) {
      if (subject.propagate_down[i]) subject.Add(bottom[i], "bottom ", i);
    }
    return subject;
  }

  static Subject Choose(Layer<Dtype>& layer, const Blobs<Dtype>& bottom, const Blobs<Dtype>& top,
                        int check_bottom) {
    if (check_bottom >= std::ssize(bottom)) throw Error("there is no bottom ", check_bottom);
    vector<bool> propagate_down(bottom.size(), check_bottom == -1);
    if (check_bottom >= 0) propagate_down[check_bottom] = true;
    return Choose(layer, bottom, top, std::move(propagate_down), /*frozen_blobs_too=*/true);
  }

  static vector<Objective> EachElement(const Blobs<Dtype>& top) {
    vector<Objective> objectives;
    for (int i = 0; i < std::ssize(top); ++i) {
      for (int at = 0; at < top[i]->count(); ++at) objectives.push_back({i, at});
    }
    return objectives;
  }

  static Arrays Save(const Blobs<Dtype>& blobs, bool diffs) {
    Arrays arrays;
    arrays.reserve(blobs.size());
    for (const Blob<Dtype>* blob : blobs) {
      const std::span<const Dtype> values = diffs ? blob->host_diff() : blob->host_data();
      arrays.emplace_back(values.begin(), values.end());
    }
    return arrays;
  }

  static void Restore(const Arrays& arrays, const Blobs<Dtype>& blobs, bool diffs) {
    for (size_t i = 0; i < blobs.size(); ++i) {
      const std::span<Dtype> values =
          diffs ? blobs[i]->mutable_host_diff() : blobs[i]->mutable_host_data();
      std::ranges::copy(arrays[i], values.begin());
    }
  }

  void CheckInNet(Net<Dtype>& net, int index) const {
    const Blobs<Dtype>& top = net.top_vecs()[index];
    const Subject subject = Choose(*net.layers()[index], net.bottom_vecs()[index], top,
                                   net.bottom_need_backward()[index], /*frozen_blobs_too=*/false);
    if (subject.variables.empty()) return;
    const Arrays loss_weights = Save(top, /*diffs=*/true);
    Compare(subject, EachElement(top), /*element_wise=*/false);
    Restore(loss_weights, top, /*diffs=*/true);
  }

  void RunForward(const Subject& subject) const {
    Caffe::set_random_seed(seed_);
    subject.layer.Forward(subject.bottom, subject.top);
  }

  /// What Backward gives for each variable.
  Arrays Gradients(const Subject& subject, const Objective& objective) const {
    for (const auto& blob : subject.layer.blobs()) std::ranges::fill(blob->mutable_host_diff(), 0);
    RunForward(subject);
    Arrays diffs = Save(subject.top, /*diffs=*/false);
    if (objective.top >= 0) {
      for (vector<Dtype>& diff : diffs) std::ranges::fill(diff, 0);
      diffs[objective.top][objective.element] = Objective::kWeight;
    }
    Restore(diffs, subject.top, /*diffs=*/true);
    subject.layer.Backward(subject.top, subject.propagate_down, subject.bottom);
    return Save(subject.variables, /*diffs=*/true);
  }

  /// The tops, with one element of `variable` set to `value`.
  Arrays TopsWith(const Subject& subject, Blob<Dtype>& variable, int at, Dtype value) const {
    const Dtype before = std::exchange(variable.mutable_host_data()[at], value);
    RunForward(subject);
    Arrays tops = Save(subject.top, /*diffs=*/false);
    variable.mutable_host_data()[at] = before;
    return tops;
  }

  static double Evaluate(const Objective& objective, const Arrays& tops) {
    if (objective.top >= 0) return Objective::kWeight * tops[objective.top][objective.element];
    double squares = 0;
    for (const vector<Dtype>& values : tops) {
      for (const double value : values) squares += value * value;
    }
    return squares / 2;
  }

  static void RequireCheckable(const Subject& subject, const vector<Objective>& objectives,
                               bool element_wise) {
    if (subject.variables.empty()) throw Error("the layer has no blob or bottom to check");
    if (objectives.empty()) throw Error("the layer's tops have no element to check");
    if (!element_wise) return;
    const int count = subject.top[objectives.front().top]->count();
    const auto other_size = [count](const Blob<Dtype>* blob) { return blob->count() != count; };
    if (!subject.layer.blobs().empty() || std::ranges::any_of(subject.variables, other_size)) {
      throw Error(
          "an elementwise check needs a layer without blobs, and bottoms of the top's size");
    }
  }

  /// Two forward passes for each value serve all the objectives.
  void Compare(const Subject& subject, const vector<Objective>& objectives,
               bool element_wise) const {
    RequireCheckable(subject, objectives, element_wise);
    // Put back after each pass, since the layer may work in place.
    const Arrays inputs = Save(subject.bottom, /*diffs=*/false);
    vector<Arrays> gradients;
    gradients.reserve(objectives.size());
    for (const Objective& objective : objectives) {
      gradients.push_back(Gradients(subject, objective));
      Restore(inputs, subject.bottom, /*diffs=*/false);
    }

    int64_t wrong = 0;
    string first;
    for (size_t v = 0; v < subject.variables.size(); ++v) {
      Blob<Dtype>& variable = *subject.variables[v];
      for (int at = 0; at < variable.count(); ++at) {
        const Dtype value = variable.host_data()[at];
        if (std::abs(std::abs(value) - kink_) <= kink_range_) continue;
        const Dtype high = value + stepsize_, low = value - stepsize_;
        const Arrays above = TopsWith(subject, variable, at, high);
        Restore(inputs, subject.bottom, /*diffs=*/false);
        const Arrays below = TopsWith(subject, variable, at, low);
        Restore(inputs, subject.bottom, /*diffs=*/false);

        for (size_t o = 0; o < objectives.size(); ++o) {
          const Objective& objective = objectives[o];
          const double rise = Evaluate(objective, above) - Evaluate(objective, below);
          const double estimate = element_wise && at != objective.element ? 0 : rise / (high - low);
          const double given = gradients[o][v][at];
          const double size = std::max({std::abs(given), std::abs(estimate), 1.0});
          if (std::isfinite(size) && std::abs(given - estimate) <= threshold_ * size) continue;
          if (wrong++ > 0) continue;
          first = Text("element ", at, " of ", subject.names[v], ", at ", value, ", for ",
                       objective.top < 0
                           ? "all tops"
                           : Text("element ", objective.element, " of top ", objective.top),
                       ": Backward gives ", given, ", but the differences give ", estimate);
        }
      }
    }
    if (wrong == 0) return;
    ADD_FAILURE() << "layer \"" << subject.layer.layer_param().name() << "\" ("
                  << subject.layer.type() << ") has " << wrong
                  << " wrong gradients. The first is that of " << first;
  }
};

}  // namespace caffe
