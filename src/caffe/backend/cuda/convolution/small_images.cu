// A block takes one image and 16 channels of the result (for the weight gradient, of dy). In shared
// memory everything is cut into cells of eight channels, padded with zeros. The tensor cores' loads
// take an address for each cell, so a window needs no copy.
#include "caffe/backend/cuda/convolution/epilogue.cuh"
#include "caffe/backend/cuda/convolution/small_images.hpp"
#include "caffe/backend/cuda/mma.cuh"
#include "caffe/backend/cuda/tuning/engines.hpp"

namespace caffe::core::cuda {
namespace {

constexpr int kSmallThreads = 512;
constexpr int kSmallWarps = kSmallThreads / 32;
constexpr int kMostSharedBytes = 96 << 10;

using Cell = uint4;

/// The image that the window slides over: dy for the data gradient, else x. It is staged as planes
/// of cells, with its border of zeros. A unit is one tap of one plane.
struct SmallShape {
  int height, width, channels, top, left;
  Divisor planes, padded_width;
  int plane_cells;
  Divisor taps_across, places_across;
  int taps, units, places;
  int tap_row_step, tap_column_step, row_step, column_step;  // In cells.
  int results;                                               // The other tensor's channels.

  __host__ __device__ int image_cells() const { return planes.value() * plane_cells; }
  __host__ __device__ int unit_pairs() const { return (units + 1) / 2; }
  __host__ __device__ int place_tiles() const { return (places + 15) / 16; }

