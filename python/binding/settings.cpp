// The thread's settings, the log and the timer. `caffe` offers these as they are, so their
// documentation is here.
#include "binding.hpp"
#include "caffe/base/log.hpp"
#include "caffe/device/device.hpp"
#include "caffe/device/on_gpu.hpp"
#include "caffe/diagnosis/doctor.hpp"

namespace caffe::python {

using namespace py::literals;

static int64_t InRange(const char* name, int64_t value, int64_t least, int64_t most = INT_MAX) {
  if (value >= least && value <= most) return value;
  throw py::value_error(Text(name, " is ", value, "; it must be from ", least, " to ", most));
}

static void BindDevice(py::module_& module) {
  module.def(
      "set_mode_cpu", [] { Caffe::set_mode(Caffe::CPU); },
      "Runs this thread's nets on the CPU, as every new thread does.");
  module.def(
      "set_mode_gpu", [] { Caffe::set_mode(Caffe::GPU); },
      "Runs this thread's nets on its current GPU.");
  module.def("gpu_mode", [] { return Caffe::mode() == Caffe::GPU; });
  module.def("set_device", &Caffe::SetDevice, "device_id"_a, WithoutGil(),
             "Chooses this thread's GPU. Raises DeviceError if there is no such one.");
  module.def("gpu_count", &core::GpuCount,
             "The number of usable GPUs. This starts the CUDA driver, so do not fork afterwards.");
  module.def("gpu_capability", &core::CapabilityOf);
  module.def(
      "doctor", [] { return Decoded(core::DoctorsReport()); },
      "What `caffe doctor` prints, for this process and thread. It starts CUDA.");
}

static void BindKernels(py::module_& module) {
  module.def(
      "precision", [] { return PrecisionName(Caffe::precision()); },
      "This thread's precision: at first that of $CAFFE_PRECISION, or else 'fp32'.");
  module.def(
      "set_precision", [](const string& name) { Caffe::set_precision(ParsePrecision(name)); },
      "name"_a, "Chooses the arithmetic of this thread's nets: 'fp32', 'tf32', 'bf16' or 'fp16'.");
  module.def(
      "engine", [] { return EngineName(Caffe::engine()); },
      "This thread's engine: at first that of $CAFFE_ENGINE, or else 'auto'.");
  module.def(
      "set_engine", [](const string& name) { Caffe::set_engine(ParseEngine(name)); }, "name"_a,
      "Chooses what computes this thread's convolutions on a GPU: 'auto', 'cudnn' or 'caffe'.");
  module.def(
      "deterministic", &Caffe::deterministic,
      "Whether this thread's runs are deterministic: at first, if $CAFFE_DETERMINISTIC is 1.");
  module.def("set_deterministic", &Caffe::set_deterministic, "enabled"_a = true,
             "Makes this thread's runs give the same bits on the same hardware, seeded or not.");
  module.def(
      "set_workspace_mb",
      [](int limit) {
        KernelPolicy policy = Caffe::kernel_policy();
        policy.workspace_mb = limit;
        Caffe::set_kernel_policy(policy);
      },
      "limit"_a, "Limits the scratch memory of each of this thread's GPU convolutions, in MiB.");
  module.def(
      "set_random_seed",
      [](int64_t seed) { Caffe::set_random_seed(InRange("the seed", seed, 0, UINT_MAX)); },
      "seed"_a, "Seeds this thread's fillers, dropout and data augmentation.");
}

static void BindRank(py::module_& module) {
  module.def("solver_count", &Caffe::solver_count, "The number of ranks that train together.");
  module.def(
      "set_solver_count",
      [](int count) { Caffe::set_solver_count(int(InRange("the solver count", count, 1))); },
      "count"_a, "Sets the number of ranks, among which new data layers share their records.");
  module.def("solver_rank", &Caffe::solver_rank,
             "This thread's rank. Only rank 0 logs progress and writes snapshots.");
  module.def(
      "set_solver_rank",
      [](int rank) { Caffe::set_solver_rank(int(InRange("the solver rank", rank, 0))); }, "rank"_a,
      "Sets this thread's rank, counted from 0.");
  module.def("set_multiprocess", &Caffe::set_multiprocess, "enabled"_a,
             "Says that each rank is a process of its own.");
}

static bool log_started = false;

/// Between `Enter` and `Exit`, only warnings are logged, unless the user has set the log up.
class QuietLog {
 public:
  void Enter() {
    if (log_started || std::getenv("GLOG_minloglevel") != nullptr) return;
    if (FLAGS_minloglevel < google::GLOG_WARNING)
      before_ = std::exchange(FLAGS_minloglevel, google::GLOG_WARNING);
  }
  void Exit(const py::args& /*exception*/) const {
    if (before_) FLAGS_minloglevel = *before_;
  }

 private:
  std::optional<int> before_;
};

static void StartLog(std::optional<int> level, std::optional<bool> to_stderr) {
  log_started = true;
  if (level) FLAGS_minloglevel = *level;
  if (to_stderr) FLAGS_logtostderr = *to_stderr;
  InitLogging("pycaffe");
}

void BindSettings(py::module_& module) {
  BindDevice(module);
  BindKernels(module);
  BindRank(module);
  // glog is not started here: a second start, by some other module, would end the process.
#ifdef CAFFE_GLOG_HAS_YEAR
  FLAGS_log_year_in_prefix = false;
#endif
  module.def("init_log", &StartLog, "level"_a = py::none(), "to_stderr"_a = py::none(),
             "Starts glog, which writes to files in $GLOG_log_dir or the temporary folder, unless "
             "`to_stderr`. `level` 0 logs information, 1 only warnings, and 2 only errors.");
  module.def(
      "log", [](const string& text) { CAFFE_LOG_VERBATIM(INFO) << text; }, "text"_a,
      "Writes a line to Caffe's log.");
  py::class_<QuietLog>(module, "QuietLog")
      .def(py::init())
      .def("__enter__", &QuietLog::Enter)
      .def("__exit__", &QuietLog::Exit);
  py::class_<Timer>(module, "Timer", py::dynamic_attr(),
                    "Measures wall time. In GPU mode it includes the work that has been started.")
      .def(py::init())
      .def("start", &Timer::Start, "Starts from zero, unless the timer is running.")
      .def("stop", &Timer::Stop, "Ends the measurement.")
      .def_property_readonly("ms", &Timer::MilliSeconds, "From start to stop. It stops the timer.");
}

}  // namespace caffe::python
