// The converters and upgrade tools, run as programs.
#include <sys/wait.h>
#include <zlib.h>

#include <opencv2/core.hpp>

#include "caffe/test/support/file_fixture.hpp"
#include "caffe/util/upgrade_proto.hpp"

namespace caffe::file_test {
namespace {

using core::WriteFile;

class DataToolTest : public InScratchFolder {
 protected:
  /// `command` starts with a program's path in the build folder. Returns the exit status.
  int RunTool(const string& command, const string& before = "") {
    const auto build = std::filesystem::read_symlink("/proc/self/exe").parent_path().parent_path();
    FILE* pipe =
        popen(Text(before, " GLOG_logtostderr=1 OMP_NUM_THREADS=2 OMP_WAIT_POLICY=passive ", build,
                   '/', command, " 2>&1")
                  .c_str(),
              "r");
    output_.clear();
    for (int c = 0; (c = std::fgetc(pipe)) != EOF;) output_ += static_cast<char>(c);
    const int status = pclose(pipe);
    return WIFEXITED(status) ? WEXITSTATUS(status) : -1;
  }

  void ExpectRefusal(const string& command, const string& message, const string& before = "") {
    const vector<string> files = FilesIn(".");
    EXPECT_EQ(RunTool(command, before), 1) << command;
    EXPECT_THAT(output_, HasSubstr(message));
    EXPECT_EQ(FilesIn("."), files);
  }

  static vector<Datum> Datums(const string& backend, const string& source) {
    vector<Datum> datums;
    for (const auto& record : ReadRecords(backend, source))
      EXPECT_TRUE(datums.emplace_back().ParseFromString(record.second));
    return datums;
  }

  /// Image i has two gray pixels, i and 2i, and the label i.
  static void WriteImages(int count) {
    string list;
    for (int i = 0; i < count; ++i) {
      WriteFile(Text(i, ".pgm"), "P5 2 1 255\n" + Bytes({i, 2 * i}));
      list += Text(i, ".pgm ", i, '\n');
    }
    WriteFile("list", list);
  }

  /// Four images of 1x2, in two classes; the first pixel is the label.
  static void WriteIdxFiles() {
    WriteFile("images",
              Bytes({0, 0, 8, 3, 0, 0, 0, 4, 0, 0, 0, 1, 0, 0, 0, 2, 7, 1, 200, 2, 7, 3, 200, 4}));
    const string labels = Bytes({0, 0, 8, 1, 0, 0, 0, 4, 7, 200, 7, 200});
    gzFile packed = gzopen("labels.gz", "wb");
    gzwrite(packed, labels.data(), labels.size());
    gzclose(packed);
  }

