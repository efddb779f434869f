#include "caffe/net/feeds/class_names.hpp"

#include <unistd.h>

#include <algorithm>

#include "caffe/data_position.hpp"
#include "caffe/format/image/image_list.hpp"

namespace caffe::core {
namespace {

/// The classes of one data layer's top of labels.
struct NamedLabels {
  string top;
  vector<string> classes;
};

template <typename Dtype>
vector<string> ClassesOf(const Layer<Dtype>& layer) {
  const auto* const data = dynamic_cast<const SeekableData*>(&layer);
  return data != nullptr ? data->classes() : vector<string>();
}

/// A layer follows the training layers whose labels have the same name, or else all of them. If
/// those disagree, as the layers of separate tasks do, it keeps its own labels.
template <typename Dtype>
void AdoptClasses(const vector<NamedLabels>& trained, const Net<Dtype>& test) {
  if (trained.empty()) return;
  for (const auto& layer : test.layers()) {
    const LayerParameter& param = layer->layer_param();
    if (param.top_size() < 2 || ClassesOf(*layer).empty()) continue;
    vector<NamedLabels> models = trained;
    std::erase_if(models, [&](const NamedLabels& each) { return each.top != param.top(1); });
    if (models.empty()) models = trained;
    const vector<string>& classes = models.front().classes;
    if (std::ranges::count(models, classes, &NamedLabels::classes) < std::ssize(models)) continue;
    dynamic_cast<SeekableData&>(*layer).UseClasses(classes);
  }
}

bool IsForTraining(const LayerParameter& layer) {
  const auto names = [](Phase phase) {
    return [phase](const NetStateRule& rule) { return rule.has_phase() && rule.phase() == phase; };
  };
  return std::ranges::any_of(layer.include(), names(TRAIN)) ||
         std::ranges::any_of(layer.exclude(), names(TEST));
}

/// Without the `missing` folder of training, labels are only right if no class is lacking.
template <typename Dtype>
void RequireAllClasses(const NetParameter& param, const Net<Dtype>& test, const string& labels,
                       const string& missing) {
  int64_t folders = 0;
  for (const auto& layer : test.layers()) {
    const LayerParameter& data = layer->layer_param();
    if (data.top_size() > 1 && data.top(1) == labels) folders += std::ssize(ClassesOf(*layer));
  }
  for (const LayerParameter& judge : param.layer()) {
    if ((judge.type() != "Accuracy" && judge.type() != "SoftmaxWithLoss") || folders == 0 ||
        judge.bottom_size() < 2 || judge.bottom(1) != labels || !test.has_blob(judge.bottom(0))) {
      continue;
    }
    const Blob<Dtype>& scores = *test.blob_by_name(judge.bottom(0));
    if (scores.num_axes() < 2 || scores.shape(1) <= folders) continue;
    throw NetError("layer \"", judge.name(), "\" scores ", scores.shape(1), " classes, but the ",
                   "images are in ", folders, " folders, and ", missing, ", which would tell ",
                   "their labels, does not exist. Make it, with a folder for each class.");
  }
}

}  // namespace

template <typename Dtype>
vector<string> ClassNames(const Net<Dtype>& net) {
  vector<string> names;
  for (const auto& layer : net.layers()) {
    for (string& name : ClassesOf(*layer)) names.push_back(std::move(name));
  }
  return names;
}

template <typename Dtype>
void MatchClasses(const Net<Dtype>& train, const Net<Dtype>& test) {
  vector<NamedLabels> trained;
  for (const auto& layer : train.layers()) {
    const LayerParameter& param = layer->layer_param();
    vector<string> classes = ClassesOf(*layer);
    if (param.top_size() > 1 && !classes.empty())
      trained.push_back({param.top(1), std::move(classes)});
  }
  AdoptClasses(trained, test);
}

template <typename Dtype>
void MatchClasses(const NetParameter& param, const Net<Dtype>& test) {
  if (test.phase() == TRAIN || ClassNames(test).empty()) return;
  vector<NamedLabels> trained;
  for (const LayerParameter& layer : param.layer()) {
    if (layer.top_size() < 2 || !IsForTraining(layer)) continue;
    const string& source = layer.image_data_param().source();
    vector<string> classes = ListClassFolders(source);
    if (!classes.empty()) trained.push_back({layer.top(1), std::move(classes)});
    if (!source.empty() && access(source.c_str(), F_OK) != 0) {
      RequireAllClasses(param, test, layer.top(1), source);
    }
  }
  AdoptClasses(trained, test);
}

template vector<string> ClassNames(const Net<float>&);
template vector<string> ClassNames(const Net<double>&);
template void MatchClasses(const Net<float>&, const Net<float>&);
template void MatchClasses(const Net<double>&, const Net<double>&);
template void MatchClasses(const NetParameter&, const Net<float>&);
template void MatchClasses(const NetParameter&, const Net<double>&);

}  // namespace caffe::core
