#include "caffe/train/snapshot/state_file.hpp"

#include <cstring>
#include <filesystem>

#include "caffe/format/file/file.hpp"
#include "caffe/format/hdf5/hdf5_probe.hpp"
#include "caffe/format/proto/encoding.hpp"
#include "caffe/format/proto/weights_file.hpp"
#include "caffe/train/snapshot/hdf5_state.hpp"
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
  const RunState& run = state.run();
  const auto finite = [](double value) { return std::isfinite(value); };
  if (!finite(run.fixed_lr()) || !finite(run.changed_base_lr()) || !finite(run.best_score()) ||
      !std::ranges::all_of(run.recent_loss(), finite)) {
    throw FileError(path, " is damaged: it holds a rate, score or loss that is not finite");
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
StateFile<Dtype> StateFile<Dtype>::ReadHdf5(const string& path) {
  StateFile file = ReadHdf5State<Dtype>(path);
  RequireSoundProgress(path, file.progress);
  return file;
}

string EncodeState(const SolverState& state, bool hdf5, const string& path) {
  return hdf5 ? EncodeHdf5State(state, path) : EncodeMessage(state, path);
}

// Stored in files, so it must never change.
uint64_t DigestOfFile(std::string_view bytes) {
  constexpr uint64_t kOddFactor = 0x9e3779b97f4a7c15;
  uint64_t digest = bytes.size();
  const auto add = [&](size_t at, size_t length) {
    uint64_t word = 0;
    std::memcpy(&word, bytes.data() + at, length);
    digest = (digest ^ word) * kOddFactor;
    digest ^= digest >> 32;
  };
  size_t at = 0;
  for (; bytes.size() - at > sizeof(digest); at += sizeof(digest)) add(at, sizeof(digest));
  if (at < bytes.size()) add(at, bytes.size() - at);
  return digest;
}

static bool AreWeightsOf(const SolverState& state, const string& weights) {
  return DigestOfFile(ReadFile(weights)) == state.run().weights_digest();
}

string FindWeightsOfState(const string& state_path, const SolverState& state) {
  namespace fs = std::filesystem;
  const string& named = state.learned_net();
  vector<string> places = {fs::path(state_path).parent_path() / fs::path(named).filename(), named};
  if (const size_t ending = state_path.rfind(".solverstate"); ending != string::npos) {
    places.push_back(state_path.substr(0, ending) +
                     (named.ends_with(".h5") ? ".caffemodel.h5" : ".caffemodel"));
  }
  std::error_code ignored;
  std::erase_if(places, [&](const string& path) { return !fs::is_regular_file(path, ignored); });
  if (places.empty()) return named;
  const bool choice = std::ranges::any_of(
      places, [&](const string& path) { return !fs::equivalent(path, places[0], ignored); });
  if (!choice || !state.run().has_weights_digest()) return places[0];
  const auto own =
      std::ranges::find_if(places, [&](const string& path) { return AreWeightsOf(state, path); });
  return own != places.end() ? *own : places[0];
}

void RequireWholeSnapshot(const string& state_path) {
  const SolverState state = (IsHdf5File(state_path) ? StateFile<float>::ReadHdf5(state_path)
                                                    : StateFile<float>::ReadBinary(state_path))
                                .progress;
  // It follows the history, and a message that ends between two fields still parses.
  if (!state.has_current_step()) throw FileError(state_path, " is truncated");
  const string weights = FindWeightsOfState(state_path, state);
  if (state.run().has_weights_digest()) {
    if (AreWeightsOf(state, weights)) return;
    throw FileError(weights, " is not the file that was saved with the state");
  }
  if (IsHdf5File(weights)) {
    CheckHdf5File(weights);
  } else {
    ReadBinaryWeights(weights);
  }
}

template struct StateFile<float>;
template struct StateFile<double>;

}  // namespace caffe::core
