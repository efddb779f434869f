// Interprets a region's outputs one at a time, and one element at a time.
#include "caffe/ops/expression/region.hpp"

#include "caffe/backend/fused_product.hpp"
#include "caffe/backend/reference/long_loops.hpp"
#include "caffe/error.hpp"
#include "caffe/ops/expression/instructions.hpp"

namespace caffe::core::reference {

struct Position {
  int64_t n, c, pixel;

  /// That of element `index` of a plain tensor.
  CAFFE_HOST_DEVICE static Position In(const Extent& extent, int64_t index) {
    return {index / extent.pixels / extent.channels, index / extent.pixels % extent.channels,
            index % extent.pixels};
  }
  CAFFE_HOST_DEVICE int64_t IndexIn(const Extent& extent) const {
    return (n % extent.batch * extent.channels + c % extent.channels) * extent.pixels +
           pixel % extent.pixels;
  }
};

/// One output's instructions, in a form that can be a GPU kernel's argument.
template <typename T>
class Interpreter {
 public:
  Interpreter(const Expr& value, const Launch& launch) {
    const Instructions code({value});
    const std::vector<int> registers = code.AssignRegisters([](const auto&) { return false; });
    int operands = 0, constants = 0;
    const auto below = [](int count, int most) {
      if (count >= most) throw Error("its expression is too large; split it into several layers");
      return static_cast<uint8_t>(count);
    };
    for (const Instruction& each : code.list) {
      below(step_count_, kMostSteps);
      Step& step = steps_[step_count_];
      step = {each.primitive, below(registers[step_count_++], kRegisters)};
      for (int i = 0; i < 3; ++i) step.from[i] = registers[std::max(each.arguments[i], 0)];
      if (each.primitive == Primitive::kOperand) {
        step.from[0] = below(operands++, kMostOperands);
        operands_[step.from[0]] = launch.in<T>(each.operand.id) + each.operand.offset;
        extents_[step.from[0]] = each.extent;
      } else if (each.primitive == Primitive::kConstant) {
        step.from[0] = below(constants++, kMostConstants);
        constants_[step.from[0]] = static_cast<T>(each.constant);
      }
    }
    result_ = registers[code.results.front()];
  }

  CAFFE_HOST_DEVICE T operator()(Position at) const {
    T r[kRegisters];
    for (int i = 0; i < step_count_; ++i) {
      const Step& step = steps_[i];
      const int first = step.from[0];
      if (step.primitive == Primitive::kOperand) {
        r[step.to] = operands_[first][at.IndexIn(extents_[first])];
      } else if (step.primitive == Primitive::kConstant) {
        r[step.to] = constants_[first];
      } else {
        r[step.to] = Evaluate(step.primitive, r[first], r[step.from[1]], r[step.from[2]]);
      }
    }
    return r[result_];
  }

 private:
  static constexpr int kMostSteps = 1024, kRegisters = 96, kMostOperands = 72, kMostConstants = 128;
  struct Step {
    Primitive primitive;
    uint8_t to, from[3];
  };
  Step steps_[kMostSteps];
  const T* operands_[kMostOperands];
  Extent extents_[kMostOperands];
  T constants_[kMostConstants];
  int step_count_ = 0, result_ = 0;
};

template <typename T>
void RunRegion(const Region& op, const Signature& /*operands*/, const Launch& launch) {
  for (int k = 0; k < std::ssize(op.outputs); ++k) {
    T* y = launch.out<T>(k);
    if (y == nullptr) continue;
    const Interpreter<T> value(op.outputs[k].value, launch);
    const Extent kept = op.outputs[k].extent;
    if (!op.outputs[k].summed) {
      ForEach(launch, kept.count(),
              [=] CAFFE_HOST_DEVICE(int64_t i) { y[i] = value(Position::In(kept, i)); });
      continue;
    }
    const Extent along{kept.batch == 1 ? op.domain.batch : 1,
                       kept.channels == 1 ? op.domain.channels : 1, op.domain.pixels};
    SumEachLong(
        launch, kept.count(), along.count(),
        [=] CAFFE_HOST_DEVICE(int64_t i, int64_t j) {
          const Position first = Position::In(kept, i), step = Position::In(along, j);
          return value({first.n + step.n, first.c + step.c, step.pixel});
        },
        [=] CAFFE_HOST_DEVICE(int64_t i, double sum) { y[i] = static_cast<T>(sum); });
  }
}

template <typename T>
static bool ProvideInParts(Kernel (*unfused)(const T&, const Target&, const Signature&,
                                             const PartMaker&)) {
  return Provide<T>(
      Backend::kReference,
      [](const T&, const Target& target, Signature& signature) {
        MakePlain(target, signature);
        return true;
      },
      [unfused](const T& op, const Target& target, const Signature& signature) {
        return unfused(op, target, signature, MakePart);
      });
}

[[maybe_unused]] static const bool kRegionKernels[] = {
    Register<Region>(RunRegion<float>, RunRegion<double>, PartialSums),
    ProvideInParts(ProductThenRegion),
    ProvideInParts(RegionThenProduct),
    ProvideInParts(OneProductThenTheOther),
    ProvideInParts(AddendThenProduct),
    ProvideInParts(NormalizeThenGram),
};

}  // namespace caffe::core::reference
