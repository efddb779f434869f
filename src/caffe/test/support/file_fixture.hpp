// What the tests of file formats and tools share.
#pragma once

#include <glog/logging.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <ctime>
#include <filesystem>
#include <functional>
#include <string>
#include <vector>

#include "caffe/format/file/file.hpp"
#include "caffe/util/db.hpp"
#include "caffe/util/io.hpp"

namespace caffe::file_test {

using testing::AllOf, testing::ElementsAre, testing::HasSubstr, testing::IsEmpty, testing::Not;
using Records = std::vector<std::pair<std::string, std::string>>;

/// Runs each test in an empty working directory of its own.
class InScratchFolder : public testing::Test {
 protected:
  InScratchFolder() {
    MakeTempDir(&folder_);
    std::filesystem::current_path(folder_);
  }
  ~InScratchFolder() override {
    std::error_code ignored;
    std::filesystem::current_path(before_, ignored);
    std::filesystem::remove_all(folder_, ignored);
  }

 private:
  std::filesystem::path before_ = std::filesystem::current_path();
  std::string folder_;
};

/// Collects the warnings and errors that are logged while it exists.
class Complaints : google::LogSink {
 public:
  Complaints() { google::AddLogSink(this); }
  ~Complaints() override { google::RemoveLogSink(this); }
  const std::string& text() const { return text_; }

 private:
  void send(google::LogSeverity severity, const char*, const char*, int, const std::tm*,
            const char* message, size_t size) override {
    if (severity >= google::GLOG_WARNING) text_.append(message, size) += '\n';
  }

  std::string text_;
};

template <typename Exception = FileError>
std::string MessageOf(const std::function<void()>& action) {
  try {
    action();
  } catch (const Exception& error) {
    return error.what();
  }
  return "(nothing was thrown)";
}

/// Sorted, with the hidden ones.
inline std::vector<std::string> FilesIn(const std::string& folder) {
  std::set<std::string> names;
  for (const auto& entry : std::filesystem::directory_iterator(folder))
    names.insert(entry.path().filename());
  return {names.begin(), names.end()};
}

inline void WriteRecords(const std::string& backend, const std::string& source,
                         const Records& records, db::Mode mode = db::NEW) {
  const std::unique_ptr<db::DB> database(db::GetDB(backend));
  database->Open(source, mode);
  const std::unique_ptr<db::Transaction> transaction(database->NewTransaction());
  for (const auto& [key, value] : records) transaction->Put(key, value);
  transaction->Commit();
}

inline Records ReadRecords(const std::string& backend, const std::string& source) {
  const std::unique_ptr<db::DB> database(db::GetDB(backend));
  database->Open(source, db::READ);
  Records records;
  for (const std::unique_ptr<db::Cursor> cursor(database->NewCursor()); cursor->valid();
       cursor->Next()) {
    records.emplace_back(cursor->key(), cursor->value());
  }
  return records;
}

/// Bytes from numbers.
inline std::string Bytes(std::initializer_list<int> values) {
  return {values.begin(), values.end()};
}

}  // namespace caffe::file_test
