#include "caffe/diagnosis/verdict.hpp"

#include <algorithm>
#include <iomanip>

#include "caffe/diagnosis/text_table.hpp"
#include "caffe/error.hpp"

namespace caffe::core {
namespace {

std::string Scientific(double number) {
  return number == 0 ? "0" : Text(std::scientific, std::setprecision(1), number);
}

std::string InWords(const Deviation& deviation) {
  return Text(deviation.what, " is off by ", Scientific(deviation.error), ", and its bound is ",
              Scientific(deviation.bound));
}

void AddCells(const std::optional<Deviation>& deviation, std::vector<std::string>& row) {
  row.push_back(deviation ? Scientific(deviation->error) : "-");
  if (!deviation) {
    row.emplace_back("-");
  } else {
    row.push_back(Scientific(deviation->bound) +
                  (deviation->within() ? (deviation->unbounded() ? " ?" : "") : " FAILS"));
  }
}

std::vector<std::string> LayerTable(const Verdict& verdict) {
  TextTable table({{"layer"},
                   {"type"},
                   {"forward"},
                   {"bound"},
                   {"backward"},
                   {"bound"},
                   {"in the plan"},
                   {"bound"},
                   {""}});
  for (const LayerVerdict& layer : verdict.layers) {
    std::vector<std::string> row = {layer.name, layer.type};
    for (const auto* each : {&layer.forward, &layer.backward, &layer.in_plan}) AddCells(*each, row);
    row.push_back(layer.note);
    table.Add(std::move(row));
  }
  return table.Lines();
}

std::vector<std::string> PlanTableOf(const Verdict& verdict) {
  TextTable table({{"plan"}, {"result"}, {"error"}, {"bound"}});
  const auto add = [&](const char* plan, const Deviation& deviation) {
    std::vector<std::string> row = {plan, deviation.what};
    AddCells(deviation, row);
    table.Add(std::move(row));
  };
  for (const Deviation& output : verdict.inference) add("forward", output);
  for (const Deviation& output : verdict.training) add("with backward", output);
  // The last gradient has passed through the most layers.
  if (!verdict.gradients.empty()) add("with backward", verdict.gradients.back());
  return table.Lines();
}

}  // namespace

std::string Verdict::FirstFailure() const {
  for (const LayerVerdict& layer : layers) {
    for (const auto* each : {&layer.forward, &layer.backward}) {
      if (!*each || (*each)->within()) continue;
      return Text("layer \"", layer.name, "\" (", layer.type, "), ",
                  each == &layer.forward ? "forward: " : "backward: ", InWords(**each));
    }
  }
  for (const auto* plan : {&inference, &training, &gradients}) {
    const auto failed = std::ranges::find_if_not(*plan, &Deviation::within);
    if (failed == plan->end()) continue;
    return Text("the fused plan", plan == &inference ? " without a backward pass" : "",
                ", although each layer agrees by itself: ", InWords(*failed));
  }
  return "";
}

std::vector<std::string> Verdict::Lines() const {
  std::vector<std::string> lines = LayerTable(*this);
  if (!inference.empty()) {
    lines.emplace_back();
    std::ranges::move(PlanTableOf(*this), std::back_inserter(lines));
  }
  ptrdiff_t unbounded = 0;
  for (const auto* plan : {&inference, &training, &gradients})
    unbounded += std::ranges::count_if(*plan, &Deviation::unbounded);
  for (const LayerVerdict& layer : layers) {
    for (const auto* each : {&layer.forward, &layer.backward})
      unbounded += *each && (*each)->unbounded() ? 1 : 0;
  }
  if (unbounded > 0 || !notes.empty()) lines.emplace_back();
  if (unbounded > 0) {
    lines.push_back(Text(
        "Bounds that say nothing (?), as rounding alone changes the result so much: ", unbounded,
        '.'));
  }
  lines.insert(lines.end(), notes.begin(), notes.end());
  return lines;
}

}  // namespace caffe::core
