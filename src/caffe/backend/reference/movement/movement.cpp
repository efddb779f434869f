#include "caffe/ops/movement/movement.hpp"

#include "caffe/backend/reference/loops.hpp"

namespace caffe::core::reference {
namespace {

/// One part of a concatenation: a run of elements in each row of the whole.
struct PartRuns {
  int64_t rows, row_length, start, length;

  CAFFE_HOST_DEVICE int64_t InWhole(int64_t i) const {
    return i / length * row_length + start + i % length;
  }
};

std::vector<PartRuns> RunsOfParts(const Shape& whole, int axis, const std::vector<int64_t>& sizes) {
  std::vector<PartRuns> parts;
  int64_t start = 0;
  for (const int64_t size : sizes) {
    parts.push_back({whole.count(0, axis), whole.count(axis), start, size * whole.count(axis + 1)});
    start += parts.back().length;
  }
  return parts;
}

template <typename T>
void RunConcat(const Concat& op, const Signature& operands, const Launch& launch) {
  T* whole = launch.out<T>();
  int index = 0;
  for (const PartRuns runs : RunsOfParts(operands.out[0].shape, op.axis, op.sizes)) {
    const T* part = launch.in<T>(index++);
    ForEach(launch, runs.rows * runs.length, [=] CAFFE_HOST_DEVICE(int64_t i) {
      whole[runs.InWhole(i)] = part != nullptr ? part[i] : T(0);
    });
  }
}

template <typename T>
void RunSlice(const Slice& op, const Signature& operands, const Launch& launch) {
  const T* whole = launch.in<T>(0);
  int index = 0;
  for (const PartRuns runs : RunsOfParts(operands.in[0].shape, op.axis, op.sizes)) {
    T* part = launch.out<T>(index++);
    if (part == nullptr) continue;
    ForEach(launch, runs.rows * runs.length,
            [=] CAFFE_HOST_DEVICE(int64_t i) { part[i] = whole[runs.InWhole(i)]; });
  }
}

/// Writes the element that lies at `i` in the memory of the result.
template <typename From, typename To>
struct ConvertAt {
  const From* from;
  To* to;
  Indexer source, target;
  bool accumulate;

  CAFFE_HOST_DEVICE To Read(int64_t i) const {
    if (source.block == target.block) return static_cast<To>(from[i]);
    const int64_t pixel = i / target.block % target.pixels;
    const int64_t block = i / target.block / target.pixels;
    const int64_t c = block % target.blocks * target.block + i % target.block;
    if (c >= target.channels) return 0;
    return static_cast<To>(from[source(block / target.blocks, c, pixel)]);
  }
  CAFFE_HOST_DEVICE void operator()(int64_t i) const {
    to[i] = accumulate ? to[i] + Read(i) : Read(i);
  }
};

template <typename From, typename To>
void RunConvert(const Convert& op, const Signature& operands, const Launch& launch) {
  ForEach(launch, operands.out[0].stored_count(),
          ConvertAt<From, To>{launch.in<From>(0), launch.out<To>(), operands.in[0].indexer(),
                              operands.out[0].indexer(), op.accumulate});
}

/// Null if there is no kernel for these formats.
Body<Convert> ConvertBody(const Signature& operands) {
  const TensorDesc& from = operands.in[0];
  const TensorDesc& to = operands.out[0];
  if (from.layout.opaque != 0 || to.layout.opaque != 0) return nullptr;
  const auto between = [&](DType a, DType b) { return from.dtype == a && to.dtype == b; };
  if (between(DType::kF32, DType::kF32)) return RunConvert<float, float>;
  if (between(DType::kF32, DType::kF64)) return RunConvert<float, double>;
  if (between(DType::kF64, DType::kF32)) return RunConvert<double, float>;
  if (between(DType::kF64, DType::kF64)) return RunConvert<double, double>;
  if (between(DType::kI32, DType::kI32)) return RunConvert<int32_t, int32_t>;
  if (between(DType::kU8, DType::kU8)) return RunConvert<uint8_t, uint8_t>;
  return nullptr;
}

bool ChooseConvert(const Convert& /*op*/, const Target& /*target*/, Signature& operands) {
  return ConvertBody(operands) != nullptr;
}

Kernel MakeConvert(const Convert& op, const Target& /*target*/, const Signature& operands) {
  const Body<Convert> body = ConvertBody(operands);
  return {[=](const Launch& launch) { body(op, operands, launch); }, 0, "reference"};
}

const bool kMovers[] = {
    Register<Concat>(RunConcat<float>, RunConcat<double>),
    Register<Slice>(RunSlice<float>, RunSlice<double>),
    Provide<Convert>(Backend::kReference, ChooseConvert, MakeConvert),
};

}  // namespace
}  // namespace caffe::core::reference
