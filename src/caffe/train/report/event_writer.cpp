// An events file is a row of records: a length of 8 bytes, its checksum, an Event message, and its
// checksum. The few fields that scalars need are encoded here by hand.
#include "caffe/train/report/event_writer.hpp"

#include <glog/logging.h>

#include <bit>
#include <chrono>
#include <filesystem>
#include <iomanip>

#include "caffe/error.hpp"
#include "caffe/format/file/file.hpp"

namespace caffe::core {
namespace {
namespace events {

// The numbers of the fields in TensorBoard's messages.
enum Event { kWallTime = 1, kStep = 2, kFileVersion = 3, kSummary = 5, kSessionLog = 7 };
enum Summary { kValue = 1 };
enum Value { kTag = 1, kSimpleValue = 2 };
enum SessionLog { kStatus = 1 };
constexpr int kStatusStart = 1;
/// An output with more is hardly a score, and would bury the others.
constexpr size_t kMostElements = 100;

std::string LittleEndian(uint64_t value, int bytes) {
  std::string out;
  for (int i = 0; i < bytes; ++i, value >>= 8) out += static_cast<char>(value);
  return out;
}

std::string Varint(uint64_t value) {
  std::string out;
  for (; value >= 0x80; value >>= 7) out += static_cast<char>(value | 0x80);
  return out + static_cast<char>(value);
}

std::string Field(int number, int value) { return Varint(number << 3) + Varint(value); }
std::string Field(int number, double value) {
  return Varint(number << 3 | 1) + LittleEndian(std::bit_cast<uint64_t>(value), 8);
}
std::string Field(int number, const std::string& bytes) {
  return Varint(number << 3 | 2) + Varint(bytes.size()) + bytes;
}
std::string Field(int number, float value) {
  return Varint(number << 3 | 5) + LittleEndian(std::bit_cast<uint32_t>(value), 4);
}

/// The bytes, then their CRC-32C, rotated and offset as the format wants it.
std::string WithChecksum(const std::string& bytes) {
  uint32_t crc = ~0U;
  for (const char byte : bytes) {
    crc ^= static_cast<uint8_t>(byte);
    for (int bit = 0; bit < 8; ++bit) crc = crc >> 1 ^ (crc & 1) * 0x82f63b78;
  }
  return bytes + LittleEndian(std::rotr(~crc, 15) + 0xa282ead8, 4);
}

/// Part of a Summary.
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

}  // namespace events
}  // namespace

EventWriter::EventWriter(const std::string& folder)
    // TensorBoard reads a folder's files in the order of their names.
    : path_(Text(folder, "/events.out.tfevents.", std::fixed, std::setprecision(6), events::Now(),
                 '.', getpid())) {
  std::error_code failure;
  std::filesystem::create_directories(folder, failure);
  if (!failure) file_.emplace(path_, O_WRONLY | O_CREAT | O_EXCL);
  if (failure || file_->fd() < 0) {
    const std::string reason = SystemReason(failure ? failure.value() : errno);
    throw FileError("cannot write TensorBoard's events in ", folder, ": ", reason);
  }
  Append(0, events::Field(events::kFileVersion, std::string("brain.Event:2")));
}

void EventWriter::OnStart(int iteration, int /*end*/) {
  if (std::exchange(reached_, iteration) == iteration) return;
  // Makes TensorBoard drop what an earlier run has reported from this iteration on.
  Append(iteration,
         events::Field(events::kSessionLog, events::Field(events::kStatus, events::kStatusStart)));
}

void EventWriter::OnDisplay(int iteration, const std::vector<Score>& own,
                            const std::vector<Score>& outputs) {
  Append(iteration, events::Field(events::kSummary, events::Scalars("solver", own) +
                                                        events::Scalars("train", outputs)));
}

void EventWriter::OnTested(int iteration, int net, const std::vector<Score>& outputs) {
  const std::string group = net == 0 ? "test" : Text("test_", net);
  Append(iteration, events::Field(events::kSummary, events::Scalars(group, outputs)));
}

void EventWriter::Append(int iteration, const std::string& content) {
  using namespace events;
  if (!file_) return;
  const std::string event = Field(kWallTime, Now()) + Field(kStep, iteration) + content;
  if (file_->Write(WithChecksum(LittleEndian(event.size(), 8)) + WithChecksum(event))) return;
  const std::string reason = SystemReason(errno);
  LOG(WARNING) << "Training goes on without TensorBoard's events, as " << path_
               << " cannot be written: " << reason;
  file_.reset();
}

}  // namespace caffe::core
