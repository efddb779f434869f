
#include <algorithm>
#include <set>
#include <vector>

#include "caffe/common.hpp"
#include "caffe/format/proto/fork_names.hpp"

namespace caffe::core {
namespace {

/// Lists have spaces between their names.
struct IgnoredFields {
  const char* messages;
  const char* fields;
  const char* reason;
  /// If not null, only these values are ignored.
  const char* values = nullptr;
};

constexpr const char* kNoEffect = "with this value it changes nothing";
constexpr const char* kFalse = "false False f 0";
constexpr const char* kTrue = "true True t 1";

constexpr IgnoredFields kIgnoredFields[] = {
    {"NetParameter",
     "eltwise_mem_sharing reduce_buckets default_conv_algos_override default_cudnn_math_override",
     "it only tunes NVCaffe's speed or memory"},
    {"NetParameter", "global_grad_scale global_grad_scale_adaptive",
     "fp16 training finds its own loss scale"},
    {"NetParameter", "default_forward_math default_backward_math", "sums are taken in fp32"},
    {"NetParameter", "mem_param", "it only tunes the memory of yjxiong/caffe"},
    {"NetParameter LayerParameter", "multinode", "it only tunes how Intel Caffe spreads its work"},
    {"LayerParameter", "forward_type backward_type forward_math backward_math",
     "the whole net has one precision, in which sums and losses stay fp32", "FLOAT FLOAT16"},
    {"LayerParameter", "debug", "it only adds to NVCaffe's log"},
    {"LayerParameter", "cudnn_math_override", "it only tunes NVCaffe's speed"},
    {"ConvolutionParameter", "cudnn_convolution_algo_seeker conv_algos_override conv_algorithm",
     "kernels are chosen by the tuner"},
    {"NetParameter SolverParameter LayerParameter BatchNormParameter BNParameter ConcatParameter "
     "DropoutParameter EltwiseParameter InnerProductParameter",
     "engine", "it only picks a fork's kernels"},
    {"ConvolutionParameter LRNParameter PoolingParameter ReLUParameter SoftmaxParameter", "engine",
     "it only picks Intel Caffe's kernels", "MKL2017 MKLDNN"},
    {"DataParameter", "parser_threads", "`threads` sets all of a data layer's threads"},
    {"ImageDataParameter", "precache", "`cache` decodes all images at set-up"},
    {"TransformationParameter", "use_gpu_transform", "transforms run on the net's device"},
    {"V1LayerParameter", "strict_dim", "stored weights must have the layer's shapes"},
    {"V1LayerParameter", "mat_write_param", "a net that has its layer, MatWrite, is refused"},
    {"Convolution3DParameter", "filter_group", "it only tunes C3D's memory"},
    {"LabelSpecificAddParameter", "transform_test", "tests have no margin, as in the fork"},
    {"SolverParameter", "richness", "it only adds to the log of yjxiong/caffe"},
    {"SolverParameter", "test_offset",
     "it only moves Intel Caffe's tests, which come every test_interval here"},
    {"SolverParameter", "solver_data_type", "weights and their history stay fp32", "FLOAT FLOAT16"},
    {"SolverParameter", "store_blobs_in_old_format", "snapshots always have BVLC Caffe's format"},
    // With any other value, fork_names.cpp refuses these.
    {"NetParameter", "bn_stats_batch_size", kNoEffect, "0"},
    {"BatchNormParameter", "use_weight_bias", kNoEffect, kFalse},
    {"PoolingParameter", "avg_include_pad", kNoEffect, kTrue},
    {"ImageDataParameter", "has_label", kNoEffect, kTrue},
    {"SegAccuracyParameter", "reset", kNoEffect, kTrue},
    {"ImageDataParameter", "short_side min_height min_width", kNoEffect, "0"},
    {"TransformationParameter", "fix_crop more_fix_crop multi_scale is_flow flow", kNoEffect,
     kFalse},
    {"TransformationParameter", "random_seed", kNoEffect, "-1"},
    {"SolverParameter", "larc_turbo", kNoEffect, kFalse},
    {"SolverParameter", "weight_decay_policy", kNoEffect, R"("fixed" 'fixed')"},
};

/// Cuts a text into words, strings and single marks.
class FieldScanner {
 public:
  explicit FieldScanner(std::string_view text) : text_(text) {}

