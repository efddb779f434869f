#include "caffe/solvers/state_file.hpp"

#include <filesystem>

#include "caffe/io/hdf5_file.hpp"
#include "caffe/util/hdf5.hpp"
#include "caffe/util/io.hpp"

namespace caffe::core {

static void RequireSoundProgress(const string& path, const SolverState& state) {
  if (!state.has_iter()) throw FileError(path, " is not a solver state: it holds no iteration");
  if (state.iter() < 0 || state.current_step() < 0) {
    throw FileError(path, " is damaged: its iter is ", state.iter(), " and its current_step ",
                    state.current_step());
  }
  if (state.has_loss_scale() && !(std::isfinite(state.loss_scale()) && state.loss_scale() > 0)) {
    throw FileError(path, " is damaged: its loss_scale is ", state.loss_scale());
  }
}

template <typename Dtype>
StateFile<Dtype> StateFile<Dtype>::ReadBinary(const string& path) {
  StateFile file;
  ReadProtoFromBinaryFileOrDie(path, &file.progress);
  RequireSoundProgress(path, file.progress);
  for (const BlobProto& stored : file.progress.history()) {
    try {
      file.history.emplace_back(new Blob<Dtype>)->FromProto(stored);
    } catch (const Error& error) {
      throw FileError(path, " is damaged: ", error.what());
    }
  }
  file.progress.clear_history();
  return file;
}

template <typename Dtype>
void StateFile<Dtype>::WriteBinary(const string& path) const {
  SolverState state = progress;
  for (const auto& blob : history) blob->ToProto(state.add_history());
  WriteProtoToBinaryFile(state, path);
}

template <typename T>
static T ReadHdf5Number(hid_t parent, const string& name) {
  T value{};
  ReadHdf5Values(parent, name, &value, 1);
  return value;
}

template <typename Dtype>
StateFile<Dtype> StateFile<Dtype>::ReadHdf5(const string& path) {
  const Hdf5Id root = OpenHdf5File(path);
  StateFile file;
  SolverState& state = file.progress;
  state.set_iter(hdf5_load_int(root, "iter"));
  state.set_current_step(hdf5_load_int(root, "current_step"));
  if (HasHdf5Link(root, "learned_net"))
    state.set_learned_net(hdf5_load_string(root, "learned_net"));
  if (HasHdf5Link(root, "random_seed")) {
    state.set_random_seed(ReadHdf5Number<uint64_t>(root, "random_seed"));
  }
  if (HasHdf5Link(root, "loss_scale")) {
    state.set_loss_scale(ReadHdf5Number<float>(root, "loss_scale"));
    state.set_loss_scale_age(hdf5_load_int(root, "loss_scale_age"));
  }
  RequireSoundProgress(path, state);

  const Hdf5Id group = OpenHdf5Group(root, "history");
  const int count = hdf5_get_num_links(group);
  for (int i = 0; i < count; ++i) {
    hdf5_load_nd_dataset(group, Text(i).c_str(), 0, kMaxBlobAxes,
                         file.history.emplace_back(new Blob<Dtype>).get(), /*reshape=*/true);
  }
  return file;
}

template <typename Dtype>
void StateFile<Dtype>::WriteHdf5(const string& path) const {
  WriteHdf5File(path, [&](hid_t root) {
    hdf5_save_int(root, "iter", progress.iter());
    hdf5_save_int(root, "current_step", progress.current_step());
    hdf5_save_string(root, "learned_net", progress.learned_net());
    const uint64_t seed = progress.random_seed();
    WriteHdf5Values(root, "random_seed", {1}, &seed);
    if (progress.has_loss_scale()) {
      const float scale = progress.loss_scale();
      WriteHdf5Values(root, "loss_scale", {1}, &scale);
      hdf5_save_int(root, "loss_scale_age", progress.loss_scale_age());
    }
    const Hdf5Id group = CreateHdf5Group(root, "history");
    for (size_t i = 0; i < history.size(); ++i) hdf5_save_nd_dataset(group, Text(i), *history[i]);
  });
}

string FindWeightsOfState(const string& state_path, const string& learned_net) {
  namespace fs = std::filesystem;
  const fs::path beside = fs::path(state_path).parent_path() / fs::path(learned_net).filename();
  std::error_code ignored;
  return fs::is_regular_file(beside, ignored) ? beside.string() : learned_net;
}

template struct StateFile<float>;
template struct StateFile<double>;

}  // namespace caffe::core
