#include "caffe/backend/cpu/kernels/region_interpreter.hpp"

#include <algorithm>
#include <memory>

#include "caffe/backend/cpu/loops/parallel.hpp"
#include "caffe/backend/cpu/loops/vector_math.hpp"

namespace caffe::core::cpu {
namespace {

constexpr int64_t kChunk = RegionCode::kChunk;

struct StepRows {
  std::array<const float*, 4> arguments;
  std::array<int64_t, 4> advances;
  int64_t lanes;
  // Fetched meanwhile, so that memory is not idle during the steps that do not touch it.
  const float* upcoming;

  // Calls `visit(first lane, lanes, arguments)` for each chunk.
  template <typename Visit>
  void ForEachChunk(const Visit& visit) const {
    auto [a, b, c, d] = arguments;
    int64_t lane = 0;
    for (; lane + kChunk <= lanes; lane += kChunk) {
      visit(lane, kChunk, a, b, c, d);
      __builtin_prefetch(upcoming + lane);
      __builtin_prefetch(upcoming + lane + kChunk / 2);
      a += advances[0];
      b += advances[1];
      c += advances[2];
      d += advances[3];
    }
    if (lane < lanes) visit(lane, lanes - lane, a, b, c, d);
  }

  template <typename Function>
  void Map(float* result, const Function function) const {
    ForEachChunk([=](int64_t first, int64_t count, const float* a, const float* b, const float* c,
                     const float* d) {
      float* to = result + first;
#pragma omp simd
      for (int64_t i = 0; i < count; ++i) to[i] = function(a[i], b[i], c[i], d[i]);
    });
  }

