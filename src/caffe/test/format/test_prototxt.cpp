// Parsing nets and solvers, and upgrading their older forms.
#include "caffe/format/proto/text_format.hpp"
#include "caffe/test/support/file_fixture.hpp"
#include "caffe/util/upgrade_proto.hpp"

namespace caffe::file_test {

using PrototxtFileTest = InScratchFolder;

static NetParameter ParsedNet(const string& text, SourceLines* lines = nullptr) {
  NetParameter net;
  ParseNetText(text, "f", &net, lines);
  return net;
}

static void ExpectUpgrade(const string& old, const string& current,
                          const vector<int>& layer_lines) {
  NetParameter expected;
  core::ParseTextMessage(current, "expected", &expected);
  SourceLines lines;
  const NetParameter net = ParsedNet(old, &lines);
  EXPECT_EQ(net.DebugString(), expected.DebugString());
  EXPECT_EQ(lines.layers, layer_lines);
  EXPECT_FALSE(NetNeedsUpgrade(net));
}

TEST(PrototxtTest, AcceptsTextAsPeopleSaveIt) {
  SourceLines lines;
  const NetParameter net = ParsedNet(
      "\xef\xbb\xbf# “it's” r\xe9gl\xe9\r\nlayer {\r\n\u00a0\tname:\u00a0'é # “a”\u00a0\\'' "
      "}\r\n\r\nlayer {}",
      &lines);
  EXPECT_EQ(net.layer(0).name(), "é # “a”\u00a0'");
  EXPECT_EQ(lines.file, "f");
  EXPECT_THAT(lines.layers, ElementsAre(2, 5));
}

TEST(PrototxtTest, ErrorsGiveThePlaceAndTheCause) {
  const Records cases = {
      {"layer {\n\tconvolution_param { kernal_size: 3 } }",
       "f:2:22: ConvolutionParameter has no field \"kernal_size\"; did you mean \"kernel_size\"?"},
      {"layer { dropout_ratio: 0.5 }",
       "f:1:9: LayerParameter has no field \"dropout_ratio\"; it belongs inside dropout_param"},
      {"layer { name: 'a'\nlayer { } }",
       "f:2:1: LayerParameter has no field \"layer\"; is a closing brace missing"},
      {"base_lr: 0.1", "is this a solver"},
      {"layer { pooling_param { pool: AVG\n\n} }",
       "f:1:31: pool cannot be AVG; did you mean \"AVE\"?"},
      {"layer { type: “TanH” }", "f:1:15: found a curly quote"},
      {"layer { loss_weight: −1 }", "f:1:22: found a typographic dash"},
      {"layer { type: ReLU }", "f:1:15: field \"type\": expected string"},
      {"layer { data_param { batch_size: 1.5 } }",
       "f:1:34: field \"batch_size\": expected integer"},
      {"name: 'a'\nname: 'b'", "f:2:1: name is given twice"},
      {"force_backward: yes\n", "f:1:17: force_backward is yes; use true or false"},
      {"layer { }\nlayer {\n name: 'a'\n", "f:2:7: this brace is never closed"},
      {"layer { name: 'a", "f:1:15: the text ends inside this string"},
      {"// note", "f:1:1: a comment starts with #"},
      {"layer { clip_param { min: 0 } }", "clip_param.max"},
      {"<html><body>", "f is an HTML"},
      {"layer { name: 'a' } layers { name: 'b' }", "f: it has both `layer`"},
      {"input: 'a' input: 'b' input_dim: [1, 2, 3, 4]", "f: it has 2 `input` and 4 `input_dim`"},
      {"\nlayers { layer { name: 'a' type: 'con' } }",
       "f:2: layer \"a\": \"con\" is not a layer type"},
      {"layers { layer { type: 'padding' } bottom: 'x' top: 'p' }\nlayers { layer { name: 'r' "
       "type: 'relu' } bottom: 'p' }",
       "f:2: layer \"r\": it reads the padded blob"}};
  for (const auto& row : cases) {
    EXPECT_THAT(MessageOf([&] { ParsedNet(row.first); }), HasSubstr(row.second));
  }
}

TEST(PrototxtTest, AForksFieldIsRefusedOnlyWhereItChangesResults) {
  const auto pooling = [](const char* value) {
    return ParsedNet(Text("layer { pooling_param { avg_include_pad: ", value, " pad: 1 } }"));
  };
  EXPECT_EQ(pooling("true").layer(0).pooling_param().pad(), 1);
  EXPECT_THAT(MessageOf([&] { pooling("false"); }), HasSubstr("where it changes results"));
  SolverParameter solver;
  ParseSolverText("weight_decay_policy: 'fixed' larc_turbo: false max_iter: 3", "f", &solver);
  EXPECT_EQ(solver.max_iter(), 3);
}

TEST_F(PrototxtFileTest, AnEmptyFileIsAnError) {
  core::WriteFile("f", "# nothing\n");
  NetParameter net;
  SolverParameter solver;
  EXPECT_THAT(MessageOf([&] { ReadNetParamsFromTextFileOrDie("f", &net); }),
              HasSubstr("f is empty"));
  EXPECT_THAT(MessageOf([&] { ReadSolverParamsFromTextFileOrDie("f", &solver); }),
              HasSubstr("f is empty"));
}

TEST(UpgradeTest, V0) {
  ExpectUpgrade(R"(name: 'n'
    layers { top: 'd' layer { name: 'd' type: 'images' source: 's' meanfile: 'm' batchsize: 3 cropsize: 4 shuffle_images: true new_height: 5 } }
    layers { bottom: 'd' top: 'p' layer { type: 'padding' pad: 2 } }
    layers { bottom: 'p' top: 'p' layer { name: 'c' type: 'conv' kernelsize: 3 biasterm: false blobs_lr: 2 blobs { data: 7 } weight_filler { std: 3 } } }
    layers { bottom: 'p' top: 'q' layer { name: 'q' type: 'pool' pool: AVE kernelsize: 2 } }
    layers { layer { type: 'window_data' det_fg_threshold: 0.25 det_crop_mode: 'square' } })",
                R"(name: 'n'
    layer { name: 'd' type: 'ImageData' top: 'd' transform_param { mean_file: 'm' crop_size: 4 }
            image_data_param { source: 's' batch_size: 3 shuffle: true new_height: 5 } }
    layer { name: 'c' type: 'Convolution' bottom: 'd' top: 'p' param { lr_mult: 2 } blobs { data: 7 }
            convolution_param { kernel_size: 3 pad: 2 bias_term: false weight_filler { std: 3 } } }
    layer { name: 'q' type: 'Pooling' bottom: 'p' top: 'q' pooling_param { pool: AVE kernel_size: 2 } }
    layer { type: 'WindowData' window_data_param { fg_threshold: 0.25 crop_mode: 'square' } })",
                {2, 4, 5, 6});
}

