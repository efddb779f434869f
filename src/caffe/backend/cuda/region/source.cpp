#include "caffe/backend/cuda/region/source.hpp"

#include <algorithm>
#include <map>
#include <numeric>
#include <set>

#include "caffe/backend/cuda/formats.hpp"
#include "caffe/backend/fused_product.hpp"
#include "caffe/error.hpp"
#include "caffe/ops/expression/instructions.hpp"

namespace caffe::core::cuda {
namespace {

const std::map<Primitive, const char*> kPrimitiveTexts = {
#define CAFFE_TEXT(name, arity, value) {Primitive::k##name, #value},
    CAFFE_PRIMITIVES(CAFFE_TEXT)
#undef CAFFE_TEXT
};

constexpr const char* kEachLane = "#pragma unroll\n    for (int i = 0; i < V; ++i) {\n";

/// Writes a struct with a `State`, which holds what is the same for all of a thread's pixels, a
/// `Begin` that computes it, and the body of a function that does the rest for one pixel.
class RegionWriter {
 public:
  /// In a product, a thread's pixels are of several images.
  RegionWriter(const Region& op, const Signature& signature, int width, bool in_product)
      : op_(op), signature_(signature), width_(width), in_product_(in_product), code_(Values()) {
    result_.width = width;
    for (size_t j = 0; j < outputs_.size(); ++j) {
      if (op.outputs[outputs_[j]].summed) result_.sums.push_back(outputs_[j]);
      if (OnEachPixel(j)) NeedInLoop(code_.results[j]);
    }
    for (int i = 0; i < std::ssize(code_.list); ++i) {
      const Instruction& each = code_.list[i];
      if (each.primitive == Primitive::kConstant && each.constant != 0 && each.constant != 1) {
        constants_[i] = static_cast<int>(result_.constants.size());
        result_.constants.push_back(static_cast<float>(each.constant));
      }
      if (!Varies(i)) continue;
      if (each.primitive == Primitive::kOperand)
        (each.extent == op.domain ? tensors_ : by_image_).push_back(each.operand.id);
      for (const int argument : each.arguments) NeedInLoop(argument);
    }
  }

  RegionCode Pass() && {
    std::string row, loads;
    int64_t row_bytes = 0;
    for (const int input : tensors_) {
      row += Text(" Pack<", TypeName(signature_.in[input].dtype), ", V> in", input, ';');
      loads += Text("Load<V>(", Element(Input(input), signature_.in[input], "input", input), "), ");
      lanes_[input] = Text("row.in", input, "[i]");
      row_bytes += width_ * static_cast<int64_t>(SizeOf(signature_.in[input].dtype));
    }
    // About this many bytes must be on their way to each thread to saturate the memory.
    constexpr int64_t kBytesInFlight = 80;
    const int64_t unroll = std::clamp<int64_t>(CeilDiv(kBytesInFlight, row_bytes + 1), 1, 6);
    const auto kept = static_cast<int64_t>(hoisted_.size() + result_.sums.size()) * width_;
    const int64_t registers = kept + unroll * row_bytes / 4 + 32;
    result_.resident_blocks = registers <= 80 ? 3 : registers <= 136 ? 2 : 1;
    result_.text =
        Text("struct Generated {\n  RegionArguments arguments;\n  static constexpr int kSums = ",
             result_.sums.size(), ", kUnroll = ", unroll, ";\n", Begin(), "  struct Row {", row,
             " };\n  __device__ Row Read(int offset) const { return {", loads, "}; }\n",
             "  __device__ void Use(const State& state, const Row& row, int offset, "
             "Sums<kSums, V>& sums) const {\n",
             Body(), "  }\n};\n");
    return std::move(result_);
  }

  RegionCode Epilogue(const FusedProduct& product) && {
    for (const int input : tensors_) {
      if (input == product.result) continue;
      lanes_[input] = result_.tensors.empty() ? "row.addend[i]" : "row.partner[i]";
      result_.tensors.push_back(input);
    }
    lanes_[product.result] = "values[i]";
    const char* type = TypeName(signature_.out[0].dtype);
    const std::string by_image =
        "    int pixel = offset;\n"
        "    const int column = arguments.domain_channels.DivMod(pixel);\n" +
        LoadsByImage();
    result_.text =
        Text(Begin(),
             "  template <int> __device__ State Bias(int column) const { return Begin(column % "
             "arguments.channels); }\n"
             "  __device__ void Finish(float (&values)[V], const State& state, const FinisherRow<",
             type, ", V>& row, int offset, Sums<2, V>& sums) const {\n", by_image, Body(), "  }\n");
    return std::move(result_);
  }

  RegionCode Prologue() && {
    lanes_[tensors_.front()] = "values[i]";
    result_.state_bytes = std::max(static_cast<int>(hoisted_.size() * sizeof(float)) * width_, 8);
    const std::string by_image = LoadsByImage();
    result_.text = Text(
        "struct Prologue {\n  RegionArguments arguments;\n", Begin(),
        "  __device__ void Apply(float (&values)[V], const State& state, int pixel, int column) "
        "const {\n",
        by_image, Body(/*in_place=*/true), "  }\n};\n");
    return std::move(result_);
  }

