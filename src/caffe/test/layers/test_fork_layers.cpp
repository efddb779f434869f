// The forks' layers and settings. Those that resample are in test_resampling_layers.cpp.
#include <numeric>

#include "caffe/test/support/formulas.hpp"

namespace caffe {
namespace fork_rows {
namespace {

using Index = vector<int>;

const vector<int> kImage = {2, 8, 5, 6}, kVolume = {2, 3, 4, 5, 7};

/// Values that every precision holds exactly, and that differ within a channel.
TestInput DistinctInChannel(const vector<int>& shape) {
  return {shape, [=](size_t count, std::mt19937& random) {
            Values all(256), values;
            std::iota(all.begin(), all.end(), -128);
            while (values.size() < count) {
              std::ranges::shuffle(all, random);
              for (size_t i = 0; i < count / shape[0] / shape[1]; ++i)
                values.push_back(all[i] / 64);
            }
            return values;
          }};
}

/// A top of that shape, whose element at an index is that of bottom 0 at `source(index)`.
Formula Moved(const vector<int>& shape, const std::function<Index(const Index&)>& source) {
  return [=](const Tensors& in, const Tensors&) {
    return Tensors{Tabulate(shape, [&](const Index& at) { return in[0].at(source(at)); })};
  };
}

/// A top in the shape of the last bottom.
Formula AtEach(const std::function<double(const Tensors&, const Tensors&, const Index&)>& element) {
  return [=](const Tensors& in, const Tensors& params) {
    return Tensors{
        Tabulate(in.back().shape, [&](const Index& at) { return element(in, params, at); })};
  };
}

/// The sum of `term` over the indices of `x` that agree with `at` on the `kept` axes.
double SumKeeping(const Tensor& x, const Index& at, const vector<int>& kept,
                  const std::function<double(double)>& term) {
  return SumOver(x.values.size(), [&](int i) {
    const Index other = x.Index(i);
    const bool agrees =
        std::ranges::all_of(kept, [&](int axis) { return other[axis] == at[axis]; });
    return agrees ? term(x.values[i]) : 0;
  });
}

Formula UnitLength(const vector<int>& kept, double eps) {
  return AtEach([=](const Tensors& in, const Tensors& params, const Index& at) {
    const double scale = params.empty() ? 1 : params[0].values[at[1] % params[0].values.size()];
    const double squares = SumKeeping(in[0], at, kept, [](double x) { return x * x; });
    return scale * in[0].at(at) / std::sqrt(squares + eps);
  });
}

/// Gives the normalised bottom, and its channels' means and variances. `scale` and `mean` are
/// parameters, and the shift and the variance follow them. Without `mean`, the batch's are used.
Formula BatchNormalized(double eps, int scale, std::optional<int> mean = {}, size_t tops = 1) {
  return [=](const Tensors& in, const Tensors& params) {
    const Tensor& x = in[0];
    const double count = static_cast<double>(x.values.size()) / x.shape[1];
    const Tensor means = Tabulate({1, x.shape[1], 1, 1}, [&](const Index& at) {
      if (mean) return params[*mean].values[at[1]];
      return SumKeeping(x, at, {1}, [&](double value) { return value / count; });
    });
    const Tensor variances = Tabulate(means.shape, [&](const Index& at) {
      if (mean) return params[*mean + 1].values[at[1]];
      return SumKeeping(x, at, {1},
                        [&](double v) { return std::pow(v - means.at(at), 2) / count; });
    });
    const Tensor y = Tabulate(x.shape, [&](const Index& at) {
      const int c = at[1];
      const double standard = (x.at(at) - means.values[c]) / std::sqrt(variances.values[c] + eps);
      return params[scale].values[c] * standard + params[scale + 1].values[c];
    });
    return tops == 1 ? Tensors{y} : Tensors{y, means, variances};
  };
}

struct Window {
  vector<int> kernel, stride, pad;
  int dilation = 1;

