#include "caffe/ops/recurrent.hpp"

#include "caffe/backend/reference/loops.hpp"
#include "caffe/ops/elementwise.hpp"

namespace caffe::core::reference {

/// flag * value, except that a new sequence also forgets a value that is not finite.
template <typename T>
CAFFE_HOST_DEVICE T Carried(T flag, T value) {
  return flag == 0 ? T(0) : flag * value;
}

template <typename T>
void RunRnnCell(const RnnCell& op, const Signature&, const Launch& launch) {
  const TimeStep at = op.at;
  const T* drive = launch.in<T>(RnnCell::kDrive);
  const T* feedback = launch.in<T>(RnnCell::kFeedback);
  const T* flags = launch.in<T>(RnnCell::kFlags) + at.step * at.streams;
  T* h = launch.out<T>();
  ForEach(launch, at.streams * at.width, [=] CAFFE_HOST_DEVICE(int64_t i) {
    h[i] = std::tanh(drive[i] + Carried(flags[i / at.width], feedback[i]));
  });
}

template <typename T>
void RunRnnCellGrad(const Grad<RnnCell>& op, const Signature&, const Launch& launch) {
  const TimeStep at = op.forward.at;
  const T* dh = launch.in<T>(0);
  const T* h = launch.in<T>(1);
  const T* flags = launch.in<T>(2) + at.step * at.streams;
  T* ddrive = launch.out<T>(0);
  T* dfeedback = launch.out<T>(1);
  ForEach(launch, at.streams * at.width, [=] CAFFE_HOST_DEVICE(int64_t i) {
    const T dsum = dh[i] * (1 - h[i] * h[i]);
    if (ddrive != nullptr) ddrive[i] = dsum;
    if (dfeedback != nullptr) dfeedback[i] = Carried(flags[i / at.width], dsum);
  });
}

/// One LSTM unit's forward pass, which its backward pass repeats rather than stores.
template <typename T>
struct LstmUnit {
  T flag, input, forget, output, candidate, kept, c, squashed;
};

template <typename T>
struct LstmOperands {
  LstmOperands(const TimeStep& at, const Launch& launch)
      : width(at.width),
        drive(launch.in<T>(LstmCell::kDrive)),
        feedback(launch.in<T>(LstmCell::kFeedback)),
        flags(launch.in<T>(LstmCell::kFlags) + at.step * at.streams),
        old_c(launch.in<T>(LstmCell::kOldC)) {}

  CAFFE_HOST_DEVICE int64_t GateAt(int64_t unit, int gate) const {
    return (unit / width * LstmCell::kGates + gate) * width + unit % width;
  }

  CAFFE_HOST_DEVICE LstmUnit<T> Evaluate(int64_t unit) const {
    const T flag = flags[unit / width];
    T sums[LstmCell::kGates];
    for (int gate = 0; gate < LstmCell::kGates; ++gate) {
      const int64_t i = GateAt(unit, gate);
      sums[gate] = feedback != nullptr ? drive[i] + Carried(flag, feedback[i]) : drive[i];
    }
    const T input = Logistic(sums[0]);
    const T forget = Logistic(sums[1]);
    const T candidate = std::tanh(sums[3]);
    const T kept = Carried(flag, old_c[unit]);
    const T c = forget * kept + input * candidate;
    return {flag, input, forget, Logistic(sums[2]), candidate, kept, c, std::tanh(c)};
  }

  int64_t width;
  const T *drive, *feedback, *flags, *old_c;
};

template <typename T>
void RunLstmCell(const LstmCell& op, const Signature&, const Launch& launch) {
  const LstmOperands<T> cell(op.at, launch);
  T* h = launch.out<T>(LstmCell::kH);
  T* c = launch.out<T>(LstmCell::kC);
  ForEach(launch, op.at.streams * op.at.width, [=] CAFFE_HOST_DEVICE(int64_t i) {
    const LstmUnit<T> unit = cell.Evaluate(i);
    h[i] = unit.output * unit.squashed;
    c[i] = unit.c;
  });
}

template <typename T>
void RunLstmCellGrad(const Grad<LstmCell>& op, const Signature&, const Launch& launch) {
  const TimeStep at = op.forward.at;
  const LstmOperands<T> cell(at, launch);
  const T* dh = launch.in<T>(LstmCell::kDh);
  const T* dc = launch.in<T>(LstmCell::kDc);
  T* ddrive = launch.out<T>(LstmCell::kDDrive);
  T* dfeedback = launch.out<T>(LstmCell::kDFeedback);
  T* dold_c = launch.out<T>(LstmCell::kDOldC);
  ForEach(launch, at.streams * at.width, [=] CAFFE_HOST_DEVICE(int64_t i) {
    const LstmUnit<T> unit = cell.Evaluate(i);
    const T from_h = dh != nullptr ? dh[i] : T(0);
    const T from_c = dc != nullptr ? dc[i] : T(0);
    const T dcell = from_c + from_h * unit.output * (1 - unit.squashed * unit.squashed);
    const T dsums[LstmCell::kGates] = {dcell * unit.candidate * unit.input * (1 - unit.input),
                                       dcell * unit.kept * unit.forget * (1 - unit.forget),
                                       from_h * unit.squashed * unit.output * (1 - unit.output),
                                       dcell * unit.input * (1 - unit.candidate * unit.candidate)};
    for (int gate = 0; gate < LstmCell::kGates; ++gate) {
      if (ddrive != nullptr) ddrive[cell.GateAt(i, gate)] = dsums[gate];
      if (dfeedback != nullptr) dfeedback[cell.GateAt(i, gate)] = Carried(unit.flag, dsums[gate]);
    }
    if (dold_c != nullptr) dold_c[i] = Carried(unit.flag, dcell * unit.forget);
  });
}

[[maybe_unused]] static const bool kRecurrentKernels[] = {
    Register<RnnCell>(RunRnnCell<float>, RunRnnCell<double>),
    Register<Grad<RnnCell>>(RunRnnCellGrad<float>, RunRnnCellGrad<double>),
    Register<LstmCell>(RunLstmCell<float>, RunLstmCell<double>),
    Register<Grad<LstmCell>>(RunLstmCellGrad<float>, RunLstmCellGrad<double>),
};

}  // namespace caffe::core::reference