 private:
  std::vector<Expr> Values() {
    std::vector<Expr> values;
    for (int k = 0; k < std::ssize(op_.outputs); ++k) {
      if (!signature_.has_out(k)) continue;
      outputs_.push_back(k);
      values.push_back(op_.outputs[k].value);
    }
    return values;
  }

  bool Varies(int i) const {
    const Instruction& each = code_.list[i];
    return (each.extent == op_.domain || (in_product_ && each.extent.batch > 1)) &&
           each.primitive != Primitive::kConstant;
  }
  bool OnEachPixel(size_t j) const {
    return op_.outputs[outputs_[j]].summed || op_.outputs[outputs_[j]].extent == op_.domain;
  }
  void NeedInLoop(int i) {
    if (i >= 0 && !Varies(i) && code_.list[i].primitive != Primitive::kConstant) hoisted_.insert(i);
  }

  std::string Input(int input) const {
    return Text("static_cast<const ", TypeName(signature_.in[input].dtype), "*>(arguments.inputs[",
                input, "])");
  }
  std::string Output(int k) const {
    return Text("static_cast<", TypeName(signature_.out[k].dtype), "*>(arguments.outputs[", k,
                "])");
  }
  /// The address of element `offset` of a tensor with the domain's extent.
  static std::string Element(const std::string& pointer, const TensorDesc& desc, const char* kind,
                             int index) {
    if (desc.layout.pitch == 0) return pointer + " + offset";
    return Text("Pitched{", pointer, ", arguments.domain_channels, arguments.", kind, "_gaps[",
                index, "]} + offset");
  }
  /// Loads what differs from image to image, given the variables `pixel` and `column`.
  std::string LoadsByImage() {
    std::string loads;
    for (const int input : by_image_) {
      const bool wide = op_.inputs[input].extent.channels > 1;
      loads += Text("    const auto in", input, " = Load<", wide ? "V" : "1", ">(", Input(input),
                    " + (arguments.domain_pixels.Divide(pixel)",
                    wide ? " * arguments.channels + column" : "", "));\n");
      lanes_[input] = Text("in", input, wide ? "[i]" : "[0]");
    }
    return loads;
  }
  /// Where a thread's part of a tensor without pixels starts.
  static std::string Place(const Extent& extent) {
    const char* stride = extent.channels > 1 ? " * arguments.channels" : "";
    return Text(extent.batch > 1 ? Text(" + blockIdx.z", stride) : "",
                extent.channels > 1 ? " + column" : "");
  }

  std::string Name(int i, bool in_loop) const {
    if (i < 0) return "0.F";
    if (constants_.contains(i)) return Text("arguments.constants[", constants_.at(i), ']');
    if (code_.list[i].primitive == Primitive::kConstant)
      return code_.list[i].constant == 0 ? "0.F" : "1.F";
    return in_loop && !Varies(i) ? Text("state.v", i, "[i]") : Text('v', i);
  }

  /// The statement that computes instruction `i` for one lane.
  std::string Statement(int i, bool in_loop) const {
    const Instruction& each = code_.list[i];
    if (each.primitive == Primitive::kConstant) return "";
    if (each.primitive == Primitive::kOperand)
      return Text("      float v", i, " = ", lanes_.at(each.operand.id), ";\n");
    const auto& [a, b, c] = each.arguments;
    return Text("      float v", i, "; { const float a = ", Name(a, in_loop),
                ", b = ", Name(b, in_loop), ", c = ", Name(c, in_loop), "; v", i, " = ",
                kPrimitiveTexts.at(each.primitive), "; }\n");
  }

  std::string Begin() {
    std::string state, loads, lanes, stores;
    for (int i = 0; i < std::ssize(code_.list); ++i) {
      if (Varies(i)) continue;
      const Instruction& each = code_.list[i];
      if (each.primitive == Primitive::kOperand) {
        const bool wide = each.extent.channels > 1;
        loads += Text("    const auto in", i, " = Load<", wide ? "V" : "1", ">(",
                      Input(each.operand.id), Place(each.extent), ");\n");
        lanes_[each.operand.id] = Text("in", i, wide ? "[i]" : "[0]");
      }
      lanes += Statement(i, /*in_loop=*/false);
      if (!hoisted_.contains(i)) continue;
      state += Text(" float v", i, "[V];");
      lanes += Text("      state.v", i, "[i] = v", i, ";\n");
    }
    for (size_t j = 0; j < outputs_.size(); ++j) {
      if (OnEachPixel(j)) continue;
      const Extent& extent = op_.outputs[outputs_[j]].extent;
      const bool wide = extent.channels > 1;
      loads += Text("    float out", j, wide ? "[V]" : "[1]", ";\n");
      lanes +=
          Text("      out", j, wide ? "[i]" : "[0]", " = ", Name(code_.results[j], false), ";\n");
      stores += Text("    if (blockIdx.y == 0 && threadIdx.x < arguments.across",
                     extent.batch > 1 ? "" : " && blockIdx.z == 0", wide ? "" : " && column == 0",
                     ") Store(", Output(outputs_[j]), Place(extent), ", out", j, ");\n");
    }
    return Text("  static constexpr int V = ", width_,
                ";\n  using T = float;\n  struct alignas(V > 1 ? 8 : 4) State {", state,
                " };\n  __device__ State Begin(int column) const {\n"
                "    using Math = ExactMath;\n    State state;\n",
                loads, kEachLane, lanes, "    }\n", stores, "    return state;\n  }\n");
  }

