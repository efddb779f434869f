#include <gmock/gmock.h>

#include "caffe/test/support/layer_test.hpp"

namespace caffe {
namespace {

using testing::AllOf;
using testing::HasSubstr;

/// A convolution's settings. A list has one entry for all spatial axes, or one for each.
struct FilterSettings {
  int outputs;
  vector<int> kernel, stride = {1}, pad = {0}, dilation = {1};
  int groups = 1;
  bool bias = true;

  string Prototxt(const string& type) const {
    string text = Text("type: '", type, "' convolution_param { num_output: ", outputs,
                       " group: ", groups, " bias_term: ", bias);
    for (const auto& [name, values] : map<string, vector<int>>{
             {"kernel_size", kernel}, {"stride", stride}, {"pad", pad}, {"dilation", dilation}}) {
      for (const int value : values) text += Text(" ", name, ": ", value);
    }
    return text + " }";
  }
};

int OnAxis(const vector<int>& list, size_t axis) { return list[list.size() == 1 ? 0 : axis]; }

/// A tap of the kernel joins a pixel of a convolution's input to one of its output.
struct TapLink {
  size_t tap, input, output;
};

vector<TapLink> TapLinks(const FilterSettings& f, const Tensor& in, const Tensor& out,
                         const Tensor& kernel) {
  vector<TapLink> links;
  for (size_t output = 0; output < out.values.size(); ++output) {
    for (size_t tap = 0; tap < kernel.values.size(); ++tap) {
      vector<int> at = out.Index(output);
      const vector<int> offset = kernel.Index(tap);
      bool inside = true;
      for (size_t a = 0; a < at.size(); ++a) {
        at[a] = at[a] * OnAxis(f.stride, a) - OnAxis(f.pad, a) + offset[a] * OnAxis(f.dilation, a);
        inside = inside && at[a] >= 0 && at[a] < in.shape[a];
      }
      if (inside) links.push_back({tap, in.Offset(at), output});
    }
  }
  return links;
}

Tensor PlaneOf(const Tensor& tensor) {
  return Tensor::OfShape({tensor.shape.begin() + 2, tensor.shape.end()});
}

Tensor FilterFormula(const FilterSettings& f, bool transposed, const Tensor& x,
                     const Tensors& params) {
  vector<int> shape = {x.shape[0], f.outputs};
  for (size_t a = 0; a + 2 < x.shape.size(); ++a) {
    const int overhang =
        OnAxis(f.dilation, a) * (OnAxis(f.kernel, a) - 1) + 1 - 2 * OnAxis(f.pad, a);
    shape.push_back(transposed ? (x.shape[a + 2] - 1) * OnAxis(f.stride, a) + overhang
                               : (x.shape[a + 2] - overhang) / OnAxis(f.stride, a) + 1);
  }
  Tensor y = Tensor::OfShape(shape);
  const Tensor& weights = params[0];
  const auto links = transposed ? TapLinks(f, PlaneOf(y), PlaneOf(x), PlaneOf(weights))
                                : TapLinks(f, PlaneOf(x), PlaneOf(y), PlaneOf(weights));
  const int group_inputs = x.shape[1] / f.groups;
  const int group_outputs = f.outputs / f.groups;
  for (int n = 0; n < x.shape[0]; ++n) {
    for (int o = 0; o < f.outputs; ++o) {
      double* to = &y.at({n, o});
      std::fill_n(to, y.Offset({0, 1}), f.bias ? params[1].values[o] : 0);
      for (int i = 0; i < group_inputs; ++i) {
        const int c = o / group_outputs * group_inputs + i;
        const double* from = &x.values[x.Offset({n, c})];
        const double* w = &weights.values[transposed ? weights.Offset({c, o % group_outputs})
                                                     : weights.Offset({o, i})];
        for (const TapLink& link : links) {
          to[transposed ? link.input : link.output] +=
              w[link.tap] * from[transposed ? link.output : link.input];
        }
      }
    }
  }
  return y;
}

Formula FilterEachBottom(const FilterSettings& f, bool transposed = false) {
  return [=](const Tensors& inputs, const Tensors& params) {
    Tensors outputs;
    for (const Tensor& x : inputs) outputs.push_back(FilterFormula(f, transposed, x, params));
    return outputs;
  };
}

LayerCase ConvRow(const string& name, const vector<int>& input, const FilterSettings& f) {
  return {name, f.Prototxt("Convolution"), {Reals(input)}, FilterEachBottom(f)};
}

LayerCase DeconvRow(const string& name, const vector<int>& input, const FilterSettings& f) {
  return {name, f.Prototxt("Deconvolution"), {Reals(input)}, FilterEachBottom(f, true)};
}

Tensors ConvolveFromAxis2(const Tensors& inputs, const Tensors& params) {
  const Tensor y = FilterFormula({5, {2}}, false, {{6, 4, 5, 3}, inputs[0].values}, params);
  return {{{2, 3, 5, 4, 2}, y.values}};
}

const vector<LayerCase> kConvolutionCases = {
    ConvRow("OddSizes", {2, 3, 7, 6}, {5, {3}}),
    ConvRow("Padded3x3", {2, 16, 9, 7}, {24, {3}, {1}, {1}}),
    ConvRow("Strided3x3", {3, 8, 10, 9}, {16, {3}, {2}, {1}}),
    ConvRow("Pointwise", {2, 64, 5, 7}, {.outputs = 264, .kernel = {1}, .bias = false}),
    ConvRow("StridedPointwise", {2, 24, 8, 7}, {64, {1}, {2}}),
    ConvRow("ManyPixels", {4, 8, 47, 45}, {8, {3}, {1}, {1}}),
    ConvRow("OneChannel5x5", {3, 1, 12, 12}, {20, {5}}),
    ConvRow("WholeImage", {3, 16, 4, 3}, {10, {4, 3}}),
    ConvRow("Stem7x7", {2, 3, 32, 30}, {64, {7}, {2}, {3}}),
    ConvRow("Stem11x11", {2, 3, 35, 41}, {24, {11}, {4}}),
    ConvRow("Stem3x3", {2, 3, 17, 20},
            {.outputs = 16, .kernel = {3}, .stride = {2}, .bias = false}),
    ConvRow("Depthwise", {2, 24, 15, 13}, {24, {3}, {1}, {1}, {1}, 24, false}),
    ConvRow("StridedDepthwise", {3, 64, 14, 15}, {64, {3}, {2}, {1}, {1}, 64}),
    ConvRow("OddDepthwiseDoubled", {2, 5, 6, 7}, {10, {3}, {1}, {1}, {1}, 5}),
    ConvRow("Grouped", {2, 16, 7, 7}, {32, {5}, {1}, {2}, {1}, 2}),
    ConvRow("OddGroups", {2, 9, 5, 6}, {6, {3}, {1}, {0}, {1}, 3}),
    ConvRow("Dilated", {2, 8, 11, 12}, {8, {3}, {1, 2}, {2, 1}, {2, 3}}),
    ConvRow("PadBeyondKernel", {1, 8, 3, 4}, {3, {2}, {3}, {3}}),
    ConvRow("OneAxis", {2, 3, 11}, {4, {3}, {2}, {1}}),
    ConvRow("ThreeAxes", {2, 4, 4, 5, 6}, {6, {2, 3, 2}, {1, 2, 1}, {1, 0, 1}, {1, 1, 2}, 2}),
    {"HeightAndWidth",
     "type: 'Convolution' convolution_param { num_output: 8 kernel_h: 1 kernel_w: 7 pad_w: 3 "
     "stride_h: 2 stride_w: 1 }",
     {Reals({2, 8, 5, 9})},
     FilterEachBottom({8, {1, 7}, {2, 1}, {0, 3}})},
    {"TwoBottoms",
     FilterSettings{4, {3}}.Prototxt("Convolution") + " top: 'y0' top: 'y1'",
     {Reals({2, 3, 5, 5}), Reals({2, 3, 5, 5})},
     FilterEachBottom({4, {3}})},
    {"LaterAxis",
     "type: 'Convolution' convolution_param { num_output: 5 kernel_size: 2 axis: 2 }",
     {Reals({2, 3, 4, 5, 3})},
     ConvolveFromAxis2},
};

const vector<LayerCase> kDeconvolutionCases = {
    DeconvRow("Upsampling", {2, 16, 5, 6}, {8, {4}, {2}, {1}}),
    DeconvRow("OddGroups", {2, 6, 4, 3}, {9, {3, 2}, {3, 1}, {1, 0}, {1, 2}, 3}),
    DeconvRow("Depthwise", {1, 8, 4, 5}, {8, {4}, {2}, {1}, {1}, 8, false}),
    DeconvRow("ThreeAxes", {2, 2, 3, 2, 4}, {3, {2}, {2}}),
};

LayerCase InnerProductRow(const string& name, const vector<int>& input, int outputs, int axis = 1,
                          bool transpose = false, bool bias = true) {
  const auto formula = [=](const Tensors& inputs, const Tensors& params) {
    vector<int> shape(input.begin(), input.begin() + axis);
    shape.push_back(outputs);
    Tensor y = Tensor::OfShape(shape);
    const size_t length = params[0].values.size() / outputs;
    for (size_t i = 0; i < y.values.size(); ++i) {
      const size_t o = i % outputs;
      y.values[i] = bias ? params[1].values[o] : 0;
      for (size_t k = 0; k < length; ++k) {
        y.values[i] += inputs[0].values[i / outputs * length + k] *
                       params[0].values[transpose ? k * outputs + o : o * length + k];
      }
    }
    return Tensors{y};
  };
  return {name,
          Text("type: 'InnerProduct' inner_product_param { num_output: ", outputs, " axis: ", axis,
               " transpose: ", transpose, " bias_term: ", bias, " }"),
          {Reals(input)},
          formula};
}

const vector<LayerCase> kInnerProductCases = {
    InnerProductRow("OddSizes", {3, 7}, 5),
    InnerProductRow("Aligned", {16, 264}, 64),
    InnerProductRow("ManyRows", {1100, 16}, 10),
    InnerProductRow("FromImage", {4, 8, 3, 5}, 24),
    InnerProductRow("OneRow", {1, 24, 1, 1}, 11, 1, false, false),
    InnerProductRow("Transposed", {5, 16}, 24, 1, true),
    InnerProductRow("LaterAxis", {2, 3, 4, 5}, 7, 2, true, false),
};

string ConvError(const string& settings, const vector<int>& input = {2, 4, 8, 8}) {
  return SetUpError("name: 'c' type: 'Convolution' convolution_param { " + settings + " }",
                    {input});
}

}  // namespace

INSTANTIATE_LAYER_TESTS(Convolution, kConvolutionCases);
INSTANTIATE_LAYER_TESTS(Deconvolution, kDeconvolutionCases);
INSTANTIATE_LAYER_TESTS(InnerProduct, kInnerProductCases);

TEST(ConvolutionLayer, NamesTheSettingThatIsWrong) {
  EXPECT_THAT(ConvError("kernel_size: 3"), AllOf(HasSubstr("\"c\""), HasSubstr("num_output is 0")));
  EXPECT_THAT(ConvError("num_output: 2"), HasSubstr("kernel_size must be given"));
  EXPECT_THAT(ConvError("num_output: 2 kernel_size: 3 stride: 0"), HasSubstr("stride is 0"));
  EXPECT_THAT(ConvError("num_output: 2 kernel_size: 3 dilation: 0"), HasSubstr("dilation is 0"));
  EXPECT_THAT(ConvError("num_output: 2 kernel_size: [1, 2, 3]"),
              HasSubstr("3 values of kernel_size"));
  EXPECT_THAT(ConvError("num_output: 2 kernel_size: 3 kernel_h: 3"), HasSubstr("not both"));
  EXPECT_THAT(ConvError("num_output: 2 kernel_h: 3"), HasSubstr("kernel_w 0"));
  EXPECT_THAT(ConvError("num_output: 2 kernel_h: 1 kernel_w: 1", {2, 4, 8}),
              HasSubstr("1 spatial axes"));
  EXPECT_THAT(ConvError("num_output: 6 kernel_size: 3 group: 3"), HasSubstr("group is 3"));
  EXPECT_THAT(ConvError("num_output: 6 kernel_size: 3 group: 0"), HasSubstr("group is 0"));
  EXPECT_THAT(ConvError("num_output: 2 kernel_size: 11"), HasSubstr("kernel spans 11"));
  EXPECT_THAT(ConvError("num_output: 2 kernel_size: 1 axis: 4"), HasSubstr("axis 4"));
}

TEST(DeconvolutionLayer, RefusesAPadThatLeavesNothing) {
  EXPECT_THAT(
      SetUpError("type: 'Deconvolution' convolution_param { num_output: 1 kernel_size: 2 pad: 2 }",
                 {{1, 1, 2, 2}}),
      HasSubstr("pad of 2"));
}

TEST(InnerProductLayer, RefusesAnInputOfAnotherLength) {
  Net<float> net(ParseNet(R"(
      layer { name: 'in' type: 'Input' top: 'x' input_param { shape { dim: [2, 6] } } }
      layer { name: 'fc' type: 'InnerProduct' bottom: 'x' top: 'y' inner_product_param { num_output: 3 } })"));
  net.input_blobs()[0]->Reshape({5, 6});
  EXPECT_EQ(net.Forward()[0]->shape(), vector<int>({5, 3}));
  net.input_blobs()[0]->Reshape({5, 7});
  EXPECT_THAT(ErrorOf([&] { net.Forward(); }),
              AllOf(HasSubstr("\"fc\""), HasSubstr("3x7"), HasSubstr("3x6")));
}

}  // namespace caffe
