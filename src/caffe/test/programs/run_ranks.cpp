// Usage: run_ranks [--plugin FILE] GPUS SOLVER...
// A program as users of NCCL::Run write it, with a layer of its own, for
// python/tests/ranks/test_ranks.py. GPUS is a list such as 0,0, or "cpu" under mpirun. Its main
// adds a line to the file named as the first solver, with .mains appended.
#include "caffe/caffe.hpp"
#include "caffe/layers/neuron_layer.hpp"
#include "caffe/plugin.hpp"
#include "caffe/util/math_functions.hpp"

DEFINE_string(plugin, "", "A plugin for main to load.");

namespace caffe {

/// y = x, by a layer that only this program has.
template <typename Dtype>
class OwnCopyLayer : public NeuronLayer<Dtype> {
 public:
  using NeuronLayer<Dtype>::NeuronLayer;
  const char* type() const override { return "OwnCopy"; }

 protected:
  void Forward_cpu(const Blobs<Dtype>& bottom, const Blobs<Dtype>& top) override {
    caffe_copy(top[0]->count(), bottom[0]->cpu_data(), top[0]->mutable_cpu_data());
  }
  void Backward_cpu(const Blobs<Dtype>& top, const vector<bool>&,
                    const Blobs<Dtype>& bottom) override {
    caffe_copy(top[0]->count(), top[0]->cpu_diff(), bottom[0]->mutable_cpu_diff());
  }
};

REGISTER_LAYER_CLASS(OwnCopy);

static void TrainWithRun(const string& list, const string& file) {
  vector<int> gpus;
  std::istringstream items(list == "cpu" ? "" : list);
  for (string item; std::getline(items, item, ',');) gpus.push_back(std::stoi(item));
  if (!UseLauncherRank(gpus)) {
    Caffe::SetDevice(gpus.at(0));
    Caffe::set_mode(Caffe::GPU);
    Caffe::set_solver_count(static_cast<int>(gpus.size()));
  }
  const shared_ptr<Solver<float>> solver(SolverRegistry<float>::CreateSolver(ReadSolverFile(file)));
  NCCL<float>(solver).Run(gpus, nullptr);
}

}  // namespace caffe

int main(int argc, char** argv) {
  FLAGS_logtostderr = true;
  caffe::GlobalInit(&argc, &argv);
  // Not to the log, where mpirun mixes the ranks' lines.
  if (argc > 2) std::ofstream(std::string(argv[2]) + ".mains", std::ios::app) << "main\n";
  try {
    if (!FLAGS_plugin.empty()) caffe::LoadPlugin(FLAGS_plugin);
    for (int i = 2; i < argc; ++i) caffe::TrainWithRun(argv[1], argv[i]);
  } catch (const std::exception& error) {
    LOG(ERROR) << error.what();
    return 1;
  }
  return 0;
}