TEST(UpgradeTest, V0WarnsOfASettingThatItDrops) {
  NetParameter net;
  core::ParseTextMessage("layers { layer { name: 'r' type: 'relu' stride: 2 } }", "f", &net);
  const Complaints complaints;
  EXPECT_FALSE(UpgradeNetAsNeeded("f", &net));
  EXPECT_THAT(complaints.text(), HasSubstr("layer \"r\": stride means nothing"));
  EXPECT_EQ(net.layer(0).type(), "ReLU");
}

TEST(UpgradeTest, V1WithInputsAndTransformation) {
  ExpectUpgrade(
      R"(layers { type: DATA data_param { source: 's' scale: 2 mirror: true } include { phase: TEST } }
    input: 'a' input: 'b' input_dim: [1, 2, 3, 4, 5, 6, 7, 8]
    layers { type: INNER_PRODUCT param: 'w' blob_share_mode: PERMISSIVE blobs_lr: [1, 2] weight_decay: 3 loss_weight: 4 })",
      R"(layer { name: 'input' type: 'Input' top: ['a', 'b'] input_param { shape { dim: [1, 2, 3, 4] } shape { dim: [5, 6, 7, 8] } } }
    layer { type: 'Data' data_param { source: 's' } transform_param { scale: 2 mirror: true } include { phase: TEST } }
    layer { type: 'InnerProduct' loss_weight: 4 param { name: 'w' share_mode: PERMISSIVE lr_mult: 1 decay_mult: 3 } param { lr_mult: 2 } })",
      {2, 1, 3});
}

TEST(UpgradeTest, CarriesOverEveryV1TypeAndSettingsMessage) {
  const auto& types = *V1LayerParameter::LayerType_descriptor();
  std::set<string> names;
  for (int i = 0; i < types.value_count(); ++i) {
    names.insert(
        UpgradeV1LayerType(static_cast<V1LayerParameter::LayerType>(types.value(i)->number())));
  }
  EXPECT_EQ(names.size(), types.value_count());

  const auto& fields = *V1LayerParameter::descriptor();
  for (int i = 0; i < fields.field_count(); ++i) {
    const string name(fields.field(i)->name());
    if (!name.ends_with("_param")) continue;
    const string text = ParsedNet("layers { " + name + " { } }").layer(0).ShortDebugString();
    EXPECT_THAT(text, HasSubstr(name == "softmaxloss_param" ? "loss_param" : name));
  }
}

TEST(UpgradeTest, BatchNormStatisticsAreNotLearned) {
  ExpectUpgrade(
      "input: 'x' input_shape { dim: 2 }\nlayer { type: 'BatchNorm' param { name: 'm' } param { } "
      "param { lr_mult: 1 } }",
      R"(layer { name: 'input' type: 'Input' top: 'x' input_param { shape { dim: 2 } } }
    layer { type: 'BatchNorm' param { name: 'm' lr_mult: 0 decay_mult: 0 }
            param { lr_mult: 0 decay_mult: 0 } param { lr_mult: 0 decay_mult: 0 } })",
      {1, 2});
}

TEST(UpgradeTest, SolverTypeAndInlineNets) {
  SolverParameter solver;
  ParseSolverText("solver_type: RMSPROP net_param { layers { type: TANH } }", "f", &solver);
  EXPECT_EQ(solver.type(), "RMSProp");
  EXPECT_FALSE(solver.has_solver_type());
  EXPECT_EQ(solver.net_param().layer(0).type(), "TanH");
  EXPECT_THAT(MessageOf([&] { ParseSolverText("solver_type: ADAM type: 'SGD'", "f", &solver); }),
              HasSubstr("f: type is \"SGD\" but the older solver_type is ADAM"));
}

}  // namespace caffe::file_test