  string output_;
};

TEST_F(DataToolTest, ConvertImagesetTakesFoldersOfClassesAndSeveralLabels) {
  std::filesystem::create_directories("set/b");
  std::filesystem::create_directories("set/a");
  WriteFile("set/a/x.pgm", "P5 1 1 255\n" + Bytes({7}));
  WriteFile("set/b/x.pgm", "P5 1 1 255\n" + Bytes({9}));
  ASSERT_EQ(RunTool("tools/convert_imageset --gray set/ set/ classes"), 0) << output_;
  const vector<Datum> classes = Datums("lmdb", "classes");
  ASSERT_EQ(classes.size(), 2);
  EXPECT_EQ(classes[1].label(), 1);
  EXPECT_EQ(classes[1].data(), Bytes({9}));

  WriteFile("list", "a/x.pgm 0.5 -3 2");
  ASSERT_EQ(RunTool("tools/convert_imageset --label_count=3 set/ list boxes"), 0) << output_;
  EXPECT_THAT(Datums("lmdb", "boxes").at(0).labels(), ElementsAre(0.5, -3, 2));
}

TEST_F(DataToolTest, PreviewShowsTheSamplesInTheirOwnColoursWithLabels) {
  WriteFile("a.ppm", "P6 1 1 255\n" + Bytes({200, 100, 50}));
  WriteFile("list", "a.ppm 1\na.ppm 2");
  WriteFile("net", R"(
    layer { name: "test" type: "Data" top: "data" include { phase: TEST } }
    layer { name: "train" type: "ImageData" top: "data" image_data_param { source: "list" }
            transform_param { pad: 1 mean_value: [10, 20, 30] std_value: 7 scale: 0.1 } })");
  ASSERT_EQ(RunTool("tools/caffe preview --model net --count 3"), 0) << output_;
  const cv::Mat sheet = ReadImageToCVMat("preview.png");
  const auto pixels_of = [&](const cv::Scalar& colour) {
    cv::Mat matches;
    cv::inRange(sheet, colour, colour, matches);
    return cv::countNonZero(matches);
  };
  EXPECT_EQ(pixels_of({50, 100, 200}), 3 * 43 * 43);
  EXPECT_EQ(pixels_of({10, 20, 30}), 3 * 8 * 43 * 43);
  const auto caption = [&](int i) { return sheet({4 + 133 * i, 133, 129, 20}); };
  EXPECT_GT(cv::norm(caption(0), caption(1)), 0);
  EXPECT_EQ(cv::norm(caption(0), caption(2)), 0);

  ExpectRefusal("tools/caffe preview --model net --layer absent",
                "named \"absent\" in phase TRAIN");
  ExpectRefusal("tools/caffe preview --model net --phase TEST",
                "layer \"test\" (Data): batch_size");
  ExpectRefusal("tools/caffe preview --model net --output sheet.gif", "use jpg, png");
  ExpectRefusal("tools/caffe preview --model net --count 0", "--count is 0");
}

TEST_F(DataToolTest, AnswersVersionHelpAndWrongArguments) {
  EXPECT_EQ(RunTool("tools/convert_imageset.bin --version"), 0);
  EXPECT_EQ(output_, "caffe version 1.0.0\n");
  ExpectRefusal("tools/convert_imageset --help", "--resize_width");
  EXPECT_THAT(output_, Not(HasSubstr("--flagfile")));
  ExpectRefusal("tools/convert_imageset a b", "expected 3 arguments, but got 2");
}

TEST_F(DataToolTest, ConvertsImagesInOrderAndAveragesThem) {
  WriteImages(41);
  for (const string backend : {"lmdb", "leveldb"}) {
    ASSERT_EQ(
        RunTool(Text("tools/convert_imageset --gray ./ list ", backend, " --backend ", backend)), 0)
        << output_;
    EXPECT_THAT(output_,
                AllOf(HasSubstr("A total of 41 images."), HasSubstr("Processed 41 files.")));
    EXPECT_EQ(ReadRecords(backend, backend).at(12).first, "00000012_12.pgm");
    const vector<Datum> datums = Datums(backend, backend);
    ASSERT_EQ(datums.size(), 41);
    for (int i = 0; i < 41; ++i) {
      EXPECT_EQ(datums[i].label(), i);
      EXPECT_EQ(datums[i].data(), Bytes({i, 2 * i}));
    }
    ASSERT_EQ(RunTool(Text("tools/compute_image_mean --backend=", backend, ' ', backend, " mean")),
              0)
        << output_;
    EXPECT_THAT(output_, HasSubstr("mean_value channel [0]: 30"));
    BlobProto mean;
    ReadProtoFromBinaryFileOrDie("mean", &mean);
    EXPECT_THAT(mean.data(), ElementsAre(20, 40));
    EXPECT_THAT((vector{mean.num(), mean.channels(), mean.height(), mean.width()}),
                ElementsAre(1, 1, 1, 2));
  }
}

TEST_F(DataToolTest, ShufflesResizesAndEncodes) {
  WriteImages(41);
  ASSERT_EQ(RunTool("tools/convert_imageset --shuffle --resize_height=3 --resize_width=4 "
                    "--encode_type=png ./ list db"),
            0)
      << output_;
  vector<int> labels;
  for (Datum& datum : Datums("lmdb", "db")) {
    ASSERT_TRUE(DecodeDatumNative(&datum));
    EXPECT_THAT((vector{datum.channels(), datum.height(), datum.width()}), ElementsAre(3, 3, 4));
    EXPECT_EQ(datum.data()[0], datum.label());
    labels.push_back(datum.label());
  }
  EXPECT_FALSE(std::ranges::is_sorted(labels));
  EXPECT_EQ(std::set(labels.begin(), labels.end()).size(), 41);

  ASSERT_EQ(RunTool("tools/convert_imageset --encoded ./ list own"), 0) << output_;
  EXPECT_EQ(Datums("lmdb", "own").at(5).data(), core::ReadFile("5.pgm"));
}

TEST_F(DataToolTest, SkipsABadImageWithAWarning) {
  WriteImages(3);
  WriteFile("1.pgm", "P5 2 1 255\n");
  ASSERT_EQ(RunTool("tools/convert_imageset ./ list db"), 0);
  EXPECT_THAT(output_, AllOf(HasSubstr("list:2: skipped: cannot read the image ./1.pgm"),
                             HasSubstr("Skipped 1 of 3")));
  EXPECT_EQ(Datums("lmdb", "db").size(), 2);
}

TEST_F(DataToolTest, AFailedConversionLeavesNothing) {
  WriteImages(41);
  WriteFile("40.pgm", "P5 1 1 255\nx");
  ExpectRefusal("tools/convert_imageset --check_size ./ list db",
                "list:41: 40.pgm is 1x1, but the images before it are 1x2");
  ExpectRefusal("tools/convert_imageset . list db", "no image in list could be read; ROOT");
  ExpectRefusal("tools/convert_imageset --resize_width=3 ./ list db", "give both or neither");
  ExpectRefusal("tools/convert_imageset ./ list no/db", "cannot create the database no/db");
  ExpectRefusal("tools/convert_imageset --resize_width=300 --resize_height=300 ./ list db",
                "the LMDB db cannot be written", "ulimit -f 1000;");
  ASSERT_EQ(RunTool("tools/convert_imageset ./ list db"), 0);
  ExpectRefusal("tools/convert_imageset ./ list db", "db: it exists");
  ExpectRefusal("tools/compute_image_mean db mean",
                "record \"00000040_40.pgm\": it is 3x1x1, but the first record is 3x1x2");
  WriteRecords("lmdb", "none", {});
  ExpectRefusal("tools/compute_image_mean none mean", "none is empty");
}

TEST_F(DataToolTest, ConvertsMnist) {
  WriteIdxFiles();
  ASSERT_EQ(RunTool("examples/mnist/convert_mnist_data.bin images labels.gz db"), 0) << output_;
  EXPECT_EQ(ReadRecords("lmdb", "db").at(3).first, "00000003");
  const Datum last = Datums("lmdb", "db").at(3);
  EXPECT_EQ(last.data(), Bytes({200, 4}));
  EXPECT_THAT((vector{last.channels(), last.height(), last.width(), last.label()}),
              ElementsAre(1, 1, 2, 200));

  ExpectRefusal("examples/mnist/convert_mnist_data labels.gz images out", "the images come first");
  WriteFile("cut", core::ReadFile("images", 20));
  ExpectRefusal("examples/mnist/convert_mnist_data cut labels.gz out", "cut is truncated");
  WriteFile("cut", core::ReadFile("labels.gz", 15));
  ExpectRefusal("examples/mnist/convert_mnist_data images cut out", "cut is a truncated");
}

TEST_F(DataToolTest, DrawsSiamesePairs) {
  WriteIdxFiles();
  ASSERT_EQ(RunTool("examples/siamese/convert_mnist_siamese_data images labels.gz db"), 0)
      << output_;
  const vector<Datum> pairs = Datums("leveldb", "db");
  ASSERT_EQ(pairs.size(), 4);
  for (const Datum& pair : pairs) {
    EXPECT_EQ(pair.channels(), 2);
    EXPECT_EQ(pair.label(), int{pair.data().at(0) == pair.data().at(2)});
  }
}

TEST_F(DataToolTest, ConvertsCifar) {
  const string pixels(3072, 'p');
  for (int i = 1; i <= 5; ++i) WriteFile(Text("data_batch_", i, ".bin"), Bytes({i}) + pixels);
  WriteFile("test_batch.bin", pixels);
  ExpectRefusal("examples/cifar10/convert_cifar_data . . lmdb", "test_batch.bin is truncated");
  WriteFile("test_batch.bin", Bytes({9}) + pixels);
  ASSERT_EQ(RunTool("examples/cifar10/convert_cifar_data . . lmdb"), 0) << output_;
  EXPECT_EQ(ReadRecords("lmdb", "cifar10_train_lmdb").at(4).first, "00004");
  EXPECT_EQ(Datums("lmdb", "cifar10_train_lmdb").at(4).label(), 5);
  EXPECT_EQ(Datums("lmdb", "cifar10_test_lmdb").at(0).data(), pixels);
}

TEST_F(DataToolTest, ExtractsFeatures) {
  WriteImages(4);
  ASSERT_EQ(RunTool("tools/convert_imageset --gray ./ list db"), 0);
  WriteFile("net", R"(
    layer { name: 'd' type: 'Data' top: 'x' data_param { source: 'db' backend: LMDB batch_size: 2 } }
    layer { name: 'sum' type: 'InnerProduct' bottom: 'x' top: 'sum' inner_product_param { num_output: 1 bias_term: false } }
    layer { name: 'r' type: 'ReLU' bottom: 'sum' top: 'r' })");
  NetParameter weights;
  ParseNetText("layer { name: 'sum' blobs { shape { dim: [1, 2] } data: [1, -2] } }", "weights",
               &weights);
  WriteProtoToBinaryFile(weights, "weights");
  ExpectRefusal("tools/extract_features weights net x,summ a,b 2 lmdb",
                "no blob \"summ\"; did you mean \"sum\"?");
  ASSERT_EQ(RunTool("tools/extract_features weights net x,sum a,b 2 lmdb CPU"), 0) << output_;
  EXPECT_EQ(ReadRecords("lmdb", "a").at(3).first, "0000000003");
  EXPECT_THAT(Datums("lmdb", "a").at(3).float_data(), ElementsAre(3, 6));
  EXPECT_EQ(Datums("lmdb", "a").at(3).width(), 2);
  EXPECT_THAT(Datums("lmdb", "b").at(3).float_data(), ElementsAre(-9));
}

TEST_F(DataToolTest, UpgradesFiles) {
  WriteFile("old", "layers { name: 'a' type: TANH blobs { data: 3 } }");
  NetParameter net;
  ReadProtoFromTextFileOrDie("old", &net);
  WriteProtoToBinaryFile(net, "model");
  ASSERT_EQ(RunTool("tools/upgrade_net_proto_text old new"), 0) << output_;
  EXPECT_THAT(core::ReadFile("new"), HasSubstr("type: \"TanH\""));
  ASSERT_EQ(RunTool("tools/upgrade_net_proto_binary model model"), 0) << output_;
  ReadProtoFromBinaryFileOrDie("model", &net);
  EXPECT_THAT(net.layer(0).blobs(0).data(), ElementsAre(3));

  WriteFile("old", "solver_type: ADAM");
  ASSERT_EQ(RunTool("tools/upgrade_solver_proto_text old solver"), 0) << output_;
  EXPECT_EQ(core::ReadFile("solver"), "type: \"Adam\"\n");
  ExpectRefusal("tools/upgrade_net_proto_text old out", "old:1:1: NetParameter has no field");
}

}  // namespace
}  // namespace caffe::file_test
