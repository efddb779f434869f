// The transforms of Winograd's F(4x4, 3x3) and F(2x2, 5x5) (Lavin and Gray, 2016), on vectors.
//
// Both evaluate polynomials at six points: 0, two pairs of opposite ones, and infinity. With the
// 6-row matrices X, W and Y, a tile of a convolution is
//
//   y = Y' [(W w W') * (X x X')] Y
//
// where * multiplies element by element. Expand applies a matrix on both sides, and Contract its
// transpose. Each gradient expands the two operands that it is given, and contracts to the third.
#pragma once

#include "caffe/backend/cpu/loops/vectors.hpp"

namespace caffe::core::cpu {

inline constexpr int kPoints = 6;
inline constexpr int kSpectrum = kPoints * kPoints;

/// The rows for the points 0, p, q and infinity. Those for -p and -q negate the odd columns.
template <int kColumnCount>
struct PointMatrix {
  static constexpr int kColumns = kColumnCount;
  float zero[kColumns], pairs[2][kColumns], infinity[kColumns];
};

/// The interpolation points p and q. With the usual 1 and 2, errors would be 2.5 times as large.
inline constexpr double kPairs[2] = {0.75, 1.5};

/// X: each row has the coefficients of the product of (t - point) over the other finite points.
constexpr PointMatrix<kPoints> ImageMatrix() {
  constexpr auto kP = static_cast<float>(kPairs[0]);
  constexpr auto kQ = static_cast<float>(kPairs[1]);
  constexpr float kProduct = kP * kP * kQ * kQ;
  constexpr float kSum = kP * kP + kQ * kQ;
  return {{kProduct, 0, -kSum, 0, 1, 0},
          {{0, -kP * kQ * kQ, -kQ * kQ, kP, 1, 0}, {0, -kQ * kP * kP, -kP * kP, kQ, 1, 0}},
          {0, kProduct, 0, -kSum, 0, 1}};
}

/// Y: each row has the powers of its point. W: the same, divided by X's polynomial at that point.
template <int kColumns>
constexpr PointMatrix<kColumns> PowerMatrix(bool divided) {
  const double squares[2] = {kPairs[0] * kPairs[0], kPairs[1] * kPairs[1]};
  PointMatrix<kColumns> matrix = {};
  matrix.zero[0] = static_cast<float>(divided ? 1 / (squares[0] * squares[1]) : 1);
  matrix.infinity[kColumns - 1] = 1;
  for (int pair = 0; pair < 2; ++pair) {
    double entry = divided ? 1 / (2 * squares[pair] * (squares[pair] - squares[1 - pair])) : 1;
    for (int column = 0; column < kColumns; ++column, entry *= kPairs[pair]) {
      matrix.pairs[pair][column] = static_cast<float>(entry);
    }
  }
  return matrix;
}

struct ImageSide {
  static constexpr PointMatrix kMatrix = ImageMatrix();
};
template <int kKernel>
struct WeightSide {
  static constexpr PointMatrix kMatrix = PowerMatrix<kKernel>(true);
};
template <int kKernel>
struct ResultSide {
  static constexpr PointMatrix kMatrix = PowerMatrix<kPoints + 1 - kKernel>(false);
};

/// A sum of terms whose factors are known when it is compiled, so that zeros cost nothing.
template <typename Vector>
struct Combination {
  Vector sum = {};
  bool started = false;

  void Add(float factor, const Vector& term) {
    if (factor == 0) return;
    sum = started ? sum + term * factor : term * factor;
    started = true;
  }
};

/// Calls `out(point, value)` with the matrix times the vector `in`.
template <typename Side, typename Vector, int kColumns, typename Out>
void ExpandLine(const Vector (&in)[kColumns], const Out& out) {
  Combination<Vector> first;
  Combination<Vector> last;
  Combination<Vector> even_odd[2][2];  // For each pair, the even columns and the odd ones.
  Unroll<kColumns>([&](auto reversed) {
    constexpr int kColumn = kColumns - 1 - reversed;
    first.Add(Side::kMatrix.zero[kColumn], in[kColumn]);
    last.Add(Side::kMatrix.infinity[kColumn], in[kColumn]);
    even_odd[0][kColumn % 2].Add(Side::kMatrix.pairs[0][kColumn], in[kColumn]);
    even_odd[1][kColumn % 2].Add(Side::kMatrix.pairs[1][kColumn], in[kColumn]);
  });
  out(0, first.sum);
  Unroll<2>([&](auto pair) {
    out(1 + 2 * pair, even_odd[pair][0].sum + even_odd[pair][1].sum);
    out(2 + 2 * pair, even_odd[pair][0].sum - even_odd[pair][1].sum);
  });
  out(kPoints - 1, last.sum);
}

/// Calls `out(column, value)` with the transposed matrix times the vector `in`.
template <typename Side, typename Vector, typename Out>
void ContractLine(const Vector (&in)[kPoints], const Out& out) {
  const Vector even_odd[2][2] = {{in[1] + in[2], in[1] - in[2]}, {in[3] + in[4], in[3] - in[4]}};
  Unroll<Side::kMatrix.kColumns>([&](auto column) {
    Combination<Vector> total;
    total.Add(Side::kMatrix.infinity[column], in[kPoints - 1]);
    total.Add(Side::kMatrix.zero[column], in[0]);
    total.Add(Side::kMatrix.pairs[0][column], even_odd[0][column % 2]);
    total.Add(Side::kMatrix.pairs[1][column], even_odd[1][column % 2]);
    out(column, total.sum);
  });
}

/// Transforms the square that `load(value, row, column)` reads into 36 vectors, `stride` apart.
template <typename Side, int kLanes, typename Load>
void Expand(const Load& load, float* spectrum, int64_t stride) {
  constexpr int kColumns = Side::kMatrix.kColumns;
  using Vector = Floats<kLanes>;
  Vector between[kPoints][kColumns];
  Unroll<kColumns>([&](auto row) {
    Vector line[kColumns];
    Unroll<kColumns>([&](auto column) { load(line[column], row, column); });
    ExpandLine<Side>(line, [&](int point, const Vector& value) { between[point][row] = value; });
  });
  for (const auto& line : between) {
    ExpandLine<Side>(line, [&](int, const Vector& value) {
      StoreLanes(value, spectrum);
      spectrum += stride;
    });
  }
}

/// Transforms 36 such vectors back, and calls `store(value, row, column)` for the square.
template <typename Side, int kLanes, typename Store>
void Contract(const float* spectrum, int64_t stride, const Store& store) {
  constexpr int kColumns = Side::kMatrix.kColumns;
  using Vector = Floats<kLanes>;
  Vector between[kColumns][kPoints];
  for (int point = 0; point < kPoints; ++point) {
    Vector line[kPoints];
    Unroll<kPoints>([&](auto i) {
      LoadLanes(line[i], spectrum);
      spectrum += stride;
    });
    ContractLine<Side>(line, [&](int row, const Vector& value) { between[row][point] = value; });
  }
  Unroll<kColumns>([&](auto row) {
    ContractLine<Side>(between[row],
                       [&](int column, const Vector& value) { store(value, row, column); });
  });
}

}  // namespace caffe::core::cpu
