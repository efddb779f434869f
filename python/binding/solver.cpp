#include <pybind11/functional.h>

#include <chrono>

#include "binding.hpp"
#include "caffe/util/upgrade_proto.hpp"

namespace caffe::python {
namespace {

using FloatSolver = Solver<float>;

class SolverHook : public FloatSolver::Callback {
 public:
  SolverHook(py::object start, py::object gradients_ready)
      : start_(std::move(start)), gradients_ready_(std::move(gradients_ready)) {}

 protected:
  void on_start() override { Call(start_); }
  void on_gradients_ready() override { Call(gradients_ready_); }

 private:
  static void Call(const HeldObject& function) {
    if (function.get().is_none()) return;
    const py::gil_scoped_acquire gil;
    function.get()();
  }

  HeldObject start_, gradients_ready_;
};

/// Runs Python's signal handlers, so that Ctrl-C raises KeyboardInterrupt between two iterations.
/// Only now and then, since taking the GIL from a busy thread costs milliseconds.
class SignalPoll {
 public:
  void operator()() {
    if (Clock::now() < next_) return;
    const py::gil_scoped_acquire gil;
    next_ = Clock::now() + std::chrono::milliseconds(100);
    if (PyErr_CheckSignals() != 0) throw py::error_already_set();
  }

 private:
  using Clock = std::chrono::steady_clock;
  Clock::time_point next_;
};

/// Returns the current form, serialised. The arguments are as python/caffe/_sources.py gives them.
py::bytes ReadSolver(const string& kind, const string& source) {
  SolverParameter param;
  if (kind == "file") {
    param = ReadSolverFile(source);
  } else if (kind == "text") {
    ParseSolverText(source, "<string>", &param);
  } else {
    param = Parsed<SolverParameter>(source);
    UpgradeSolverAsNeeded("<message>", &param);
  }
  return param.SerializeAsString();
}

/// The caller keeps the result for as long as the solver may run.
std::unique_ptr<SolverHook> AddCallback(FloatSolver& solver, py::object start, py::object ready) {
  auto hook = std::make_unique<SolverHook>(std::move(start), std::move(ready));
  solver.add_callback(hook.get());
  return hook;
}

void Solve(FloatSolver& solver, const std::optional<string>& state) {
  solver.Solve(state ? state->c_str() : nullptr);
}

std::optional<py::bytes> Resume(FloatSolver& solver) {
  std::optional<string> state;
  {
    const py::gil_scoped_release no_gil;
    state = solver.Resume();
  }
  return state ? std::optional(py::bytes(*state)) : std::nullopt;
}

}  // namespace

shared_ptr<FloatSolver> MakeSolver(const string& serialized, const string& file) {
  const py::gil_scoped_release no_gil;
  const auto param = Parsed<SolverParameter>(serialized);
  shared_ptr<FloatSolver> solver(SolverRegistry<float>::CreateSolver(param, file));
  solver->set_poll_hook(SignalPoll());
  return solver;
}

void BindSolver(py::module_& module) {
  module.def("read_solver", &ReadSolver);
  py::class_<SolverHook>(module, "SolverHook");  // NOLINT(bugprone-unused-raii)
  py::class_<FloatSolver, shared_ptr<FloatSolver>>(module, "Solver")
      .def(py::init(&MakeSolver))
      .def("param",
           [](const FloatSolver& solver) { return py::bytes(solver.param().SerializeAsString()); })
      .def("net", &FloatSolver::net)
      .def("test_nets", &FloatSolver::test_nets)
      .def("iter", &FloatSolver::iter)
      .def("smoothed_loss", &FloatSolver::smoothed_loss)
      .def("learning_rate", &FloatSolver::learning_rate)
      .def("set_learning_rate", &FloatSolver::set_learning_rate)
      .def("base_lr", [](const FloatSolver& solver) { return solver.param().base_lr(); })
      .def("set_base_lr", &FloatSolver::set_base_lr)
      .def("request_stop", &FloatSolver::RequestStop)
      .def("add_callback", &AddCallback)
      .def("step", &FloatSolver::Step, WithoutGil())
      .def("fit", &FloatSolver::Fit, WithoutGil())
      .def("solve", &Solve, WithoutGil())
      .def("apply_update", &FloatSolver::ApplyUpdate, WithoutGil())
      .def("snapshot", &FloatSolver::Snapshot, WithoutGil())
      .def("resume", &Resume)
      .def("restore", py::overload_cast<const string&>(&FloatSolver::Restore), WithoutGil());
}

}  // namespace caffe::python
