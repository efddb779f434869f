// The C and C++ side of `python -m benchmarks interfaces`. For each line "WAY CALLS" of its input,
// it makes those calls, and prints the milliseconds of one.
#include <chrono>
#include <iostream>

#include "caffe/c_api.h"
#include "caffe/caffe.hpp"
#include "caffe/device/memory.hpp"
#include "caffe/predictor.hpp"
#include "caffe/program/program.hpp"
#include "caffe/sgd_solvers.hpp"

DEFINE_int32(gpu, -1, "The GPU to run on; by default the CPU.");
DEFINE_string(precision, "fp32", "fp32, tf32, bf16 or fp16.");

namespace caffe {
namespace {

using Ways = std::map<string, std::function<void(int calls)>>;

Ways::mapped_type Repeated(const std::function<void()>& call) {
  return [call](int calls) {
    for (int i = 0; i < calls; ++i) call();
  };
}

void AnswerRequests(const Ways& ways) {
  string way;
  for (int calls = 0; std::cin >> way >> calls;) {
    const auto start = std::chrono::steady_clock::now();
    ways.at(way)(calls);
    if (FLAGS_gpu >= 0) core::Synchronize();
    const std::chrono::duration<double, std::milli> took = std::chrono::steady_clock::now() - start;
    std::cout << took.count() / calls << '\n' << std::flush;
  }
}

void ServeTraining(const string& solver_file) {
  const SolverParameter settings = ReadSolverFile(solver_file);
  SGDSolver<float> solver(settings), manual(settings);
  AnswerRequests({{"Solver::Step(n)", [&](int calls) { solver.Step(calls); }},
                  {"Solver::Step(1)", Repeated([&] { solver.Step(1); })},
                  {"Net::ForwardBackward", Repeated([&] {
                     manual.net()->ClearParamDiffs();
                     manual.net()->ForwardBackward();
                     manual.ApplyUpdate();
                   })}});
}

void RequireOk(caffe_status status) {
  if (status != CAFFE_OK) throw Error(caffe_last_error());
}

void ServeInference(const string& model, const string& weights) {
  Net<float> net(model, TEST);
  net.CopyTrainedLayersFrom(weights);
  Blob<float>& input = *net.input_blobs().at(0);
  const Blob<float>& output = *net.output_blobs().at(0);
  vector<float> images(input.count()), scores(output.count());
  caffe_rng_gaussian(input.count(), 0.0F, 1.0F, images.data());

  const Predictor predictor(model, weights, {.gpu = FLAGS_gpu, .precision = net.precision()});
  const caffe_options options{.size = sizeof(caffe_options),
                              .use_gpu = FLAGS_gpu >= 0 ? 1 : 0,
                              .gpu = std::max(FLAGS_gpu, 0),
                              .precision = FLAGS_precision.c_str()};
  caffe_predictor* raw = nullptr;
  RequireOk(caffe_predictor_open(model.c_str(), weights.c_str(), &options, &raw));
  const std::unique_ptr<caffe_predictor, decltype(&caffe_predictor_close)> from_c(
      raw, &caffe_predictor_close);
  caffe_tensor in{}, out{.values = scores.data(), .capacity = scores.size()};
  RequireOk(caffe_predictor_input(raw, 0, nullptr, &in));
  in.values = images.data();

  const size_t in_bytes = images.size() * sizeof(float), out_bytes = scores.size() * sizeof(float);
  core::Buffer on_gpu;
  AnswerRequests({{"cudaMemcpy", Repeated([&] {
                     on_gpu.Reserve(core::Device::kGpu, std::max(in_bytes, out_bytes));
                     core::Upload(on_gpu.data(), images.data(), in_bytes);
                     core::Download(scores.data(), on_gpu.data(), out_bytes);
                   })},
                  {"Net::Forward", Repeated([&] {
                     std::ranges::copy(images, input.mutable_cpu_data());
                     net.Forward();
                     std::copy_n(output.cpu_data(), output.count(), scores.data());
                   })},
                  {"Predictor::Run", Repeated([&] {
                     predictor.Run({{images.data(), input.shape()}});
                   })},
                  {"caffe_predictor_run", Repeated([&] {
                     RequireOk(caffe_predictor_run(raw, &in, 1, &out, 1, nullptr));
                   })}});
}

int Serve(const vector<string>& files) {
  if (files.empty() || files.size() > 2)
    throw UsageError("give a solver, or a net and its weights");
  if (FLAGS_gpu >= 0) Caffe::SetDevice(FLAGS_gpu);
  Caffe::set_mode(FLAGS_gpu >= 0 ? Caffe::GPU : Caffe::CPU);
  Caffe::set_precision(ParsePrecision(FLAGS_precision));
  files.size() == 1 ? ServeTraining(files[0]) : ServeInference(files[0], files[1]);
  return 0;
}

}  // namespace
}  // namespace caffe

int main(int argc, char** argv) {
  return caffe::RunProgram(argc, argv, "Usage: time_interfaces [FLAGS] SOLVER | NET WEIGHTS",
                           caffe::Serve);
}
