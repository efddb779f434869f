
#include <google/protobuf/text_format.h>

#include "caffe/format/hdf5/hdf5_file.hpp"
#include "caffe/train/snapshot/state_file.hpp"
#include "caffe/util/hdf5.hpp"

namespace caffe::core {

template <typename T>
static T ReadHdf5Number(hid_t parent, const string& name) {
  T value{};
  ReadHdf5Values(parent, name, &value, 1);
  return value;
}

SolverState ReadHdf5State(const string& path, bool with_history) {
  const Hdf5Id root = OpenHdf5File(path);
  SolverState state;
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
  if (HasHdf5Link(root, "run")) {
    google::protobuf::TextFormat::Parser parser;
    parser.AllowUnknownField(true);
    constexpr int kDeepest = 16;
    parser.SetRecursionLimit(kDeepest);
    if (!parser.ParseFromString(hdf5_load_string(root, "run"), state.mutable_run())) {
      FailInHdf5(root, "run", "is damaged");
    }
  }
  if (!with_history) return state;

  const Hdf5Id group = OpenHdf5Group(root, "history");
  const int count = hdf5_get_num_links(group);
  for (int i = 0; i < count; ++i) {
    RequireStoredValues(group, Text(i));
    int64_t room = INT_MAX;
    ReadHdf5Blob(group, Text(i), room, state.add_history());
  }
  return state;
}

string EncodeHdf5State(const SolverState& state, const string& path) {
  return BuildHdf5File(path, [&](hid_t root) {
    hdf5_save_int(root, "iter", state.iter());
    hdf5_save_int(root, "current_step", state.current_step());
    hdf5_save_string(root, "learned_net", state.learned_net());
    const uint64_t seed = state.random_seed();
    WriteHdf5Values(root, "random_seed", {1}, &seed);
    if (state.has_loss_scale()) {
      const float scale = state.loss_scale();
      WriteHdf5Values(root, "loss_scale", {1}, &scale);
      hdf5_save_int(root, "loss_scale_age", state.loss_scale_age());
    }
    string run;
    if (!google::protobuf::TextFormat::PrintToString(state.run(), &run))
      FailInHdf5(root, "run", "cannot be printed");
    hdf5_save_string(root, "run", run);
    const Hdf5Id group = CreateHdf5Group(root, "history");
    for (int i = 0; i < state.history_size(); ++i) WriteHdf5Blob(group, Text(i), state.history(i));
  });
}

}  // namespace caffe::core
