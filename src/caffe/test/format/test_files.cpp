// Whole files, text files, image lists and binary messages.
#include <sys/resource.h>

#include <csignal>

#include "caffe/format/file/text_file.hpp"
#include "caffe/format/image/image_list.hpp"
#include "caffe/test/support/file_fixture.hpp"

namespace caffe::file_test {

namespace fs = std::filesystem;
using core::ReadFile, core::WriteFile;
using WholeFileTest = InScratchFolder;
using ImageListTest = InScratchFolder;
using BinaryMessageTest = InScratchFolder;

TEST(FormatIntTest, PadsWithZeros) {
  EXPECT_EQ(format_int(42, 5), "00042");
  EXPECT_EQ(format_int(123456, 5), "123456");
  EXPECT_EQ(format_int(-7, 4), "-007");
}

TEST_F(WholeFileTest, ReplacesContentAndKeepsLinksAndPermissions) {
  WriteFile("real", "old");
  fs::permissions("real", fs::perms::owner_read | fs::perms::owner_write);
  fs::create_symlink("real", "link");
  WriteFile("link", "new content");
  EXPECT_EQ(ReadFile("real"), "new content");
  EXPECT_EQ(ReadFile("real", 3), "new");
  EXPECT_TRUE(fs::is_symlink("link"));
  EXPECT_EQ(fs::status("real").permissions(), fs::perms::owner_read | fs::perms::owner_write);
  EXPECT_THAT(FilesIn("."), ElementsAre("link", "real"));
}

TEST_F(WholeFileTest, AFailedWriteLeavesTheOldFileAndNothingElse) {
  WriteFile("model", "old");
  rlimit before{};
  getrlimit(RLIMIT_FSIZE, &before);
  const rlimit small{100, before.rlim_max};
  const auto handler = std::signal(SIGXFSZ, SIG_IGN);
  setrlimit(RLIMIT_FSIZE, &small);
  const string message = MessageOf([] { WriteFile("model", string(1000, 'x')); });
  setrlimit(RLIMIT_FSIZE, &before);
  std::signal(SIGXFSZ, handler);
  EXPECT_EQ(message, "cannot write model: File too large");
  EXPECT_EQ(ReadFile("model"), "old");
  EXPECT_THAT(FilesIn("."), ElementsAre("model"));
}

TEST_F(WholeFileTest, NamesTheCause) {
  EXPECT_EQ(MessageOf([] { ReadFile("gone"); }), "cannot read gone: No such file or directory");
  EXPECT_EQ(MessageOf([] { ReadFile("."); }), "cannot read .: Is a directory");
  EXPECT_THAT(MessageOf([] { WriteFile("a/b", ""); }), HasSubstr("the folder a does not exist"));
}

TEST_F(WholeFileTest, AZeroByteDoesNotCutANameShort) {
  WriteFile("notes", "mine");
  const string name("notes\0.txt", 10);
  const auto refused = HasSubstr(R"("notes\000.txt" cannot be the name of a file)");
  EXPECT_THAT(MessageOf([&] { WriteFile(name, "other"); }), refused);
  EXPECT_THAT(MessageOf([&] { ReadFile(name); }), refused);
  EXPECT_THAT(MessageOf([&] { core::TemporaryBeside(name); }), refused);
  EXPECT_EQ(ReadFile("notes"), "mine");
  EXPECT_THAT(FilesIn("."), ElementsAre("notes"));
}

TEST(TemporaryNameTest, IsNewAndWritable) {
  string first, second;
  MakeTempFilename(&first);
  MakeTempFilename(&second);
  EXPECT_NE(first, second);
  EXPECT_FALSE(fs::exists(first));
  WriteFile(first, "x");
  EXPECT_TRUE(fs::remove(first));
}

TEST(DecodeTextTest, UndoesEncodingsAndLineEndings) {
  const string expected = "a\né\n";
  for (const string& saved :
       {expected,
        string("\xef\xbb\xbf"
               "a\r\né\r\n"),
        string("a\ré\r"), string("a\r\r\n\xef\xbb\xbfé\n"),
        Bytes({0xff, 0xfe, 'a', 0, '\r', 0, '\n', 0, 0xe9, 0, '\n', 0}),
        Bytes({0xfe, 0xff, 0, 'a', 0, '\n', 0, 0xe9, 0, '\n'}),
        Bytes({0xff, 0xfe, 0, 0, 'a', 0, 0, 0, '\n', 0, 0, 0, 0xe9, 0, 0, 0, '\n', 0, 0, 0})}) {
    EXPECT_EQ(core::DecodeText(saved, "f"), expected);
  }
  EXPECT_EQ(core::DecodeText(Bytes({0xff, 0xfe, 0x3d, 0xd8, 0x00, 0xde}), "f"), "\U0001f600");
  EXPECT_EQ(MessageOf([] {
              core::DecodeText(Bytes({1, 2, 0}), "f");
            }),
            "f is binary, or UTF-16 without a byte-order mark: line 1 holds a zero byte");
  for (const string& broken :
       {Bytes({0xff, 0xfe, 'a', 0, 'b'}), Bytes({0xff, 0xfe, 'a', 0, 0, 0xdc, 'b', 0})}) {
    EXPECT_EQ(MessageOf([&] { core::DecodeText(broken, "f"); }),
              "f is truncated or damaged: byte 4 is not UTF-16");
  }
}

static vector<string> Listed(const string& text) {
  WriteFile("list", text);
  vector<string> entries;
  for (const auto& image : core::ReadImageList("list"))
    entries.push_back(Text(image.line, '|', image.path, '|', image.label));
  return entries;
}

TEST_F(ImageListTest, ToleratesBlanks) {
  EXPECT_THAT(Listed("a.png 1 \r\n\n  my pic 2.png\t\t-2\n \n\"c d.png\"\u00a03.0"),
              ElementsAre("1|a.png|1", "3|my pic 2.png|-2", "5|c d.png|3"));
}

TEST_F(ImageListTest, WarnsOfAListWithoutLabels) {
  const Complaints complaints;
  EXPECT_THAT(Listed("a.png\nb.png\n"), ElementsAre("1|a.png|0", "2|b.png|0"));
  EXPECT_THAT(complaints.text(), HasSubstr("list has no labels"));
}

TEST_F(ImageListTest, NamesTheBadLine) {
  const Records cases = {{"a 1\n\nb cat", "list:3: the label \"cat\""},
                         {"a 1.5", "list:1: the label \"1.5\""},
                         {"a 3000000000", "list:1: the label \"3000000000\""},
                         {"a 1\nb.png", "list:2: \"b.png\" is not a path followed by a label"},
                         {"a.png,1", "list:1: \"a.png,1\" has ','"},
                         {" \n", "list is empty"}};
  for (const auto& row : cases) {
    EXPECT_THAT(MessageOf([&] { Listed(row.first); }), HasSubstr(row.second));
  }
}

TEST_F(BinaryMessageTest, TravelsThroughBothFormats) {
  BlobProto blob, from_text, from_binary;
  blob.add_data(0.1F);
  blob.add_double_data(1.0 / 3);
  WriteProtoToTextFile(blob, "text");
  WriteProtoToBinaryFile(blob, "binary");
  ASSERT_TRUE(ReadProtoFromTextFile("text", &from_text));
  ASSERT_TRUE(ReadProtoFromBinaryFile("binary", &from_binary));
  EXPECT_EQ(from_text.SerializeAsString(), blob.SerializeAsString());
  EXPECT_EQ(from_binary.SerializeAsString(), blob.SerializeAsString());
}

TEST_F(BinaryMessageTest, NamesWhatTheFileIsInstead) {
  BlobProto blob;
  blob.mutable_data()->Resize(100, 1);
  const Records cases = {
      {"", "mean is empty"},
      {"\n<!DOCTYPE html><html>", "mean is an HTML"},
      {"version https://git-lfs.github.com/spec/v1\n", "mean is a Git LFS pointer"},
      {"\x93NUMPY", "mean is a NumPy file"},
      {"name: \"net\"\n", "mean is text"},
      {blob.SerializeAsString().substr(0, 303), "mean is truncated (or it is not a BlobProto)"}};
  for (const auto& [bytes, message] : cases) {
    WriteFile("mean", bytes);
    EXPECT_THAT(MessageOf([&] { ReadProtoFromBinaryFileOrDie("mean", &blob); }),
                HasSubstr(message));
  }
  const Complaints complaints;
  EXPECT_FALSE(ReadProtoFromBinaryFile("mean", &blob));
  EXPECT_THAT(complaints.text(), HasSubstr("mean is truncated"));
}

}  // namespace caffe::file_test
