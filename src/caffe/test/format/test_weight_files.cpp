// HDF5 datasets, and the members of Net that load, share and save weights.
#include <numeric>

#include "caffe/format/hdf5/hdf5_file.hpp"
#include "caffe/net.hpp"
#include "caffe/sgd_solvers.hpp"
#include "caffe/test/support/file_fixture.hpp"
#include "caffe/util/hdf5.hpp"
#include "caffe/util/upgrade_proto.hpp"

namespace caffe::file_test {
namespace {

using Hdf5DatasetTest = InScratchFolder;
using WeightFileTest = InScratchFolder;

string DenseLayer(const string& name, int outputs = 2, const string& more = "") {
  static int tops = 0;
  return Text("layer { name: '", name, "' type: 'InnerProduct' bottom: 'x' top: 't", tops++,
              "' inner_product_param { num_output: ", outputs, " } ", more, " }\n");
}

/// Its weights count up from `first`, or are zeros.
template <typename Dtype = float>
std::unique_ptr<Net<Dtype>> DenseNet(const string& layers, Dtype first = 0) {
  NetParameter param;
  ParseNetText("input: 'x' input_shape { dim: 1 dim: 1 }\n" + layers, "net", &param);
  auto net = std::make_unique<Net<Dtype>>(param);
  for (Blob<Dtype>* blob : net->learnable_params()) {
    for (Dtype& value : blob->mutable_host_data()) value = first != 0 ? first++ : 0;
  }
  return net;
}

template <typename Dtype>
vector<Dtype> AllWeights(const Net<Dtype>& net) {
  vector<Dtype> values;
  for (const auto& blob : net.params())
    std::ranges::copy(blob->host_data(), std::back_inserter(values));
  return values;
}

template <typename Dtype>
void SaveBothWays(const Net<Dtype>& net) {
  NetParameter param;
  net.ToProto(&param);
  WriteProtoToBinaryFile(param, "binary");
  net.ToHDF5("hdf5", /*write_diff=*/true);
}

TEST_F(Hdf5DatasetTest, BlobsNumbersAndStringsComeBack) {
  Blob<double> blob(vector{2, 3});
  std::iota(blob.mutable_host_data().begin(), blob.mutable_host_data().end(), 0.5);
  core::WriteHdf5File("f", [&](hid_t file) {
    hdf5_save_nd_dataset(file, "blob", blob);
    hdf5_save_int(file, "int", -7);
    hdf5_save_string(file, "text", "a/b");
  });
  const core::Hdf5Id file = core::OpenHdf5File("f");
  Blob<float> back;
  hdf5_load_nd_dataset(file, "blob", 1, 4, &back, true);
  EXPECT_THAT(back.shape(), ElementsAre(2, 3));
  EXPECT_EQ(back.host_data()[5], 5.5);
  EXPECT_EQ(hdf5_load_int(file, "int"), -7);
  EXPECT_EQ(hdf5_load_string(file, "text"), "a/b");
  EXPECT_EQ(hdf5_get_num_links(file), 3);
  EXPECT_EQ(hdf5_get_name_by_idx(file, 1), "int");

  testing::internal::CaptureStderr();
  EXPECT_THAT(MessageOf([&] { hdf5_load_int(file, "a/b"); }),
              HasSubstr("f: \"a/b\" is missing; found \"blob\""));
  EXPECT_THAT(MessageOf([&] { hdf5_load_int(file, "blob"); }), HasSubstr("holds 6 values, not 1"));
  EXPECT_THAT(MessageOf([&] { hdf5_load_nd_dataset(file, "text", 0, 4, &back); }),
              HasSubstr("neither integers"));
  EXPECT_THAT(MessageOf([&] { hdf5_load_nd_dataset(file, "blob", 3, 4, &back); }),
              HasSubstr("has 2 axes"));
  EXPECT_THAT(MessageOf([&] { hdf5_load_nd_dataset(file, "int", 0, 4, &back); }),
              HasSubstr("is 1, but 2x3 is needed"));
  core::WriteFile("cut", core::ReadFile("f", 1000));
  EXPECT_THAT(MessageOf([] { core::OpenHdf5File("cut"); }), HasSubstr("cut is truncated"));
  EXPECT_EQ(testing::internal::GetCapturedStderr(), "");
}

TEST_F(WeightFileTest, AnyLayerNameComesBackInBothFormats) {
  string layers;
  for (const char* name :
       {"a", "a/b", "a/0", "/c//d/", ".", "", "twin", "twin", "twin#2", "x/y/z", "x"})
    layers += DenseLayer(name);
  const auto saved = DenseNet<double>(layers, 1.0 / 3);
  SaveBothWays(*saved);
  for (const char* file : {"binary", "hdf5"}) {
    const auto net = DenseNet<double>(layers);
    net->CopyTrainedLayersFrom(file);
    EXPECT_EQ(AllWeights(*net), AllWeights(*saved)) << file;
  }
  EXPECT_THAT(core::Hdf5Shape(core::OpenHdf5File("hdf5"), "/diff/a/b/0"), ElementsAre(2, 1));
}

TEST_F(WeightFileTest, WarnsOfLayersWithoutStoredWeights) {
  SaveBothWays(*DenseNet(DenseLayer("old") + DenseLayer("kept"), 1.0F));
  for (const char* file : {"binary", "hdf5"}) {
    const auto net = DenseNet(DenseLayer("kept") + DenseLayer("new", 1));
    const Complaints complaints;
    net->CopyTrainedLayersFrom(file);
    EXPECT_THAT(AllWeights(*net), ElementsAre(5, 6, 7, 8, 0, 0));
    EXPECT_THAT(complaints.text(), HasSubstr(Text(file, " has no weights for \"new\";")));
  }
}

TEST_F(WeightFileTest, AMismatchChangesNothing) {
  SaveBothWays(*DenseNet(DenseLayer("a") + DenseLayer("b"), 1.0F));
  const Records cases = {
      {DenseLayer("a") + DenseLayer("b", 3),
       "layer \"b\": blob 0 is stored as 2x1, but the net needs the shape 3x1"},
      {DenseLayer("a") + "layer { name: 'b' type: 'PReLU' bottom: 'x' top: 'y' }",
       "stored blobs is 2, but the net needs 1"},
      {DenseLayer("c"), "are \"a\", \"b\", and the net's are \"c\""}};
  for (const char* file : {"binary", "hdf5"}) {
    for (const auto& [layers, message] : cases) {
      const auto net = DenseNet(layers);
      EXPECT_THAT(MessageOf([&] { net->CopyTrainedLayersFrom(file); }),
                  AllOf(HasSubstr(file), HasSubstr(message)));
      EXPECT_THAT(AllWeights(*net), testing::Each(0));
    }
  }
}

TEST_F(WeightFileTest, ReadsOldVersionsAndForks) {
  const string blobs =
      "blobs { num: 1 channels: 1 height: 1 width: 1 data: 3 } blobs { shape { dim: 1 } "
      "double_data: 4 }";
  for (const string& text :
       {"layers { layer { name: 'a' " + blobs + " } }", "layers { name: 'a' " + blobs + " }",
        "layer { name: 'a' " + blobs + " }"}) {
    core::WriteFile("text", text);
    NetParameter stored;
    ReadProtoFromTextFileOrDie("text", &stored);
    const auto from_message = DenseNet(DenseLayer("a", 1));
    from_message->CopyTrainedLayersFrom(stored);
    EXPECT_THAT(AllWeights(*from_message), ElementsAre(3, 4));

    // A fork's string, under the number of a message that has required fields.
    if (stored.layer_size() > 0)
      stored.mutable_layer(0)->mutable_unknown_fields()->AddLengthDelimited(
          LayerParameter::kClipParamFieldNumber, "\xff");
    WriteProtoToBinaryFile(stored, "binary");
    const auto from_file = DenseNet(DenseLayer("a", 1));
    from_file->CopyTrainedLayersFrom("binary");
    EXPECT_THAT(AllWeights(*from_file), ElementsAre(3, 4));
  }
}

TEST_F(WeightFileTest, Hdf5MayLeaveOutOnlySharedBlobs) {
  const float values[] = {1, 2};
  core::WriteHdf5File("hdf5", [&](hid_t file) {
    core::WriteHdf5Values(file, "data/a/0", {1, 1}, values);
    core::WriteHdf5Values(file, "data/a/1", {1}, values);
    core::WriteHdf5Values(file, "data/b/1", {1}, values + 1);
  });
  const auto net = DenseNet(DenseLayer("a", 1, "param { name: 'w' }") +
                            DenseLayer("b", 1, "param { name: 'w' }"));
  net->CopyTrainedLayersFromHDF5("hdf5");
  EXPECT_THAT(AllWeights(*net), ElementsAre(1, 1, 1, 2));
  EXPECT_THAT(MessageOf([] { DenseNet(DenseLayer("b", 1))->CopyTrainedLayersFrom("hdf5"); }),
              HasSubstr("layer \"b\": blob 0 is missing"));
}

TEST_F(WeightFileTest, NamesADamagedFile) {
  const auto net = DenseNet(DenseLayer("a", 50));
  NetParameter stored;
  net->ToProto(&stored);
  const string whole = stored.SerializeAsString();
  stored.mutable_layer(1)->mutable_blobs(1)->add_data(1);
  SolverState state;
  state.set_iter(3);
  const Records cases = {{"", "w is empty"},
                         {whole.substr(0, whole.size() - 9), "w is truncated"},
                         {"name: \"net\"\nlayer { }", "w is text"},
                         {state.SerializeAsString(), "is it a solver state"},
                         {stored.SerializeAsString(), "needs 50 values, but it holds 51"}};
  for (const auto& [bytes, message] : cases) {
    core::WriteFile("w", bytes);
    EXPECT_THAT(MessageOf([&] { net->CopyTrainedLayersFrom("w"); }), HasSubstr(message));
  }
}

TEST_F(WeightFileTest, ASolversFileNeedNotMatchItsTestNet) {
  SaveBothWays(*DenseNet(DenseLayer("teacher", 1), 5.0F));
  SolverParameter param;
  ParseSolverText(
      "weights: 'binary' base_lr: 1 lr_policy: 'fixed' max_iter: 1 test_iter: 1 test_interval: 1 "
      "net_param { input: 'x' input_shape { dim: 1 dim: 1 }" +
          DenseLayer("student", 1) + DenseLayer("teacher", 1, "include { phase: TRAIN }") + "}",
      "solver", &param);
  SGDSolver<float> solver(param);
  EXPECT_THAT(AllWeights(*solver.net()), ElementsAre(0, 0, 5, 6));
}

TEST(WeightSharingTest, FollowsTheOwnersMemory) {
  const auto owner = DenseNet(DenseLayer("a", 1), 1.0F);
  const auto net = DenseNet(DenseLayer("a", 1, "param { name: 'w' }") +
                            DenseLayer("tied", 1, "param { name: 'w' }"));
  net->ShareTrainedLayersWith(owner.get());
  owner->params()[0]->mutable_host_data()[0] = 9;
  EXPECT_THAT(AllWeights(*net), ElementsAre(9, 2, 9, 0));
  EXPECT_THAT(MessageOf<NetError>(
                  [&] { DenseNet(DenseLayer("a", 2))->ShareTrainedLayersWith(owner.get()); }),
              HasSubstr("layer \"a\": blob 0 has the shape 2x1 here, but 1x1"));
}

}  // namespace
TEST_F(WeightFileTest, Hdf5ThatDeclaresAHugeBlobTakesNoMemory) {
  core::WriteHdf5File("huge.h5", [](hid_t file) {
    const hsize_t sizes[] = {40000, 50000};
    const core::Hdf5Id space(H5Screate_simple(2, sizes, nullptr));
    const core::Hdf5Id never_written(H5Dcreate2(core::CreateHdf5Group(file, "data/a"), "0",
                                                H5T_NATIVE_FLOAT, space, H5P_DEFAULT, H5P_DEFAULT,
                                                H5P_DEFAULT));
  });
  EXPECT_THAT(MessageOf([] { DenseNet(DenseLayer("a"))->CopyTrainedLayersFrom("huge.h5"); }),
              HasSubstr("blob 0 is stored as 40000x50000"));
  Blob<float> blob;
  EXPECT_THAT(MessageOf([&] {
                hdf5_load_nd_dataset(core::OpenHdf5File("huge.h5"), "data/a/0", 0, 4, &blob, true);
              }),
              HasSubstr("declares the shape 40000x50000, but holds only 0 bytes"));
}

TEST_F(WeightFileTest, Hdf5WhoseLinksMultiplyItsGroupsIsRefused) {
  core::WriteHdf5File("links.h5", [](hid_t file) {
    core::Hdf5Id group = core::CreateHdf5Group(file, "data");
    for (int depth = 0; depth < 40; ++depth) {
      core::Hdf5Id inner = core::CreateHdf5Group(group, "a");
      H5Lcreate_hard(group, "a", group, "b", H5P_DEFAULT, H5P_DEFAULT);
      group = std::move(inner);
    }
  });
  EXPECT_THAT(MessageOf([] { DenseNet(DenseLayer("a"))->CopyTrainedLayersFrom("links.h5"); }),
              HasSubstr("nested too deeply"));
}

}  // namespace caffe::file_test