  /// With `in_place`, the one output replaces the array `values`.
  std::string Body(bool in_place = false) const {
    std::string arrays, lanes, stores;
    std::map<int, DType> stored_as;
    bool half =
        std::ranges::any_of(tensors_, [&](int k) { return IsHalf(signature_.in[k].dtype); });
    for (size_t j = 0; j < outputs_.size(); ++j) {
      const Region::Output& output = op_.outputs[outputs_[j]];
      if (output.summed || !OnEachPixel(j)) continue;
      stored_as.emplace(code_.results[j], signature_.out[outputs_[j]].dtype);
      half &= IsHalf(signature_.out[outputs_[j]].dtype);
    }
    for (int i = 0; i < std::ssize(code_.list); ++i) {
      if (!Varies(i)) continue;
      lanes += Statement(i, /*in_loop=*/true);
      // Whatever goes on from a stored value, its sum above all, sees what later kernels will.
      const auto reads = [i](const Instruction& each) {
        return std::ranges::count(each.arguments, i) > 0;
      };
      if (stored_as.contains(i) &&
          (std::ranges::any_of(code_.list, reads) || std::ranges::count(code_.results, i) > 1))
        lanes += Text("      v", i, " = Rounded<", TypeName(stored_as.at(i)), ">(v", i, ");\n");
    }
    int sum = 0;
    for (size_t j = 0; j < outputs_.size(); ++j) {
      if (!OnEachPixel(j)) continue;
      const std::string value = Name(code_.results[j], /*in_loop=*/true);
      if (op_.outputs[outputs_[j]].summed) {
        lanes += Text("      sums.at[", sum++, "][i] += ", value, ";\n");
        continue;
      }
      if (in_place) {
        lanes += Text("      values[i] = ", value, ";\n");
        continue;
      }
      const int k = outputs_[j];
      arrays += Text("    float out", j, "[V];\n");
      lanes += Text("      out", j, "[i] = ", value, ";\n");
      stores += Text("    Store(", Element(Output(k), signature_.out[k], "output", k), ", out", j,
                     ");\n");
    }
    const bool codes = in_place && signature_.out[0].dtype == DType::kU8;
    return Text("    using Math = ",
                codes  ? "CoarseMath"
                : half ? "FastMath"
                       : "ExactMath",
                ";\n", arrays, kEachLane, lanes, "    }\n", stores);
  }

  const Region& op_;
  const Signature& signature_;
  int width_;
  bool in_product_;
  std::vector<int> outputs_;  // Those that are present.
  Instructions code_;
  std::vector<int> tensors_;          // The inputs that have the domain's extent.
  std::vector<int> by_image_;         // In a product, those that have no pixels but a batch.
  std::set<int> hoisted_;             // The instructions that the State holds.
  std::map<int, int> constants_;      // An instruction's place among the arguments' constants.
  std::map<int, std::string> lanes_;  // An input's element in lane i.
  RegionCode result_;
};

}  // namespace

bool IsOneRun(const Region& op, const Signature& signature) {
  const auto keeps_axes = [](const Region::Output& output) {
    return output.summed && output.extent != Extent{};
  };
  return op.flat() && !HasViews(signature) && std::ranges::none_of(op.outputs, keeps_axes);
}

RegionCode GeneratePass(const Region& op, const Signature& signature) {
  int64_t width = std::gcd(IsOneRun(op, signature) ? op.domain.count() : op.domain.channels, 8);
  for (const Operand& input : op.inputs) width = std::gcd(width, input.offset);
  return RegionWriter(op, signature, static_cast<int>(width), /*in_product=*/false).Pass();
}

KernelSource PassSource(const RegionCode& code) {
  // A pass that sums comes between two that go up, and so finds part of its input cached.
  return {"caffe/backend/cuda/region/device.cuh", code.text,
          Text("ColumnKernel<", code.width, ", Sweep::", code.sums.empty() ? "kUp" : "kDown", ", ",
               code.resident_blocks, ", Generated>")};
}

RegionCode GenerateEpilogue(const FusedProduct& op, const Signature& signature, int width) {
  const Signature operands = RegionSignature(op, signature);
  return RegionWriter(op.region, operands, width, /*in_product=*/true).Epilogue(op);
}

RegionCode GeneratePrologue(const Region& op, const Signature& signature, int width) {
  return RegionWriter(op, signature, width, /*in_product=*/true).Prologue();
}

}  // namespace caffe::core::cuda