  vector<int> TopShape(vector<int> shape, int channels) const {
    shape[1] = channels;
    for (size_t a = 0; a < kernel.size(); ++a)
      shape[a + 2] = (shape[a + 2] + 2 * pad[a] - dilation * (kernel[a] - 1) - 1) / stride[a] + 1;
    return shape;
  }
  /// The values of the window at `at`, with `fill` for the padding.
  Values Read(const Tensor& x, const Index& at, double fill) const {
    return Tabulate(kernel,
                    [&](const Index& tap) {
                      Index from = at;
                      for (size_t a = 0; a < tap.size(); ++a) {
                        from[a + 2] = at[a + 2] * stride[a] - pad[a] + tap[a] * dilation;
                        if (from[a + 2] < 0 || from[a + 2] >= x.shape[a + 2]) return fill;
                      }
                      return x.at(from);
                    })
        .values;
  }
};

Formula Convolved(const Window& window) {
  return [=](const Tensors& in, const Tensors& params) {
    const int outputs = params[0].shape[0], inputs = params[0].shape[1];
    const int outputs_per_group = outputs / (in[0].shape[1] / inputs);
    return Tensors{Tabulate(window.TopShape(in[0].shape, outputs), [&](Index at) {
      const int output = at[1];
      return params[1].values[output] + SumOver(inputs, [&](int input) {
               at[1] = output / outputs_per_group * inputs + input;
               const Values values = window.Read(in[0], at, 0);
               const double* filter = &params[0].values[params[0].Offset({output, input})];
               return std::inner_product(values.begin(), values.end(), filter, 0.0);
             });
    })};
  };
}

double MeanOf(const Values& values) {
  return std::reduce(values.begin(), values.end()) / static_cast<double>(values.size());
}

Formula Pooled(const Window& window, bool average) {
  return [=](const Tensors& in, const Tensors&) {
    return Tensors{Tabulate(window.TopShape(in[0].shape, in[0].shape[1]), [&](const Index& at) {
      return average ? MeanOf(window.Read(in[0], at, 0))
                     : std::ranges::max(window.Read(in[0], at, -HUGE_VAL));
    })};
  };
}

/// Inside, overlapping, partly and wholly outside, and back to front.
const TestInput kRegions =
    Given({6, 5}, {0, 0,  0, 21, 17, 1, 3,  5,  16.4, 12.6, 1, 4,  4,  9, 15,
                   0, -7, 9, 8,  30, 1, 40, 40, 50,   50,   0, 12, 10, 6, 4});

/// Cuts a span into equal cells, and gives the pixels that one of them touches.
pair<int, int> CellOf(double start, double length, int cell, int cells, int size) {
  const auto edge = [&](int k) { return start + length * k / cells; };
  return {std::max(static_cast<int>(std::floor(edge(cell))), 0),
          std::min(static_cast<int>(std::ceil(edge(cell + 1))), size)};
}

/// With a `spatial_scale` of 1/4.
Formula RegionsPooled(const vector<int>& shape, bool position_sensitive) {
  return [=](const Tensors& in, const Tensors&) {
    return Tensors{Tabulate(shape, [&](const Index& at) {
      const auto span = [&](int axis) {
        const double low = in[1].at({at[0], 4 - axis}), high = in[1].at({at[0], 6 - axis});
        const double start = position_sensitive ? std::round(low) / 4 : std::round(low / 4);
        const double length = position_sensitive ? std::max((std::round(high) + 1) / 4 - start, 0.1)
                                                 : std::max(std::round(high / 4) + 1 - start, 1.0);
        return CellOf(start, length, at[axis], shape[axis], in[0].shape[axis]);
      };
      const auto image = static_cast<int>(in[1].at({at[0]}));
      const int channel =
          position_sensitive ? (at[1] * shape[2] + at[2]) * shape[3] + at[3] : at[1];
      Values cell;
      for (int row = span(2).first; row < span(2).second; ++row) {
        for (int column = span(3).first; column < span(3).second; ++column)
          cell.push_back(in[0].at({image, channel, row, column}));
      }
      return cell.empty() ? 0 : position_sensitive ? MeanOf(cell) : std::ranges::max(cell);
    })};
  };
}

double Huber(double d, double sigma = 1) {
  const double knee = 1 / (sigma * sigma);
  return std::abs(d) < knee ? d * d / (2 * knee) : std::abs(d) - knee / 2;
}

/// The sum, over the elements, of a function of the bottoms' values there.
Formula SummedLoss(const std::function<double(const Values&)>& term) {
  return [=](const Tensors& in, const Tensors&) {
    return Tensors{{{}, {SumOver(in[0].values.size(), [&](int i) {
                      Values operands;
                      for (const Tensor& each : in) operands.push_back(each.values[i]);
                      return term(operands);
                    })}}};
  };
}

/// The softmax of a kImage, and each pixel's loss. The label 3 is ignored.
pair<Tensor, Tensor> SoftmaxAndLosses(const Tensor& x, const Tensor& labels) {
  const Tensor p = Tabulate(x.shape, [&](const Index& at) {
    return std::exp(x.at(at)) / SumKeeping(x, at, {0, 2, 3}, [](double v) { return std::exp(v); });
  });
  return {p, Tabulate(labels.shape, [&](const Index& at) {
            const auto label = static_cast<int>(labels.at(at));
            return label == 3 ? 0 : -std::log(p.at({at[0], label, at[1], at[2]}));
          })};
}

const string kShapes3d =
    "kernel_shape { dim: [2, 3, 2] } stride_shape { dim: [1, 2, 3] } pad_shape { dim: [1, 1, 0] }";
const Window kWindow3d{{2, 3, 2}, {1, 2, 3}, {1, 1, 0}};
const string kThreeTops = " top: ['y', 'second', 'third']";

const vector<LayerCase> kMovingCases = {
    {"Permute",
     "type: 'Permute' permute_param { order: [0, 2, 3, 1] }",
     {Reals(kImage)},
     Moved({2, 5, 6, 8},
           [](const Index& i) {
             return Index{i[0], i[3], i[1], i[2]};
           })},
    {"PermuteSome",
     "type: 'Permute' permute_param { order: [3, 1] }",
     {Reals(kVolume)},
     Moved({5, 3, 2, 4, 7},
           [](const Index& i) {
             return Index{i[2], i[1], i[3], i[0], i[4]};
           })},
    {"PermuteNone", "type: 'Permute'", {Reals({1, 1, 1, 1})}, Each([](double x) { return x; })},
    {"ShuffleChannel",
     "type: 'ShuffleChannel' shuffle_channel_param { group: 2 }",
     {Reals(kImage)},
     Moved(kImage,
           [](const Index& i) {
             return Index{i[0], i[1] % 2 * 4 + i[1] / 2, i[2], i[3]};
           })},
    {"Reorg",
     "type: 'Reorg' reorg_param { stride: 2 }",
     {Reals({2, 8, 4, 6})},
     [](const Tensors& in, const Tensors&) {
       const Tensor wide{{2, 2, 8, 12}, in[0].values};
       const Tensor phases = Tabulate({2, 2, 2, 2, 4, 6}, [&](const Index& i) {
         return wide.at({i[0], i[3], 2 * i[4] + i[1], 2 * i[5] + i[2]});
       });
       return Tensors{{{2, 32, 2, 3}, phases.values}};
     }},
    {"ReorgReversed",
     "type: 'Reorg' reorg_param { stride: 3 reverse: true }",
     {Reals({2, 18, 2, 5})},
     Moved({2, 2, 6, 15},
           [](const Index& i) {
             return Index{i[0], (i[2] % 3 * 3 + i[3] % 3) * 2 + i[1], i[2] / 3, i[3] / 3};
           })},
};

const vector<LayerCase> kScalingCases = {
    {"NormalizePixels",
     "type: 'Normalize' norm_param { across_spatial: false channel_shared: false }",
     {Reals(kImage)},
     UnitLength({0, 2, 3}, 1e-10)},
    {"NormalizeItems",
     "type: 'Normalize' norm_param { eps: 900 }",
     {Reals(kImage)},
     UnitLength({0}, 900)},
    {"NormalizeWithoutBlob", "type: 'Normalize'", {Reals({3, 11})}, UnitLength({0}, 1e-10)},
    {"BNTraining", "type: 'BN' bn_param { eps: 0.5 }", {Reals(kImage)}, BatchNormalized(0.5, 0)},
    {"BNTesting",
     "type: 'BN' bn_param { momentum: 0.5 }",
     {Reals(kImage)},
     BatchNormalized(1e-5, 0, 2),
     TEST},
    {"BNFrozen",
     "type: 'BN' bn_param { frozen: true }",
     {Reals({2, 5, 3, 3})},
     BatchNormalized(1e-5, 0, 2)},
    {"BNOfSegNet",
     "type: 'BN' bn_param { bn_mode: LEARN }" + kThreeTops,
     {Reals(kImage, -1, 3)},
     BatchNormalized(1e-9, 0, {}, 3),
     TEST,
     1},
    {"BNOfSegNetInference",
     "type: 'BN' bn_param { bn_mode: INFERENCE }",
     {Reals(kImage)},
     AtEach([](const Tensors& in, const Tensors& params, const Index& at) {
       return in[0].at(at) * params[0].values[at[1]] + params[1].values[at[1]];
     })},
    {"ScaleBiasTraining",
     "type: 'BatchNorm' batch_norm_param { scale_bias: true }",
     {Reals(kImage)},
     BatchNormalized(1e-5, 3)},
    {"ScaleBiasTesting",
     "type: 'BatchNorm' batch_norm_param { bias_filler { value: 1 } }",
     {Reals(kImage)},
     BatchNormalized(1e-5, 3, 0),
     TEST},
    {"Axpy",
     "type: 'Axpy'",
     {Reals({2, 8, 1, 1}), Reals(kImage), Reals(kImage)},
     AtEach([](const Tensors& in, const Tensors&, const Index& at) {
       return in[0].at({at[0], at[1]}) * in[1].at(at) + in[2].at(at);
     })},
    {"ReLU6", "type: 'ReLU6'", {Reals(kImage, -8, 8)}, Each([](double x) {
       return std::clamp(x, 0.0, 6.0);
     })},
    {"LeakyReLU6",
     "type: 'ReLU6' relu6_param { negative_slope: 0.25 }",
     {Reals(kImage, -8, 8)},
     Each([](double x) { return x < 0 ? x / 4 : std::min(x, 6.0); })},
    {"PReLUOfAVolume",
     "type: 'PReLU'",
     {Reals(kVolume)},
     AtEach([](const Tensors& in, const Tensors& params, const Index& at) {
       return in[0].at(at) * (in[0].at(at) > 0 ? 1 : params[0].values[at[1]]);
     })},
    {"UnscaledDropout",
     "type: 'Dropout' dropout_param { dropout_ratio: 0.25 scale_train: false }",
     {Reals(kImage)},
     Each([](double x) { return 0.75 * x; }),
     TEST},
};

const vector<LayerCase> kWindowCases = {
    {"DepthwiseConvolution",
     "type: 'DepthwiseConvolution' convolution_param { num_output: 8 kernel_size: 3 pad: 1 stride: "
     "2 }",
     {Reals(kImage)},
     Convolved({{3, 3}, {2, 2}, {1, 1}})},
    {"ConvolutionDepthwise",
     "type: 'ConvolutionDepthwise' convolution_param { num_output: 1 kernel_size: 3 }",
     {Reals(kImage)},
     Convolved({{3, 3}, {1, 1}, {0, 0}})},
    {"Hole",
     "type: 'Convolution' convolution_param { num_output: 3 kernel_size: 3 pad: 2 hole: 2 }",
     {Reals(kImage)},
     Convolved({{3, 3}, {1, 1}, {2, 2}, 2})},
    {"NdConvolution",
     "type: 'NdConvolution' convolution_param { num_output: 4 " + kShapes3d + " }",
     {Reals(kVolume)},
     Convolved(kWindow3d)},
    {"NdMax",
     "type: 'NdPooling' pooling_param { " + kShapes3d + " }",
     {DistinctInChannel(kVolume)},
     Pooled(kWindow3d, false)},
    {"NdMean",
     "type: 'NdPooling' pooling_param { pool: AVE " + kShapes3d + " }",
     {Reals(kVolume)},
     Pooled(kWindow3d, true)},
    {"NdGlobalLine",
     "type: 'NdPooling' pooling_param { global_pooling: true }",
     {DistinctInChannel({2, 3, 7})},
     Pooled({{7}, {1}, {0}}, false)},
    {"CeilMode",
     "type: 'Pooling' pooling_param { kernel_size: 3 stride: 2 ceil_mode: false }",
     {DistinctInChannel(kImage)},
     Pooled({{3, 3}, {2, 2}, {0, 0}}, false)},
    {"ROIPooling",
     "type: 'ROIPooling' roi_pooling_param { pooled_h: 2 pooled_w: 4 spatial_scale: 0.25 }",
     {DistinctInChannel(kImage), kRegions},
     RegionsPooled({6, 8, 2, 4}, false)},
    {"PSROIPooling",
     "type: 'PSROIPooling' psroi_pooling_param { output_dim: 2 group_size: 2 spatial_scale: 0.25 }",
     {Reals(kImage), kRegions},
     RegionsPooled({6, 2, 2, 2}, true)},
};

const vector<LayerCase> kLossRows = {
    {"BoxAnnotatorOHEM",
     "type: 'BoxAnnotatorOHEM' box_annotator_ohem_param { roi_per_img: 2 } top: ['y', 'weights']",
     {kRegions, Given({6}, {3, 1, 1, 5, 2, 4}), Given({6}, {0, 1, 2, 3, 4, 5}), Labels({6, 4}, 9)},
     [](const Tensors& in, const Tensors&) {
       const Tensor labels{{6}, {-1, 1, -1, 3, 4, 5}};
       return Tensors{labels, Tabulate({6, 4}, [&](const Index& at) {
                        return labels.values[at[0]] < 0 ? 0 : in[3].at(at);
                      })};
     },
     TRAIN,
     0},
    {"SmoothL1",
     "type: 'SmoothL1Loss'",
     {Reals(kImage), Reals(kImage)},
     SummedLoss([](const Values& x) { return Huber(x[0] - x[1]) / 2; })},
    {"WeightedSmoothL1",
     "type: 'SmoothL1Loss' smooth_l1_loss_param { sigma: 0.5 }",
     {Reals(kImage), Reals(kImage), Labels(kImage, 4), Labels(kImage, 3)},
     SummedLoss([](const Values& x) { return x[3] * Huber(x[2] * (x[0] - x[1]), 0.5) / 2; })},
    {"SmoothL1OHEM",
     "type: 'SmoothL1LossOHEM' top: ['y', 'each']",
     {Reals(kImage), Reals(kImage), Labels(kImage, 3)},
     [](const Tensors& in, const Tensors&) {
       const Tensor each = Tabulate({2, 1, 5, 6}, [&](Index at) {
         return SumOver(8, [&](int channel) {
           at[1] = channel;
           return Huber(in[2].at(at) * (in[0].at(at) - in[1].at(at)));
         });
       });
       return Tensors{{{}, {MeanOf(each.values)}}, each};
     },
     TRAIN,
     1},
    {"L1", "type: 'L1Loss'", {Reals(kImage), Reals(kImage)}, SummedLoss([](const Values& x) {
       return std::abs(x[0] - x[1]) / 2;
     })},
    {"SoftmaxOHEM",
     "type: 'SoftmaxWithLossOHEM' loss_param { ignore_label: 3 normalization: PRE_FIXED "
     "pre_fixed_normalizer: 12 }" +
         kThreeTops,
     {Reals(kImage), Labels({2, 5, 6}, 8)},
     [](const Tensors& in, const Tensors&) {
       const auto [p, losses] = SoftmaxAndLosses(in[0], in[1]);
       return Tensors{{{}, {MeanOf(losses.values) * 60 / 12}}, p, losses};
     },
     TRAIN,
     1},
    {"ClassWeights",
     "type: 'SoftmaxWithLoss' loss_param { ignore_label: 3 weight_by_label_freqs: true "
     "class_weighting: [0.5, 2, 0, 1, 3, 1.5, 0.25, 1] }",
     {Reals(kImage), Labels({2, 5, 6}, 8)},
     [](const Tensors& in, const Tensors&) {
       const Values weights = {0.5, 2, 0, 1, 3, 1.5, 0.25, 1}, &labels = in[1].values;
       const Values losses = SoftmaxAndLosses(in[0], in[1]).second.values;
       const double sum =
           SumOver(60, [&](int i) { return losses[i] * weights[static_cast<size_t>(labels[i])]; });
       return Tensors{{{}, {sum / static_cast<double>(60 - std::ranges::count(labels, 3))}}};
     }},
    {"CenterLoss",
     "type: 'CenterLoss' center_loss_param { num_output: 4 }",
     {Reals({5, 8, 1, 2}), Given({5}, {2, 0, 2, 3, 2})},
     [](const Tensors& in, const Tensors& params) {
       return Tensors{
           {{}, {SumOver(80, [&](int i) {
              const auto centre = static_cast<int>(in[1].values[i / 16]);
              return std::pow(in[0].values[i] - params[0].values[centre * 16 + i % 16], 2) / 10;
            })}}};
     }},
};

}  // namespace
}  // namespace fork_rows

INSTANTIATE_LAYER_TESTS(ForkMoving, fork_rows::kMovingCases);
INSTANTIATE_LAYER_TESTS(ForkScaling, fork_rows::kScalingCases);
INSTANTIATE_LAYER_TESTS(ForkWindow, fork_rows::kWindowCases);
INSTANTIATE_LAYER_TESTS(ForkLoss, fork_rows::kLossRows);

}  // namespace caffe
