#include "caffe/train/snapshot/state_file.hpp"

#include <google/protobuf/io/zero_copy_stream_impl.h>
#include <google/protobuf/wire_format_lite.h>

#include <cstring>
#include <filesystem>

#include "caffe/base/open_file.hpp"
#include "caffe/format/file/file.hpp"
#include "caffe/format/hdf5/hdf5_probe.hpp"
#include "caffe/format/proto/weights_file.hpp"
#include "caffe/format/proto/wire_format.hpp"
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
StateFile<Dtype> ReadState(const string& path, bool hdf5) {
  StateFile<Dtype> file;
  if (hdf5) {
    file.progress = ReadHdf5State(path, /*with_history=*/true);
  } else {
    ReadProtoFromBinaryFileOrDie(path, &file.progress);
  }
  RequireSoundProgress(path, file.progress);
  for (BlobProto& stored : *file.progress.mutable_history()) {
    try {
      file.history.emplace_back(new Blob<Dtype>)->FromProto(stored);
      BlobProto().Swap(&stored);  // So that memory never holds the whole history twice.
    } catch (const Error& error) {
      throw FileError(path, " is damaged: ", error.what());
    }
  }
  file.progress.clear_history();
  return file;
}

/// The bytes of a binary state's fields other than its history, which is not read from the disk.
static string BytesWithoutHistory(const string& path) {
  namespace io = google::protobuf::io;
  using Wire = google::protobuf::internal::WireFormatLite;
  const OpenFile file(path, O_RDONLY);
  io::FileInputStream from_file(file.fd());
  io::CodedInputStream in(&from_file);
  string bytes;
  io::StringOutputStream to_bytes(&bytes);
  io::CodedOutputStream out(&to_bytes);
  while (const uint32_t tag = in.ReadTag()) {
    const bool history = Wire::GetTagFieldNumber(tag) == SolverState::kHistoryFieldNumber;
    if (history ? Wire::SkipField(&in, tag) : Wire::SkipField(&in, tag, &out)) continue;
    throw FileError(path, " is damaged");
  }
  out.Trim();
  return bytes;
}

std::optional<RunState> PeekRunState(const string& path) {
  if (std::error_code missing; !std::filesystem::is_regular_file(path, missing)) return {};
  try {
    if (IsHdf5File(path)) return ReadHdf5State(path, /*with_history=*/false).run();
    SolverState state;
    if (!state.ParseFromString(BytesWithoutHistory(path)) || !state.has_current_step()) return {};
    return state.run();
  } catch (const Error&) {
    return {};
  }
}

/// The first difference between two lists of names, or nothing if they are equal.
static string FirstDifference(const auto& saved, const auto& own) {
  const auto [theirs, ours] = std::ranges::mismatch(saved, own);
  if (theirs == saved.end() && ours == own.end()) return "";
  return Text("it has ", theirs != saved.end() ? *theirs : "nothing more", " where this run has ",
              ours != own.end() ? *ours : "nothing more");
}

void RequireSameTraining(const string& path, const RunState& saved, const RunState& own) {
  if (!saved.has_solver_type()) return;
  const auto refuse = [&](const char* what, const string& difference) {
    if (difference.empty()) return;
    throw FileError(path, " is of ", what, ": ", difference,
                    "; to start a new run from its weights, give those as `weights`");
  };
  refuse("another type of solver",
         FirstDifference(std::array{saved.solver_type()}, std::array{own.solver_type()}));
  // A list or a database that was made from the class folders names no classes.
  if (!saved.class_name().empty() && !own.class_name().empty()) {
    refuse("other classes", FirstDifference(saved.class_name(), own.class_name()));
  }
  refuse("another net", FirstDifference(saved.learned_blob(), own.learned_blob()));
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
  const SolverState state = ReadState<float>(state_path, IsHdf5File(state_path)).progress;
  // A message that is cut off between two fields still parses, and this field follows the history.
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

template StateFile<float> ReadState(const string&, bool);
template StateFile<double> ReadState(const string&, bool);

}  // namespace caffe::core
