#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <thread>

#include "caffe/format/database/database_writer.hpp"
#include "caffe/test/support/file_fixture.hpp"
#include "caffe/util/db_lmdb.hpp"

namespace caffe::file_test {

namespace fs = std::filesystem;

/// The values do not compress.
static Records SomeRecords(int count, size_t size) {
  std::mt19937 engine(count);
  Records records;
  for (int i = 0; i < count; ++i) {
    string value(size, '\0');
    std::ranges::generate(value, std::ref(engine));
    records.emplace_back(format_int(i, 8), value);
  }
  return records;
}

class DatabaseTest : public InScratchFolder, public testing::WithParamInterface<const char*> {
 protected:
  std::unique_ptr<db::DB> Opened(const string& source, db::Mode mode) const {
    std::unique_ptr<db::DB> database(db::GetDB(backend_));
    database->Open(source, mode);
    return database;
  }

  const string backend_ = GetParam();
};
INSTANTIATE_TEST_SUITE_P(, DatabaseTest, testing::Values("lmdb", "leveldb"),
                         [](const auto& info) { return info.param; });

TEST_P(DatabaseTest, ReturnsRecordsInTheOrderOfTheirKeys) {
  WriteRecords(backend_, "db", {{"b", "2"}, {"a", Bytes({0, 1})}});
  WriteRecords(backend_, "db", {{"c", ""}, {"b", "two"}}, db::WRITE);
  EXPECT_EQ(ReadRecords(backend_, "db"), (Records{{"a", Bytes({0, 1})}, {"b", "two"}, {"c", ""}}));
}

TEST_P(DatabaseTest, OpensTwiceAndCursorsOutliveIt) {
  WriteRecords(backend_, "db", {{"a", "1"}, {"b", "2"}});
  const std::unique_ptr<db::Cursor> first(Opened("db", db::READ)->NewCursor());
  const std::unique_ptr<db::Cursor> second(Opened("./db/", db::READ)->NewCursor());
  std::thread([&] { first->Next(); }).join();
  EXPECT_EQ(first->value_view(), "2");
  EXPECT_EQ(second->value_view(), "1");
  first->Next();
  EXPECT_FALSE(first->valid());
  EXPECT_THAT(MessageOf([&] { first->key(); }), HasSubstr("db has no record at the cursor"));
  first->SeekToFirst();
  EXPECT_EQ(first->key(), "a");
}

TEST_P(DatabaseTest, KeepsOnlyCommittedRecords) {
  const auto database = Opened("db", db::NEW);
  const std::unique_ptr<db::Transaction> transaction(database->NewTransaction());
  EXPECT_THAT(ReadRecords(backend_, "db"), IsEmpty());
  transaction->Put("a", "1");
  transaction->Commit();
  transaction->Put("b", "2");
  EXPECT_EQ(ReadRecords(backend_, "db"), (Records{{"a", "1"}}));
}

TEST_P(DatabaseTest, ReadsAReadOnlyFolderWithoutChangingIt) {
  const Records records = SomeRecords(20, 100);
  WriteRecords(backend_, "db", records);
  fs::remove("db/lock.mdb");
  const vector<string> files = FilesIn("db");
  fs::permissions(".", fs::perms::all);
  fs::permissions("db", fs::perms(0555));
  for (const string& file : files) fs::permissions("db/" + file, fs::perms(0444));
  // Permissions do not bind root.
  constexpr uid_t kNobody = 65534;
  const bool was_root = geteuid() == 0 && seteuid(kNobody) == 0;
  Records found;
  EXPECT_NO_THROW(found = ReadRecords(backend_, "db"));
  ASSERT_TRUE(!was_root || seteuid(0) == 0);
  EXPECT_EQ(found, records);
  EXPECT_EQ(FilesIn("db"), files);
  fs::permissions("db", fs::perms::owner_all);
}

TEST_P(DatabaseTest, NamesWhatIsWrongWithThePath) {
  const string other = backend_ == "lmdb" ? "leveldb" : "lmdb";
  WriteRecords(other, "other", {{"a", "1"}});
  fs::create_directory("folder");
  core::WriteFile("file", "x");
  const Records cases = {{"gone", "gone: No such file"},
                         {"folder", "folder: the folder holds no database"},
                         {"file", "file: it is a file"},
                         {"other", "--backend=" + other}};
  for (const auto& row : cases) {
    EXPECT_THAT(MessageOf([&] { Opened(row.first, db::READ); }), HasSubstr(row.second));
  }
  EXPECT_THAT(FilesIn("folder"), IsEmpty());
  EXPECT_THAT(MessageOf([&] { Opened("other", db::NEW); }), HasSubstr("other: it exists"));
  EXPECT_THAT(MessageOf<Error>([] { db::GetDB("sql"); }), HasSubstr("use lmdb or leveldb"));
}

TEST_P(DatabaseTest, ATruncatedOneIsAnError) {
  for (const size_t record_size : {100, 10000}) {
    for (const double share : {0.0, 0.3, 0.6}) {
      fs::remove_all("db");
      {
        DatabaseWriter writer(backend_, "db");
        for (const auto& [key, value] : SomeRecords(300, record_size)) writer.Put(key, value);
        writer.Finish();
      }
      fs::path largest = "db/data.mdb";
      for (const auto& entry : fs::directory_iterator("db")) {
        if (!fs::exists(largest) ||
            (backend_ != "lmdb" && entry.file_size() > fs::file_size(largest)))
          largest = entry;
      }
      fs::resize_file(largest,
                      static_cast<size_t>(share * static_cast<double>(fs::file_size(largest))));
      EXPECT_THAT(MessageOf([&] { ReadRecords(backend_, "db"); }),
                  AllOf(HasSubstr("db"), testing::ContainsRegex("truncated|empty")));
    }
  }
}

TEST_P(DatabaseTest, AWriterLeavesAllOrNothing) {
  {
    DatabaseWriter writer(backend_, "db/");
    writer.Put("a", "1");
    EXPECT_FALSE(fs::exists("db"));
    std::raise(SIGTERM);
    EXPECT_THAT(MessageOf<Error>([&] { writer.Put("b", "2"); }), HasSubstr("stopped by a signal"));
  }
  EXPECT_THAT(FilesIn("."), IsEmpty());
  DatabaseWriter writer(backend_, "db/");
  writer.Put("a", "1");
  writer.Finish();
  EXPECT_THAT(FilesIn("."), ElementsAre("db"));
  EXPECT_EQ(ReadRecords(backend_, "db"), (Records{{"a", "1"}}));
}

using LevelDbTest = InScratchFolder;

TEST_F(LevelDbTest, WarnsOfATruncatedLog) {
  // A copy that is made before the writer closes has its records in the log.
  const std::unique_ptr<db::DB> writer(db::GetDB("leveldb"));
  writer->Open("db", db::NEW);
  const Records records = SomeRecords(30, 5000);
  for (const auto& record : records) WriteRecords("leveldb", "db", {record}, db::WRITE);
  fs::copy("db", "copy");
  const Complaints complaints;
  EXPECT_EQ(ReadRecords("leveldb", "copy"), records);
  EXPECT_EQ(complaints.text(), "");
  for (const auto& entry : fs::directory_iterator("copy")) {
    if (entry.path().extension() == ".log") fs::resize_file(entry, entry.file_size() - 10);
  }
  EXPECT_EQ(ReadRecords("leveldb", "copy").size(), records.size() - 1);
  EXPECT_THAT(complaints.text(), HasSubstr(".log is truncated"));
}

using LmdbTest = InScratchFolder;

TEST_F(LmdbTest, GrowsBeyondItsFirstMap) {
  const Records records = {{"a", string(size_t{70} << 20, 'x')}, {"b", "2"}};
  WriteRecords("lmdb", "db", records);
  EXPECT_TRUE(ReadRecords("lmdb", "db") == records);
}

TEST_F(LmdbTest, MayLackFreePagesAtItsEnd) {
  const Records records = SomeRecords(300, 3000);
  WriteRecords("lmdb", "db", records);
  // Raises the number of the last page in the newer header.
  string bytes = core::ReadFile("db/data.mdb");
  constexpr size_t kLastPageField = 136;
  ++bytes[sysconf(_SC_PAGESIZE) + kLastPageField + 1];
  core::WriteFile("db/data.mdb", bytes);
  EXPECT_EQ(ReadRecords("lmdb", "db"), records);
}

TEST_F(LmdbTest, ZeroedPagesAreAnError) {
  WriteRecords("lmdb", "db", SomeRecords(3000, 100));
  const size_t size = fs::file_size("db/data.mdb");
  fs::resize_file("db/data.mdb", size / 2 / 4096 * 4096);
  fs::resize_file("db/data.mdb", size);
  EXPECT_THAT(MessageOf([] { ReadRecords("lmdb", "db"); }), HasSubstr("the LMDB db is damaged"));
}

TEST_F(LmdbTest, ACutAtAnyPageIsAnErrorOrLosesNothing) {
  const Records records = SomeRecords(12, 5000);
  for (const auto& record : records) WriteRecords("lmdb", "db", {record}, db::WRITE);
  const size_t page = sysconf(_SC_PAGESIZE);
  for (size_t size = fs::file_size("db/data.mdb") - page; size > 0; size -= page) {
    fs::resize_file("db/data.mdb", size);
    try {
      EXPECT_EQ(ReadRecords("lmdb", "db"), records);
    } catch (const FileError& error) {
      EXPECT_THAT(error.what(), HasSubstr("the LMDB db is truncated"));
    }
  }
}

TEST_F(LmdbTest, NamesTheFormatOfTheOtherMajorVersion) {
  constexpr bool kIsOld = MDB_VERSION_MAJOR == 0;
  WriteRecords("lmdb", "db", {{"a", "1"}});
  string bytes = core::ReadFile("db/data.mdb");
  // From 1.0 on, a page's number is followed by that of its transaction.
  core::WriteFile("db/data.mdb", kIsOld ? bytes.insert(8, 8, '\0') : bytes.erase(8, 8));
  EXPECT_THAT(MessageOf([] { ReadRecords("lmdb", "db"); }),
              HasSubstr(kIsOld ? "has the format of LMDB 1.0" : "has the format of LMDB 0.9"));
}

TEST_F(LmdbTest, AReaderMakesNoLockFileAndWritesThroughNoLink) {
  WriteRecords("lmdb", "db", {{"a", "1"}});
  fs::remove("db/lock.mdb");
  EXPECT_EQ(ReadRecords("lmdb", "db").size(), 1);
  EXPECT_THAT(FilesIn("db"), ElementsAre("data.mdb"));
  core::WriteFile("notes", "mine");
  fs::create_symlink("../notes", "db/lock.mdb");
  EXPECT_EQ(ReadRecords("lmdb", "db").size(), 1);
  EXPECT_EQ(core::ReadFile("notes"), "mine");
}

/// A cursor at the first of two records, which another process then overwrites several times.
static std::unique_ptr<db::Cursor> CursorThatAWriterOvertakes() {
  db::LMDB database;
  database.Open("db", db::READ);
  std::unique_ptr<db::Cursor> cursor(database.NewCursor());
  const pid_t writer = fork();
  if (writer == 0) {
    for (int i = 0; i < 5; ++i) WriteRecords("lmdb", "db", {{"b", "new"}}, db::WRITE);
    _exit(0);
  }
  int status = 1;
  waitpid(writer, &status, 0);
  EXPECT_EQ(status, 0);
  return cursor;
}

TEST_F(LmdbTest, AWriterSparesALockedReaderAndStopsAnUnlockedOne) {
  WriteRecords("lmdb", "db", {{"a", "1"}, {"b", "2"}});
  auto cursor = CursorThatAWriterOvertakes();
  cursor->Next();
  EXPECT_EQ(cursor->value(), "2");
  cursor.reset();
  fs::remove("db/lock.mdb");
  cursor = CursorThatAWriterOvertakes();
  EXPECT_THAT(MessageOf([&] { cursor->Next(); }), HasSubstr("changed while it was read"));
}

TEST_F(LmdbTest, NamesAKeyThatIsTooLong) {
  EXPECT_THAT(MessageOf([] {
                WriteRecords("lmdb", "db", {{string(600, 'k'), "1"}});
              }),
              HasSubstr("takes keys of 1 to 511 bytes"));
}

}  // namespace caffe::file_test
