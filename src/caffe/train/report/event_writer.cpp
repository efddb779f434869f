// An events file is a row of records: a length of 8 bytes, its checksum, an Event message, and its
// checksum. The few fields that scalars need are set by number, without TensorBoard's schema.

#include <google/protobuf/unknown_field_set.h>

#include <bit>
#include <boost/crc.hpp>
#include <boost/endian/conversion.hpp>
#include <chrono>
#include <filesystem>
#include <iomanip>
#include <optional>

#include "caffe/base/log.hpp"
#include "caffe/base/open_file.hpp"
#include "caffe/error.hpp"
#include "caffe/format/file/file.hpp"
#include "caffe/train/report/watcher.hpp"

namespace caffe::core {
namespace {

// The numbers of the fields in TensorBoard's messages.
enum EventField { kWallTime = 1, kStep = 2, kFileVersion = 3, kSummary = 5, kSessionLog = 7 };
enum Summary { kValue = 1 };
enum Value { kTag = 1, kSimpleValue = 2 };
enum SessionLog { kStatus = 1 };
constexpr int kStatusStart = 1;
/// An output with more is hardly a score, and would bury the others.
constexpr size_t kMostElements = 100;

/// One field of a message, in Protobuf's wire format. A message is a row of them.
template <typename T>
std::string Field(int number, const T& value) {
  google::protobuf::UnknownFieldSet field;
  if constexpr (std::same_as<T, int>) field.AddVarint(number, value);
  if constexpr (std::same_as<T, float>) field.AddFixed32(number, std::bit_cast<uint32_t>(value));
  if constexpr (std::same_as<T, double>) field.AddFixed64(number, std::bit_cast<uint64_t>(value));
  if constexpr (std::same_as<T, std::string>) field.AddLengthDelimited(number, value);
  std::string bytes;
  field.SerializeToString(&bytes);
  return bytes;
}

template <typename T>
std::string LittleEndian(T value) {
  boost::endian::native_to_little_inplace(value);
  return {reinterpret_cast<const char*>(&value), sizeof(value)};
}

/// The bytes, then their CRC-32C, rotated and offset as the format wants it.
std::string WithChecksum(const std::string& bytes) {
  const uint32_t crc = boost::crc<32, 0x1edc6f41, ~0U, ~0U, true, true>(bytes.data(), bytes.size());
  return bytes + LittleEndian<uint32_t>(std::rotr(crc, 15) + 0xa282ead8);
}

/// The Value fields of a Summary, one for each element of each score.
std::string Scalars(const std::string& group, const std::vector<Score>& scores) {
  std::string out;
  for (const auto& [name, values] : scores) {
    if (values.size() > kMostElements) continue;
    for (size_t i = 0; i < values.size(); ++i) {
      const std::string tag = Text(group, '/', name, values.size() > 1 ? Text('/', i) : "");
      out += Field(kValue, Field(kTag, tag) + Field(kSimpleValue, static_cast<float>(values[i])));
    }
  }
  return out;
}

double Now() {
  return std::chrono::duration<double>(std::chrono::system_clock::now().time_since_epoch()).count();
}

class EventWriter : public Watcher {
 public:
  explicit EventWriter(const std::string& folder)
      // TensorBoard reads a folder's files in the order of their names.
      : path_(Text(folder, "/events.out.tfevents.", std::fixed, std::setprecision(6), Now(), '.',
                   getpid())) {
    std::error_code failure;
    std::filesystem::create_directories(folder, failure);
    if (!failure) file_.emplace(path_, O_WRONLY | O_CREAT | O_EXCL);
    if (failure || file_->fd() < 0) {
      const std::string reason = SystemReason(failure ? failure.value() : errno);
      throw FileError("cannot write TensorBoard's events in ", folder, ": ", reason);
    }
    Append(0, Field(kFileVersion, std::string("brain.Event:2")));
  }

  void OnStart(int iteration, int /*end*/) override {
    if (std::exchange(reached_, iteration) == iteration) return;
    // Makes TensorBoard drop what an earlier run has reported from this iteration on.
    Append(iteration, Field(kSessionLog, Field(kStatus, kStatusStart)));
  }

  void OnStep(int finished, double /*loss*/) override { reached_ = finished; }
  void OnDisplay(int iteration, const std::vector<Score>& own,
                 const std::vector<Score>& outputs) override {
    Append(iteration, Field(kSummary, Scalars("solver", own) + Scalars("train", outputs)));
  }

  void OnTested(int iteration, int net, const std::vector<Score>& outputs) override {
    const std::string group = net == 0 ? "test" : Text("test_", net);
    Append(iteration, Field(kSummary, Scalars(group, outputs)));
  }

 private:
  void Append(int iteration, const std::string& content) {
    if (!file_) return;
    const std::string event = Field(kWallTime, Now()) + Field(kStep, iteration) + content;
    if (file_->Write(WithChecksum(LittleEndian<uint64_t>(event.size())) + WithChecksum(event)))
      return;
    const std::string reason = SystemReason(errno);
    LOG(WARNING) << "Training goes on without TensorBoard's events, as " << path_
                 << " cannot be written: " << reason;
    file_.reset();
  }

  std::string path_;
  std::optional<OpenFile> file_;
  /// Where the next Step goes on, unless a state is restored.
  int reached_ = -1;
};

}  // namespace

std::unique_ptr<Watcher> OpenEventWriter(const std::string& folder) {
  return std::make_unique<EventWriter>(folder);
}

}  // namespace caffe::core
