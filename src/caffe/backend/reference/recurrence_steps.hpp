// A Recurrence as a matrix product and a loop over the cells for each step. The product is the
// target's own InnerProduct. Sequences and weights are of the type `Stored`; flags, states and the
// arithmetic are `Real`.
#pragma once

#include "caffe/backend/reference/loops.hpp"
#include "caffe/device/memory.hpp"
#include "caffe/ops/elementwise.hpp"
#include "caffe/ops/product/convolution.hpp"
#include "caffe/ops/recurrent.hpp"
#include "caffe/ops/recurrent_cells.hpp"

namespace caffe::core::reference {

template <typename Step>
struct StepByUnit {
  Step step;
  CAFFE_HOST_DEVICE void operator()(int64_t i) const {
    const auto unit = static_cast<int>(i);
    step(unit / step.width, unit % step.width);
  }
};

/// How the cells of a step are computed: the gates' functions, and the loop over the units.
struct PlainCells {
  template <typename Step>
  static void Run(const Launch& launch, int64_t streams, const Step& step) {
    ForEach(launch, streams * step.width, StepByUnit<Step>{step});
  }
  template <typename Real>
  CAFFE_HOST_DEVICE static Real Sigmoid(Real x) {
    return Logistic(x);
  }
  template <typename Real>
  CAFFE_HOST_DEVICE static Real Tanh(Real x) {
    return std::tanh(x);
  }
};

/// One step's product with the weights. Its operands lie in the workspace, where they are aligned
/// at every step, and so does a spare area of the same size.
class StepProduct {
 public:
  StepProduct(const Recurrence& op, bool backward, const Target& target,
              const Signature& operands) {
    const TensorDesc& weights = operands.in[Recurrence::kWeights];
    const TensorDesc units{{op.streams, op.width}, weights.dtype};
    const TensorDesc gates{{op.streams, op.gates() * op.width}, weights.dtype};
    const Op product = backward ? Op(InnerProductDataGrad{}) : Op(InnerProduct{});
    Signature signature{{backward ? gates : units, weights}, {backward ? units : gates}};
    kernel_ = ChooseProvider(product, target, signature).make(product, target, signature);
    area_bytes_ = RoundUp(gates.shape.count() * SizeOf(target.real), 256);
  }

  size_t workspace_bytes() const { return kAreas * area_bytes_ + kernel_.workspace_bytes; }
  void* factor(const Launch& launch) const { return Area(launch, 0); }
  void* result(const Launch& launch) const { return Area(launch, 1); }
  void* spare(const Launch& launch) const { return Area(launch, 2); }

  void Run(const Launch& launch) const {
    void* const inputs[] = {factor(launch), launch.inputs[Recurrence::kWeights]};
    void* const outputs[] = {result(launch)};
    kernel_.run({launch.device, launch.stream, inputs, outputs, Area(launch, kAreas), nullptr});
  }

 private:
  static constexpr int kAreas = 3;
  void* Area(const Launch& launch, int index) const {
    return static_cast<std::byte*>(launch.workspace) + index * area_bytes_;
  }

  Kernel kernel_;
  size_t area_bytes_;
};

// The loops over the units have no branches, so that the CPU's vectorise.

template <typename Stored, typename Real>
struct FirstCarry {
  int width;
  const Real *flags, *h;
  Stored* factor;

  CAFFE_HOST_DEVICE void operator()(int64_t stream, int64_t unit) const {
    factor[stream * width + unit] = Stored(Carried(flags[stream], h[stream * width + unit]));
  }
};

/// All pointers are to this step's part.
template <typename Stored, typename Real, typename Cell>
struct ForwardStep {
  int width;
  const Stored *drive, *feedback;
  const Real *flags, *next_flags, *old_c;
  Stored *factor, *h, *saved_sums, *carried_h, *carried_c;
  Real *last_h, *last_c;

  CAFFE_HOST_DEVICE void operator()(int64_t stream, int64_t unit) const {
    const int64_t at = stream * width + unit;
    Real sums[Cell::kGates];
    for (int gate = 0; gate < Cell::kGates; ++gate) {
      const int64_t i = (stream * Cell::kGates + gate) * width + unit;
      sums[gate] = Real(drive[i]) + Real(feedback[i]);
      saved_sums[i] = Stored(sums[gate]);
    }
    const Real kept = Cell::kHasC ? Carried(flags[stream], old_c[at]) : Real(0);
    const Cell cell(sums, kept);
    h[at] = Stored(cell.h);
    last_h[at] = cell.h;
    carried_h[at] = factor[at];
    factor[at] = Stored(Carried(next_flags[stream], cell.h));
    if constexpr (Cell::kHasC) {
      last_c[at] = cell.c;
      carried_c[at] = Stored(kept);
    }
  }
};

template <typename Stored, typename Real, typename Cell>
struct BackwardStep {
  int width;
  const Stored *dh, *saved_sums, *carried_c, *dcarried_h;
  const Real* next_flags;
  Real* dcarried_c;
  Stored *factor, *ddrive;