  /// Empty at the end.
  std::string_view Next() {
    const auto in_word = [&] {
      const auto c = static_cast<unsigned char>(text_[at_]);
      return std::isalnum(c) != 0 || c == '_' || c == '.' || c == '-' || c == '+';
    };
    while (at_ < text_.size() && std::isspace(static_cast<unsigned char>(text_[at_])) != 0) ++at_;
    const size_t start = at_;
    while (at_ < text_.size() && in_word()) ++at_;
    if (at_ == start && at_ < text_.size()) {
      const char mark = text_[at_++];
      if (mark == '"' || mark == '\'') {
        while (at_ < text_.size() && text_[at_] != mark) at_ += text_[at_] == '\\' ? 2 : 1;
        at_ = std::min(at_ + 1, text_.size());
      }
    }
    return text_.substr(start, at_ - start);
  }
  std::string_view Peek() const { return FieldScanner(*this).Next(); }
  size_t position() const { return at_; }

  static bool Opens(std::string_view token) { return token == "{" || token == "<"; }
  static bool Closes(std::string_view token) { return token == "}" || token == ">"; }

  /// Goes from a field's name to its end. Returns its value's first token, or nothing if it has no
  /// whole value.
  std::string_view SkipValue() {
    if (Peek() == ":") Next();
    const std::string_view first = Next();
    for (int depth = Opens(first) ? 1 : 0; depth > 0;) {
      const std::string_view token = Next();
      if (token.empty()) return {};
      depth += int{Opens(token)} - int{Closes(token)};
    }
    if (Closes(first) || first == "[" || Peek() == ":" || Opens(Peek())) return {};
    if (Peek() == "," || Peek() == ";") Next();
    return first;
  }

 private:
  std::string_view text_;
  size_t at_ = 0;
};

const IgnoredFields* FindIgnoredField(const google::protobuf::Descriptor& message,
                                      std::string_view field, bool known) {
  if (known && field != "engine") return nullptr;
  for (const IgnoredFields& row : kIgnoredFields) {
    if (IsListedIn(row.fields, field) && IsListedIn(row.messages, message.name())) return &row;
  }
  return nullptr;
}

}  // namespace

void BlankIgnoredFields(std::string& text, const google::protobuf::Descriptor& root,
                        const std::string& name) {
  // For each open block, its type and that of its latest field; null where that is unknown.
  struct Block {
    const google::protobuf::Descriptor *type, *inner = nullptr;
  };
  std::vector<Block> blocks = {{&root}};
  std::set<std::string> warned;
  FieldScanner scanner(text);
  for (std::string_view token = scanner.Next(); !token.empty(); token = scanner.Next()) {
    if (FieldScanner::Opens(token)) blocks.push_back({blocks.back().inner});
    if (FieldScanner::Closes(token) && blocks.size() > 1) blocks.pop_back();
    Block& block = blocks.back();
    if (block.type == nullptr || std::isalpha(static_cast<unsigned char>(token[0])) == 0) continue;
    if (const std::string_view next = scanner.Peek(); next != ":" && !FieldScanner::Opens(next))
      continue;

    const std::string field(token);
    const auto* known = block.type->FindFieldByName(field);
    block.inner = known != nullptr ? known->message_type() : nullptr;
    const IgnoredFields* row = FindIgnoredField(*block.type, field, known != nullptr);
    if (row == nullptr) continue;
    FieldScanner after = scanner;
    const std::string_view value = after.SkipValue();
    if (value.empty() || (row->values != nullptr && !IsListedIn(row->values, value))) continue;

    const auto start = text.begin() + (token.data() - text.data());
    if (warned.insert(field).second && Caffe::root_solver()) {
      LOG(WARNING) << name << ':' << std::count(text.begin(), start, '\n') + 1 << ": " << field
                   << " is ignored: " << row->reason;
    }
    std::replace_if(
        start, text.begin() + static_cast<ptrdiff_t>(after.position()),
        [](char c) { return c != '\n'; }, ' ');
    scanner = after;
  }
}

}  // namespace caffe::core
