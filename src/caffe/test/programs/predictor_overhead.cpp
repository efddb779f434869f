// Times a Predictor against the bare plan that it runs, in turns. See docs/performance.md.
#include <chrono>
#include <filesystem>
#include <thread>

#include "caffe/caffe.hpp"
#include "caffe/net/executor.hpp"
#include "caffe/predictor.hpp"
#include "caffe/program/program.hpp"

DEFINE_int32(gpu, -1, "The GPU to run on; by default the CPU.");
DEFINE_string(precision, "fp32", "fp32, tf32, bf16 or fp16.");
DEFINE_int32(rounds, 30, "How many turns each way of running gets.");
DEFINE_int32(calls, 100, "The calls in one turn.");

namespace caffe {
namespace {

struct TimedWay {
  string name;
  std::function<void()> call;
  vector<double> milliseconds;

  void TakeTurn() {
    const auto start = std::chrono::steady_clock::now();
    for (int i = 0; i < FLAGS_calls; ++i) call();
    if (FLAGS_gpu >= 0) core::Synchronize();
    const std::chrono::duration<double, std::milli> took = std::chrono::steady_clock::now() - start;
    milliseconds.push_back(took.count() / FLAGS_calls);
  }
};

double MedianOf(vector<double> values) {
  std::ranges::sort(values);
  return values[values.size() / 2];
}

void Compare(TimedWay bare, TimedWay served) {
  vector<double> ratios;
  for (int round = -1; round < FLAGS_rounds; ++round) {  // The first compiles and tunes.
    bare.TakeTurn();
    served.TakeTurn();
    if (round >= 0) ratios.push_back(served.milliseconds.back() / bare.milliseconds.back());
  }
  std::printf("%s: %.4f ms; %s: %.4f ms (%+.1f%%)\n", bare.name.c_str(),
              MedianOf(bare.milliseconds), served.name.c_str(), MedianOf(served.milliseconds),
              100 * (MedianOf(ratios) - 1));
}

/// Prints the calls a second of one thread, and of four.
void CompareThreads(const Predictor& predictor, const vector<Predictor::Input>& inputs) {
  for (const int threads : {1, 4}) {
    vector<double> rates;
    for (int round = 0; round < FLAGS_rounds; ++round) {
      const auto start = std::chrono::steady_clock::now();
      vector<std::jthread> callers(threads);
      for (std::jthread& caller : callers) {
        caller = std::jthread([&] {
          for (int i = 0; i < FLAGS_calls; ++i) predictor.Run(inputs);
        });
      }
      callers.clear();
      const std::chrono::duration<double> took = std::chrono::steady_clock::now() - start;
      rates.push_back(threads * FLAGS_calls / took.count());
    }
    std::printf("%d threads: %.0f calls/s\n", threads, MedianOf(rates));
  }
}

int TimeOverhead(const vector<string>& files) {
  if (files.size() != 1) throw UsageError("give one deploy net");
  if (FLAGS_rounds < 1 || FLAGS_calls < 1) throw UsageError("give at least one round and call");
  const bool on_gpu = FLAGS_gpu >= 0;
  if (on_gpu) Caffe::SetDevice(FLAGS_gpu);
  Caffe::set_mode(on_gpu ? Caffe::GPU : Caffe::CPU);
  Net<float> net(files[0], TEST);
  if (net.num_inputs() != 1 || net.num_outputs() != 1) throw Error("give one input and output");
  net.set_precision(ParsePrecision(FLAGS_precision));
  NetParameter weights;
  net.ToProto(&weights);
  string weights_file;
  MakeTempFilename(&weights_file);
  WriteProtoToBinaryFile(weights, weights_file);
  const Predictor predictor(files[0], weights_file,
                            {.gpu = FLAGS_gpu, .precision = net.precision()});
  std::filesystem::remove(weights_file);

  Blob<float>& input = *net.input_blobs()[0];
  Blob<float>& output = *net.output_blobs()[0];
  vector<int> shape = input.shape();
  shape[0] = 1;
  input.Reshape(shape);
  net.Reshape();
  Blob<float> image(shape);
  Blob<float> scores(output.shape());
  caffe_rng_gaussian(image.count(), 0.0F, 1.0F, image.mutable_cpu_data());
  input.CopyFrom(image);

  const auto room = static_cast<size_t>(scores.count());
  vector<Predictor::Input> in = {{image.cpu_data(), shape}};
  vector<Predictor::Output> out = {{scores.mutable_cpu_data(), room}};
  const auto plan = [&] { net.Run({.lean = true}); };
  const auto serve = [&] { predictor.Run(in, out); };
  if (!on_gpu) {
    Compare({"the plan", plan}, {"the predictor", serve});
    return 0;
  }
  const auto plan_with_copies = [&] {
    core::Upload(
        input.data_storage().Write(core::Device::kGpu, {core::Shape(shape), core::DType::kF32}),
        in[0].values, input.count() * sizeof(float));
    plan();
    core::Download(out[0].values, output.data_storage().Read(core::Device::kGpu),
                   room * sizeof(float));
  };
  Compare({"the plan and its two copies", plan_with_copies}, {"from host memory", serve});
  CompareThreads(predictor, in);
  in = {{image.gpu_data(), shape, Predictor::Memory::kGpu}};
  out = {{scores.mutable_gpu_data(), room, Predictor::Memory::kGpu}};
  Compare({"the plan", plan}, {"from GPU memory", serve});
  const auto awaited = [](const auto& call) {
    return [call] {
      call();
      core::Synchronize();
    };
  };
  Compare({"the plan, awaited", awaited(plan)}, {"from GPU memory, awaited", awaited(serve)});
  return 0;
}

}  // namespace
}  // namespace caffe

int main(int argc, char** argv) {
  return caffe::RunProgram(argc, argv, "Usage: predictor_overhead [FLAGS] DEPLOY.prototxt",
                           caffe::TimeOverhead);
}