  /// The first cell of a place's window, and how far from there a unit's is. Those that only fill
  /// up a tile read some cell of the image, and meet zeros or are not stored.
  __device__ int PlaceCell(int place) const {
    place = min(place, places - 1);
    const int column = places_across.DivMod(place);
    return place * row_step + column * column_step;
  }
  __device__ int UnitCell(int unit) const {
    unit = min(unit, units - 1);
    const int plane = planes.DivMod(unit);
    const int column = taps_across.DivMod(unit);
    return plane * plane_cells + unit * tap_row_step + column * tap_column_step;
  }
};

/// Channels [first, first + 8) of a row of `count`, or zeros unless `wanted`.
__device__ Cell LoadCell(bool wanted, const void* tensor, int row, int count, int first) {
  const auto* from = static_cast<const uint16_t*>(tensor) + row * count + first;
  const int have = wanted ? count - first : 0;
  uint32_t words[4];
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    if (count % 2 == 0) {
      words[i] = 2 * i < have ? reinterpret_cast<const uint32_t*>(from)[i] : 0;
    } else {
      words[i] = (2 * i < have ? from[2 * i] : 0) | (2 * i + 1 < have ? from[2 * i + 1] : 0) << 16;
    }
  }
  return {words[0], words[1], words[2], words[3]};
}

/// Sets `cells[i] = load(i)`, with several loads in flight.
template <typename LoadOne>
__device__ void Stage(Cell* cells, int count, LoadOne load) {
  constexpr int kInFlight = 4;
  for (int first = threadIdx.x; first < count; first += kInFlight * kSmallThreads) {
    Cell loaded[kInFlight];
#pragma unroll
    for (int k = 0; k < kInFlight; ++k) {
      if (first + k * kSmallThreads < count) loaded[k] = load(first + k * kSmallThreads);
    }
#pragma unroll
    for (int k = 0; k < kInFlight; ++k) {
      if (first + k * kSmallThreads < count) cells[first + k * kSmallThreads] = loaded[k];
    }
  }
}

__device__ Cell ImageCell(const SmallShape& s, const Divisor& plane_cells, const void* image,
                          int cell) {
  int row = plane_cells.DivMod(cell);
  const unsigned column = s.padded_width.DivMod(row) - s.left;
  row -= s.top;
  return LoadCell(static_cast<unsigned>(row) < s.height && column < s.width, image,
                  (blockIdx.x * s.height + row) * s.width + column, s.channels, cell * 8);
}

/// Takes a thread's sums, the first of which is at `place`, through the epilogue, V at a time.
template <int V, typename T, bool kForward>
__device__ void FinishTile(const SmallShape& s, const Finisher<T, kForward>& finisher, int place,
                           const float (&sums)[2][4]) {
  const auto result = [&](int k) {
    return static_cast<int>(blockIdx.y * 16 + k / 4 * 8 + threadIdx.x % 4 * 2 + k % 2);
  };
  const auto offset = [&](int k) {  // Negative where there is no result.
    const int row = place + k / 2 % 2 * 8;
    return row < s.places && result(k) < s.results
               ? (static_cast<int>(blockIdx.x) * s.places + row) * s.results + result(k)
               : -1;
  };
  Pack<T, V> biases[8];
  FinisherRow<T, V> operands[8];
#pragma unroll
  for (int k = 0; k < 8; k += V) {
    biases[k] = finisher.template Bias<V>(min(result(k), s.results - V));
    operands[k] = finisher.template Read<V>(max(offset(k), 0));
  }
  Sums<2, V> unused{};
#pragma unroll
  for (int k = 0; k < 8; k += V) {
    float values[V];
#pragma unroll
    for (int i = 0; i < V; ++i) values[i] = sums[k / 4][k % 4 + i];
    if (offset(k) >= 0) finisher.Finish(values, biases[k], operands[k], offset(k), unused);
  }
}

/// In shared memory the weights follow the image, as [unit][2 groups of 8 results][8 cells]. A cell
/// holds eight terms of the sum in the forward direction, and eight results in the data gradient.
template <typename T, bool kForward>
__global__ void __launch_bounds__(kSmallThreads)
    SmallCorrelateKernel(DependentLaunch dependency, SmallShape s, Divisor plane_cells,
                         const T* image, const T* weights, Finisher<T, kForward> finisher) {
  extern __shared__ Cell cells[];
  const Cell* filters = cells + s.image_cells();
  auto* unit_cells = reinterpret_cast<int*>(cells + s.image_cells() + s.unit_pairs() * 32);
  for (int unit = threadIdx.x; unit < 2 * s.unit_pairs(); unit += kSmallThreads)
    unit_cells[unit] = s.UnitCell(unit);
  dependency.Wait();
  Stage(cells, s.image_cells() + s.unit_pairs() * 32, [&](int cell) {
    if (cell < s.image_cells()) return ImageCell(s, plane_cells, image, cell);
    cell -= s.image_cells();
    int tap = cell / 16;
    const int term = s.planes.DivMod(tap) * 8;
    const int result = blockIdx.y * 16 + (cell & 8);
    const int output = (kForward ? result : term) + cell % 8;
    const bool wanted = tap < s.taps && output < (kForward ? s.results : s.channels);
    return kForward ? LoadCell(wanted, weights, output * s.taps + tap, s.channels, term)
                    : LoadCell(wanted, weights, (output + 1) * s.taps - 1 - tap, s.results, result);
  });
  __syncthreads();

  const int lane = threadIdx.x % 32;
  for (int tile = threadIdx.x / 32; tile < s.place_tiles(); tile += kSmallWarps) {
    const Cell* window = cells + s.PlaceCell(tile * 16 + lane % 16);
    const Cell* filter = filters + (lane / 8 % 2 * 2 + lane / 16) * 8 + lane % 8;
    float sums[2][4] = {};
#pragma unroll 4
    for (int pair = 0; pair < s.unit_pairs(); ++pair) {
      uint32_t left[4], right[4];
      LoadMatrices<false>(left, window + unit_cells[2 * pair + lane / 16]);
      LoadMatrices<!kForward>(right, filter + pair * 32);
      AddProduct<T>(sums, left, right);
    }
    const int place = tile * 16 + lane / 4;
    if (s.results % 2 == 0) {
      FinishTile<2>(s, finisher, place, sums);
    } else {
      FinishTile<1>(s, finisher, place, sums);
    }
  }
}

/// dy follows the image, as two planes. Each image's gradient is a partial result.
template <typename T>
__global__ void __launch_bounds__(kSmallThreads)
    SmallWeightGradKernel(DependentLaunch dependency, SmallShape s, Divisor plane_cells,
                          const T* image, const T* dy, float* partials) {
  extern __shared__ Cell cells[];
  const int places = s.place_tiles() * 16;
  const Cell* gradients = cells + s.image_cells();
  auto* place_cells = reinterpret_cast<int*>(cells + s.image_cells() + 2 * places);
  for (int place = threadIdx.x; place < places; place += kSmallThreads)
    place_cells[place] = s.PlaceCell(place);
  dependency.Wait();
  Stage(cells, s.image_cells() + 2 * places, [&](int cell) {
    if (cell < s.image_cells()) return ImageCell(s, plane_cells, image, cell);
    cell -= s.image_cells();
    const int plane = cell >= places ? 1 : 0;
    const int place = cell - plane * places;
    return LoadCell(place < s.places, dy, blockIdx.x * s.places + place, s.results,
                    blockIdx.y * 16 + plane * 8);
  });
  __syncthreads();

  const int lane = threadIdx.x % 32;
  float* partial = partials + int64_t{blockIdx.x} * s.results * s.taps * s.channels;
  for (int pair = threadIdx.x / 32; pair < s.unit_pairs(); pair += kSmallWarps) {
    const Cell* gradient = gradients + lane / 8 % 2 * places + lane / 16 * 8 + lane % 8;
    const Cell* unit = cells + s.UnitCell(2 * pair + lane / 16);
    float sums[2][4] = {};
#pragma unroll 4
    for (int first = 0; first < places; first += 16) {
      uint32_t left[4], right[4];
      LoadMatrices<true>(left, gradient + first);
      LoadMatrices<true>(right, unit + place_cells[first + lane % 16]);
      AddProduct<T>(sums, left, right);
    }
#pragma unroll
    for (int k = 0; k < 8; k += 2) {
      int tap = 2 * pair + k / 4;
      const int input = s.planes.DivMod(tap) * 8 + lane % 4 * 2;
      const int output = blockIdx.y * 16 + k / 2 % 2 * 8 + lane / 4;
      if (tap >= s.taps || input >= s.channels || output >= s.results) continue;
      float* to = partial + (output * s.taps + tap) * s.channels + input;
      const float both[2] = {sums[k / 4][k % 4], sums[k / 4][k % 4 + 1]};
      if (s.channels % 2 == 0) {
        Store(to, both);
      } else {
        to[0] = both[0];
        if (input + 1 < s.channels) to[1] = both[1];
      }
    }
  }
}

std::optional<SmallShape> SmallShapeOf(const ConvolutionProblem& p) {
  const ConvGeometry& g = p.geometry;
  const bool backward = p.direction == Direction::kDataGrad;
  if (g.rank() != 2 || g.groups != 1 || (backward && g.stride[0] * g.stride[1] > 1))
    return std::nullopt;
  const Shape& image = (backward ? p.y : p.x).shape;
  const Shape& other = p.finished().shape;
  const auto border = [&](int axis) {
    return backward ? g.extent(axis) - 1 - g.pad[axis] : g.pad[axis];
  };
  const auto span = [&](int axis) {
    return (other[2 + axis] - 1) * g.stride[axis] + g.extent(axis);
  };
  const int64_t planes = CeilDiv(image[1], 8);
  if (planes * span(0) * span(1) * sizeof(Cell) > kMostSharedBytes) return std::nullopt;
  const auto narrow = [](int64_t value) { return static_cast<int>(value); };
  const int taps = narrow(p.weights.shape.pixels());
  return SmallShape{narrow(image[2]),
                    narrow(image[3]),
                    narrow(image[1]),
                    narrow(border(0)),
                    narrow(border(1)),
                    Divisor(planes),
                    Divisor(span(1)),
                    narrow(span(0) * span(1)),
                    Divisor(g.kernel[1]),
                    Divisor(other[3]),
                    taps,
                    narrow(taps * planes),
                    narrow(other.pixels()),
                    narrow(g.dilation[0] * span(1)),
                    narrow(g.dilation[1]),
                    narrow(g.stride[0] * span(1)),
                    narrow(g.stride[1]),
                    narrow(other[1])};
}

template <typename T>
std::optional<Kernel> MakeSmall(const ConvolutionProblem& p, const SmallShape& s) {
  const bool of_weights = p.direction == Direction::kWeightGrad;
  const size_t more_bytes = of_weights ? s.place_tiles() * 16 * (2 * sizeof(Cell) + sizeof(int))
                                       : s.unit_pairs() * 2 * (16 * sizeof(Cell) + sizeof(int));
  const auto batch = static_cast<int>(p.x.shape[0]);
  const Grid grid{dim3(batch, CeilDiv(s.results, 16)), kSmallThreads,
                  s.image_cells() * sizeof(Cell) + more_bytes};

  if (grid.shared_bytes > kMostSharedBytes || grid.blocks.y > UINT16_MAX ||
      CompiledCapability() < 80)
    return std::nullopt;

  const Epilogue head = p.epilogue.Head();
  const auto weight_count = static_cast<int>(p.weights.shape.count());
  const auto run = [=, direction = p.direction, dtype = p.weights.dtype,
                    result = p.finished()](const Launch& launch) {
    const auto start = [&](auto kernel, const auto& last) {
      LaunchGrid(kernel, grid, launch.stream, s, Divisor(s.plane_cells), launch.in<T>(0),
                 launch.in<T>(1), last);
    };
    if (direction == Direction::kForward)
      return start(SmallCorrelateKernel<T, true>, Finisher<T, true>(head, result, launch));
    if (direction == Direction::kDataGrad)
      return start(SmallCorrelateKernel<T, false>, Finisher<T, false>(head, result, launch));
    auto* partials = static_cast<float*>(launch.workspace);
    start(SmallWeightGradKernel<T>, partials);
    SumPartials({partials, batch, weight_count}, launch.out(), dtype, launch.stream);
  };
  return WithEpiloguePass({run, of_weights ? sizeof(float) * batch * weight_count : 0}, p.direction,
                          p.epilogue.Tail(), p.finished());
}

}  // namespace

std::vector<Candidate> SmallImageCandidates(const ConvolutionProblem& p) {
  if (!IsHalf(p.x.dtype) || p.ReadsView() || (p.x.shape[1] % 8 == 0 && p.y.shape[1] % 8 == 0))
    return {};
  const std::optional<SmallShape> shape = SmallShapeOf(p);
  if (!shape) return {};
  const auto make = p.x.dtype == DType::kF16 ? MakeSmall<__half> : MakeSmall<__nv_bfloat16>;
  return {[=] { return make(p, *shape); }};
}

}  // namespace caffe::core::cuda
