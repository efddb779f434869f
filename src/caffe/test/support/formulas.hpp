// Small pieces from which the formulas of layer tests are built.
#pragma once

#include "caffe/test/support/layer_test.hpp"

namespace caffe {

/// The tensor whose element at each index is `element(index)`.
inline Tensor Tabulate(const vector<int>& shape,
                       const std::function<double(const vector<int>&)>& element) {
  Tensor result = Tensor::OfShape(shape);
  for (size_t i = 0; i < result.values.size(); ++i) result.values[i] = element(result.Index(i));
  return result;
}

/// The sum of `term(i)` over i in [0, count).
inline double SumOver(size_t count, const std::function<double(int)>& term) {
  double sum = 0;
  for (size_t i = 0; i < count; ++i) sum += term(static_cast<int>(i));
  return sum;
}

inline double SigmoidOf(double x) { return 0.5 + std::tanh(x / 2) / 2; }

/// A layer that must be refused at set-up, with an error that contains `message`.
struct BadLayer {
  string layer;
  vector<vector<int>> input_shapes;
  string message;
};

inline void ExpectRefused(const vector<BadLayer>& rows) {
  for (const BadLayer& row : rows) {
    EXPECT_PRED_FORMAT2(testing::IsSubstring, row.message, SetUpError(row.layer, row.input_shapes));
  }
}

}  // namespace caffe