  CAFFE_HOST_DEVICE void operator()(int64_t stream, int64_t unit) const {
    const int64_t at = stream * width + unit, first = stream * Cell::kGates * width + unit;
    Real sums[Cell::kGates], dsums[Cell::kGates];
    for (int gate = 0; gate < Cell::kGates; ++gate)
      sums[gate] = Real(saved_sums[first + gate * width]);
    const Cell cell(sums, Cell::kHasC ? Real(carried_c[at]) : Real(0));
    const Real flag = next_flags[stream];
    dcarried_c[at] = cell.Backward(Real(dh[at]) + Carried(flag, Real(dcarried_h[at])),
                                   Carried(flag, dcarried_c[at]), dsums);
    for (int gate = 0; gate < Cell::kGates; ++gate)
      ddrive[first + gate * width] = factor[first + gate * width] = Stored(dsums[gate]);
  }
};

template <typename Stored, typename Real, typename Cell, typename Cells>
void RunForwardSteps(const Recurrence& op, const StepProduct& product, const Launch& launch) {
  const auto width = static_cast<int>(op.width);
  const int64_t units = op.streams * width, sums = units * Cell::kGates;
  const auto* flags = launch.in<Real>(Recurrence::kFlags);
  auto* factor = static_cast<Stored*>(product.factor(launch));
  auto* last_c = launch.out<Real>(Recurrence::kLastC);
  Cells::Run(launch, op.streams,
             FirstCarry<Stored, Real>{width, flags, launch.in<Real>(Recurrence::kFirstH), factor});
  for (int64_t step = 0; step < op.steps; ++step) {
    // What nothing will read goes to the workspace.
    const auto part = [&](int output, int64_t size, void* otherwise) {
      auto* all = launch.out<Stored>(output);
      return all != nullptr ? all + step * size : static_cast<Stored*>(otherwise);
    };
    product.Run(launch);
    Cells::Run(launch, op.streams,
               ForwardStep<Stored, Real, Cell>{
                   .width = width,
                   .drive = launch.in<Stored>(Recurrence::kDrive) + step * sums,
                   .feedback = static_cast<const Stored*>(product.result(launch)),
                   .flags = flags + step * op.streams,
                   .next_flags = flags + std::min(step + 1, op.steps - 1) * op.streams,
                   .old_c = step == 0 ? launch.in<Real>(Recurrence::kFirstC) : last_c,
                   .factor = factor,
                   .h = launch.out<Stored>(Recurrence::kH) + step * units,
                   .saved_sums = part(Recurrence::kSums, sums, product.result(launch)),
                   .carried_h = part(Recurrence::kCarriedH, units, product.spare(launch)),
                   .carried_c = part(Recurrence::kCarriedC, units, product.spare(launch)),
                   .last_h = launch.out<Real>(Recurrence::kLastH),
                   .last_c = last_c});
  }
}

template <typename Stored, typename Real, typename Cell, typename Cells>
void RunBackwardSteps(const Recurrence& op, const StepProduct& product, const Launch& launch) {
  const int64_t units = op.streams * op.width, sums = units * Cell::kGates;
  const auto* flags = launch.in<Real>(Recurrence::kFlags);
  // Nothing comes from beyond the last step, whose own flags stand in for the next ones.
  ZeroBytes(launch.device, product.result(launch), units * sizeof(Stored), launch.stream);
  ZeroBytes(launch.device, product.spare(launch), units * sizeof(Real), launch.stream);
  for (int64_t step = op.steps - 1; step >= 0; --step) {
    Cells::Run(
        launch, op.streams,
        BackwardStep<Stored, Real, Cell>{
            .width = static_cast<int>(op.width),
            .dh = launch.in<Stored>(Recurrence::kDh) + step * units,
            .saved_sums = launch.in<Stored>(Recurrence::kSavedSums) + step * sums,
            .carried_c = launch.in<Stored>(Recurrence::kSavedC) + (Cell::kHasC ? step * units : 0),
            .dcarried_h = static_cast<const Stored*>(product.result(launch)),
            .next_flags = flags + std::min(step + 1, op.steps - 1) * op.streams,
            .dcarried_c = static_cast<Real*>(product.spare(launch)),
            .factor = static_cast<Stored*>(product.factor(launch)),
            .ddrive = launch.out<Stored>(Recurrence::kDDrive) + step * sums});
    if (step > 0) product.Run(launch);
  }
}

template <typename Stored, typename Real, typename Cells = PlainCells>
Kernel MakeRecurrenceSteps(const Recurrence& op, bool backward, const Target& target,
                           const Signature& operands) {
  using Steps = void (*)(const Recurrence&, const StepProduct&, const Launch&);
  using Tanh = TanhCell<Real, Cells>;
  using Lstm = LstmCell<Real, Cells>;
  using Gru = GruCell<Real, Cells>;
  constexpr Steps kByCell[][2] = {
      {RunForwardSteps<Stored, Real, Tanh, Cells>, RunBackwardSteps<Stored, Real, Tanh, Cells>},
      {RunForwardSteps<Stored, Real, Lstm, Cells>, RunBackwardSteps<Stored, Real, Lstm, Cells>},
      {RunForwardSteps<Stored, Real, Gru, Cells>, RunBackwardSteps<Stored, Real, Gru, Cells>}};
  const Steps run = kByCell[static_cast<int>(op.cell)][backward ? 1 : 0];
  const StepProduct product(op, backward, target, operands);
  return {[=](const Launch& launch) { run(op, product, launch); }, product.workspace_bytes()};
}

/// Registers both directions on plain operands of the net's type. `make` has the parameters of
/// MakeRecurrenceSteps.
template <typename Make>
bool ProvidePlainRecurrence(Backend backend, Make make) {
  const auto choose = [](const auto&, const Target& target, Signature& operands) {
    MakePlain(target, operands);
    return true;
  };
  const auto in_full = [](Target target) {
    target.precision = Precision::kFp32;
    return target;
  };
  return Provide<Recurrence>(
             backend, choose,
             [=](const Recurrence& op, const Target& target, const Signature& operands) {
               return make(op, /*backward=*/false, in_full(target), operands);
             }) &&
         Provide<Grad<Recurrence>>(
             backend, choose,
             [=](const Grad<Recurrence>& op, const Target& target, const Signature& operands) {
               return make(op.forward, /*backward=*/true, in_full(target), operands);
             });
}

}  // namespace caffe::core::reference