  // A float adds up only the few terms that one row has for it.
  void AddTo(double* sums, bool periodic) const {
    const auto add = [](auto* to, const float* terms, int64_t count) {
#pragma omp simd
      for (int64_t i = 0; i < count; ++i) to[i] += terms[i];
    };
    if (!periodic) return add(sums, arguments[0], lanes);
    float part[kChunk] = {};
    ForEachChunk([&](int64_t, int64_t count, const float* a, auto...) { add(part, a, count); });
    add(sums, part, kChunk);
  }
};

template <Primitive kPrimitive>
float ValueOf(float a, float b, float c) {
  if constexpr (kPrimitive == Primitive::kSigmoid) return VectorMath::Sigmoid(a);
  if constexpr (kPrimitive == Primitive::kLog) return VectorMath::Log(a);
  if constexpr (kPrimitive == Primitive::kLog1p) return VectorMath::Log1p(a);
  if constexpr (kPrimitive == Primitive::kErf) return VectorMath::Erf(a);
  return Evaluate<float, VectorMath>(kPrimitive, a, b, c);
}

void MapPrimitive(Primitive primitive, const StepRows rows, float* result) {
  switch (primitive) {
#define CAFFE_MAP(name, arity, value)                              \
  case Primitive::k##name:                                         \
    return rows.Map(result, [](float a, float b, float c, float) { \
      return ValueOf<Primitive::k##name>(a, b, c);                 \
    });
    CAFFE_PRIMITIVES(CAFFE_MAP)
#undef CAFFE_MAP
    default:
      return;
  }
}

void MapStep(const RegionCode::Step& step, const StepRows rows, float* result) {
  using Form = RegionCode::Form;
  switch (step.form) {
    case Form::kCopy:
      return rows.Map(result, [](float a, float, float, float) { return a; });
    case Form::kMultiplyAdd:
      return rows.Map(result, [](float a, float b, float c, float) { return a * b + c; });
    case Form::kGate:
      return rows.Map(result,
                      [](float a, float, float c, float) { return VectorMath::Sigmoid(a) * c; });
    case Form::kSelectLess:
      return rows.Map(result, [](float a, float b, float c, float d) { return a < b ? c : d; });
    case Form::kSelectLessEqual:
      return rows.Map(result, [](float a, float b, float c, float d) { return a <= b ? c : d; });
    default:
      return MapPrimitive(step.primitive, rows, result);
  }
}

template <typename From, typename To>
void ConvertRow(const From* from, int64_t lanes, To* to) {
  ParallelFor(1, lanes, [=](int64_t, int64_t) {
    const From* source = from;
    To* target = to;
    const int64_t count = lanes;
#pragma omp simd
    for (int64_t i = 0; i < count; ++i)
      target[i] = static_cast<To>(static_cast<int32_t>(source[i]));
  });
}

}  // namespace

RegionInterpreter::RegionInterpreter(const RegionCode& code, std::span<void* const> inputs,
                                     std::span<void* const> outputs)
    : code_(code),
      inputs_(inputs),
      outputs_(outputs),
      sums_(code.sums.size() * code.period),
      rows_{std::vector<float*>(code.offsets.size()),
            std::vector<int64_t>(code.offsets.size(), kChunk)},
      hoisted_(rows_) {
  std::vector<int> hoisted;
  for (int i = 0; i < std::ssize(code.instructions); ++i) {
    if (!code.Varies(i)) hoisted.push_back(i);
  }
  memory_.resize(kChunk + code.floats + hoisted.size() * code.at.channels);
  void* aligned = memory_.data();
  size_t bytes = memory_.size() * sizeof(float);
  auto* start = static_cast<float*>(std::align(kChunk * sizeof(float), 0, aligned, bytes));
  for (size_t slot = 0; slot < code.offsets.size(); ++slot)
    rows_.starts[slot] = start + std::max<int64_t>(code.offsets[slot], 0);
  start += code.floats;
  for (const int i : hoisted) {
    hoisted_.starts[i] = std::exchange(start, start + code.at.channels);
    if (code.periodic) rows_.advances[i] = 0;
    const auto reads = [i](const RegionCode::Step& step) {
      return std::ranges::count(step.arguments, i) > 0;
    };
    if (std::ranges::any_of(code.steps, reads)) spread_.push_back(i);
  }
}

void RegionInterpreter::Run(int64_t n, int64_t block, int64_t begin, int64_t end, double* table) {
  const Indexer& at = code_.at;
  const int64_t first_channel = block * at.block;
  const int64_t channels = std::min(at.block, at.channels - first_channel);
  if (n != hoisted_image_) Hoist(n);
  if (first_channel != spread_channel_) Spread(first_channel, channels);
  for (int64_t pixel = begin; pixel < end; pixel += code_.row_pixels) {
    const int64_t start = ((n * at.blocks + block) * at.pixels + pixel) * at.block;
    const int64_t lanes = std::min(code_.row_pixels, end - pixel) * at.block;
    for (const RegionCode::Tensor& tensor : code_.tensors) {
      void* data = (tensor.is_output ? outputs_ : inputs_)[tensor.operand];
      if (!tensor.codes) {
        rows_.starts[tensor.slot] = static_cast<float*>(data) + tensor.offset + start;
      } else if (!tensor.is_output) {
        ConvertRow(static_cast<uint8_t*>(data) + tensor.offset + start, lanes,
                   rows_.starts[tensor.slot]);
      }
    }
    Execute(code_.steps, rows_, lanes);
    if (channels < at.block) ZeroPadding(channels, lanes);
    for (const RegionCode::Tensor& tensor : code_.tensors) {
      if (!tensor.codes || !tensor.is_output) continue;
      ConvertRow(rows_.starts[tensor.slot], lanes,
                 static_cast<uint8_t*>(outputs_[tensor.operand]) + start);
    }
  }
  AddSums(first_channel, channels, table);
  if (begin == 0) StoreSideResults(n, first_channel, channels);
}

void RegionInterpreter::Hoist(int64_t n) {
  const int64_t channels = code_.at.channels;
  const bool first = std::exchange(hoisted_image_, n) < 0;
  for (int i = 0; i < std::ssize(code_.instructions); ++i) {
    const Instruction& each = code_.instructions[i];
    if (code_.Varies(i) || (!first && each.extent.batch == 1)) continue;
    spread_channel_ = -1;
    float* values = hoisted_.starts[i];
    if (each.primitive == Primitive::kConstant) {
      std::fill_n(values, channels, static_cast<float>(each.constant));
    } else if (each.primitive == Primitive::kOperand) {
      const auto read = [&](const auto* from) {
        from += each.operand.offset + IndexIn(each.extent, n, 0);
        each.extent.channels > 1 ? std::copy_n(from, channels, values)
                                 : std::fill_n(values, channels, *from);
      };
      const void* data = inputs_[each.operand.id];
      const bool codes = code_.operands.in[each.operand.id].dtype == DType::kU8;
      codes ? read(static_cast<const uint8_t*>(data)) : read(static_cast<const float*>(data));
    } else {
      const RegionCode::Step step = StepOf(each, i);
      Execute({&step, 1}, hoisted_, channels);
    }
  }
}

void RegionInterpreter::Spread(int64_t first_channel, int64_t channels) {
  spread_channel_ = first_channel;
  const int64_t block = code_.at.block, period = code_.period;
  for (const int i : spread_) {
    const float* values = hoisted_.starts[i] + first_channel;
    float* row = rows_.starts[i];
    for (int64_t lane = 0; lane < block; ++lane) row[lane] = values[std::min(lane, channels - 1)];
    for (int64_t filled = block; filled < period; filled *= 2)
      std::copy_n(row, std::min(filled, period - filled), row + filled);
  }
}

void RegionInterpreter::Execute(std::span<const RegionCode::Step> steps, const Rows& slots,
                                int64_t lanes) {
  ParallelFor(1, lanes, [&](int64_t, int64_t) {
    // Each step fetches the next row of a tensor, the outputs' first.
    auto tensor = code_.tensors.rbegin();
    for (const RegionCode::Step& step : steps) {
      const auto& [a, b, c, d] = step.arguments;
      const StepRows rows = {
          {slots.starts[a], slots.starts[b], slots.starts[c], slots.starts[d]},
          {slots.advances[a], slots.advances[b], slots.advances[c], slots.advances[d]},
          lanes,
          tensor != code_.tensors.rend() ? rows_.starts[(tensor++)->slot] + lanes : memory_.data()};
      if (step.form == RegionCode::Form::kSum) {
        rows.AddTo(sums_.data() + step.result * code_.period, code_.periodic);
      } else {
        MapStep(step, rows, slots.starts[step.result]);
      }
    }
  });
}

void RegionInterpreter::ZeroPadding(int64_t channels, int64_t lanes) const {
  const int64_t block = code_.at.block;
  for (const RegionCode::Tensor& tensor : code_.tensors) {
    float* row = rows_.starts[tensor.slot];
    for (int64_t c = channels; c < block && tensor.is_output; ++c) {
      for (int64_t lane = c; lane < lanes; lane += block) row[lane] = 0;
    }
  }
}

void RegionInterpreter::AddSums(int64_t first_channel, int64_t channels, double* table) {
  for (int64_t k = 0; k < std::ssize(code_.sums); ++k) {
    double* totals = table + k * code_.at.channels + first_channel;
    for (int64_t lane = 0; lane < code_.period; lane += code_.at.block) {
      for (int64_t c = 0; c < channels; ++c) totals[c] += sums_[k * code_.period + lane + c];
    }
  }
  std::ranges::fill(sums_, 0);
}

void RegionInterpreter::StoreSideResults(int64_t n, int64_t first_channel, int64_t channels) const {
  for (const auto& [output, instruction, extent] : code_.side_results) {
    const int64_t end = n < extent.batch ? std::min(first_channel + channels, extent.channels) : 0;
    for (int64_t c = first_channel; c < end; ++c) {
      const float value = hoisted_.starts[instruction][c];
      if (code_.operands.out[output].dtype == DType::kU8) {
        static_cast<uint8_t*>(outputs_[output])[IndexIn(extent, n, c)] =
            static_cast<uint8_t>(value);
      } else {
        static_cast<float*>(outputs_[output])[IndexIn(extent, n, c)] = value;
      }
    }
  }
}

}  // namespace caffe::core::cpu
