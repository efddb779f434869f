// How names appear in messages: as text, and with a suggestion only if that is likely.
#include "caffe/base/log.hpp"
#include "caffe/base/suggest.hpp"
#include "caffe/layer_factory.hpp"
#include "caffe/test/support/file_fixture.hpp"

namespace caffe::file_test {

TEST(PrintableTest, EscapesWhatBreaksLinesOrDrivesTerminals) {
  EXPECT_EQ(core::Printable("a\nb\r\033[2J\x7f" + Bytes({0})), R"(a\nb\r\033[2J\177\000)");
  EXPECT_EQ(core::Printable("\u009b1m\u2028"), R"(\302\2331m\342\200\250)");
  const string harmless = "conv/é\t\\ 猫 — \xe9\xe2\x80";
  EXPECT_EQ(core::Printable(harmless), harmless);
}

TEST(PrintableTest, ALogRecordIsOneLine) {
  const Complaints complaints;
  LOG_IF(WARNING, complaints.text().empty()) << "blob " << string("x\nI0101 forged") << ' ' << 2;
  EXPECT_THAT(complaints.text(), HasSubstr(R"(blob x\nI0101 forged 2)"));
}

TEST(SuggestionTest, FindsTheNameBehindATypo) {
  const vector<string> types = LayerRegistry<float>::LayerTypeList();
  const Records cases = {{"Relu", "ReLU"},
                         {"Convoluton", "Convolution"},
                         {"onvolution", "Convolution"},
                         {"Sacle", "Scale"},
                         {"Poolling", "Pooling"},
                         {"batch_norm", "BatchNorm"},
                         {"SoftmaxWithLos", "SoftmaxWithLoss"},
                         {"bn", "BN"}};
  for (const auto& [typed, meant] : cases) {
    EXPECT_EQ(core::Suggestion(typed, types), "; did you mean \"" + meant + "\"?");
  }
}

TEST(SuggestionTest, TakesNoOtherThingsNameForATypo) {
  const vector<string> known = {"ELU",  "ReLU", "PReLU",   "ReLU6",    "Swish",
                                "Clip", "BN",   "Pooling", "Reshape",  "Adam",
                                "SGD",  "fc7",  "LRN",     "BatchNorm"};
  for (const char* name :
       {"GELU", "SELU", "SiLU", "CReLU", "ReLU1", "Mish", "Flip", "GN", "LN", "GRU", "Unpooling",
        "Resize", "AdamW", "NAdam", "SGDR", "fc8", "LayerNorm", ""}) {
    EXPECT_EQ(core::Suggestion(name, known), "") << name;
  }
}

}  // namespace caffe::file_test
