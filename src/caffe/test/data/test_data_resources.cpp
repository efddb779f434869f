// How the pipeline bounds its memory, and accounts for its time.
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "caffe/data/pipeline/stall_meter.hpp"
#include "caffe/data/source/key_index.hpp"
#include "caffe/data/source/mapped_pages.hpp"
#include "caffe/test/support/data_fixture.hpp"

namespace caffe::data_test {

using DataResourceTest = InFolder;
using namespace std::chrono_literals;

TEST_F(DataResourceTest, AKeyIndexFindsEveryRecordInBoundedMemory) {
  set<string> keys = {"a", "ab", "abc", "b\xff", string("b\0", 2), "\xfe"};
  for (int i = 0; i < 500; ++i) keys.insert(Text(i * i, "_name.jpg"));
  for (const string backend : {"lmdb", "leveldb"}) {
    const std::unique_ptr<db::DB> database(db::GetDB(backend));
    database->Open(backend, db::NEW);
    const std::unique_ptr<db::Transaction> transaction(database->NewTransaction());
    for (const string& key : keys) transaction->Put(key, "value");
    transaction->Commit();
    const std::unique_ptr<db::Cursor> cursor(database->NewCursor());
    for (const size_t most_bytes : {100, 1000, 100000}) {
      core::KeyIndex index(most_bytes);
      for (const string& key : keys) {
        ASSERT_TRUE(index.Add(key));
        ASSERT_LE(index.bytes(), most_bytes);
      }
      EXPECT_FALSE(index.Add("a"));
      for (int64_t entry = index.size() - 1; entry >= 0; --entry) {
        index.Find(entry, *cursor);
        ASSERT_EQ(cursor->key(), *std::next(keys.begin(), entry));
      }
    }
  }
}

static int64_t ResidentBytes() {
  int64_t pages = 0;
  std::ifstream("/proc/self/statm") >> pages >> pages;
  return pages * sysconf(_SC_PAGESIZE);
}

TEST_F(DataResourceTest, PagesThatHaveBeenReadAreGivenBackAndStayReadable) {
  constexpr int kBytes = 64 << 20;
  constexpr int kPage = 4096;
  Write("file", string(kBytes, 1));
  const int file = open("file", O_RDONLY);
  void* const memory = mmap(nullptr, kBytes, PROT_READ, MAP_SHARED, file, 0);
  close(file);
  ASSERT_NE(memory, MAP_FAILED);
  [[maybe_unused]] const int64_t before = ResidentBytes();
  int sum = 0;
  {
    core::MappedPages pages(2 << 20);
    for (int at = 0; at < 2 * kBytes; at += kPage) {
      const char* const byte = static_cast<const char*>(memory) + at % kBytes;
      pages.Touch(byte, kPage);
      sum += *byte;
    }
  }
  EXPECT_EQ(sum, 2 * kBytes / kPage);
#ifndef __SANITIZE_THREAD__  // Its shadow of the pages stays resident.
  EXPECT_LT(ResidentBytes() - before, kBytes / 4);
#endif
  munmap(memory, kBytes);
}

TEST(StallMeterTest, ReportsTheShareOfEachPeriodIfItIsNotable) {
  const core::StallMeter::Clock::time_point start;
  core::StallMeter meter(core::Device::kCpu, start);
  const auto share_after = [&](std::chrono::milliseconds wait, std::chrono::milliseconds now) {
    meter.BeginWait(start + now - wait);
    meter.EndWait(start + now);
    const auto report = meter.Review(start + now);
    return report ? report->share : -1;
  };
  EXPECT_EQ(share_after(600ms, 1s), -1);
  EXPECT_DOUBLE_EQ(share_after(400ms, 4s), 0.25);
  EXPECT_EQ(share_after(1s, 44s), -1);
  EXPECT_EQ(share_after(10s, 60s), -1);
  EXPECT_DOUBLE_EQ(share_after(10s, 84s), 0.5);
}

}  // namespace caffe::data_test
