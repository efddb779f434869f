#include "caffe/train/report/scores.hpp"

#include "caffe/backend/tally.hpp"
#include "caffe/base/text.hpp"
#include "caffe/compiler/runtime/storage.hpp"
#include "caffe/detection/layers/box_blobs.hpp"
#include "caffe/ops/loss/targets.hpp"

namespace caffe::core {

std::string DescribeScore(const NetOutput& output, double value) {
  const double weight = output.loss_weight;
  return Text(output.name, " = ", value,
              weight != 0 ? Text(" (* ", weight, " = ", weight * value, " loss)") : "");
}

std::vector<NetOutput> PrepareScores(Executor& net, std::vector<NetOutput> outputs,
                                     const SolverParameter& solver) {
  for (NetOutput& output : outputs) {
    const auto writes_it = [&](const auto& layer) {
      return std::ranges::count(layer->tops, output.blob) > 0;
    };
    const LayerSlot& layer = **std::find_if(net.layers().rbegin(), net.layers().rend(), writes_it);
    const std::vector<int>& shape = output.blob->shape();
    if (layer.param().type() == "DetectionEvaluate" ||
        (solver.eval_type() == "detection" && shape.size() == 4 && shape[3] == kMatchColumns)) {
      output.detections = ParseApVersion(solver.ap_version());
    }
    output.class_counts = layer.param().type() == "MeanIoU";
    const LayerTraits traits = TraitsOf(layer);
    for (const auto& [top, by_class] : traits.shares) {
      if (top != output.blob || !traits.labels) continue;
      output.labels = traits.labels;
      output.by_class = by_class;
      net.Keep(traits.labels->blob, /*with_diff=*/false);
    }
  }
  return outputs;
}

/// Over the classes that occur, in the labels or in the predictions.
static double MeanIou(const std::vector<double>& counts) {
  const size_t classes = counts.size() / ClassCounts::kRows;
  double sum = 0, present = 0;
  for (size_t c = 0; c < classes; ++c) {
    const double either = counts[ClassCounts::kEither * classes + c];
    if (either == 0) continue;
    sum += counts[ClassCounts::kHits * classes + c] / either;
    ++present;
  }
  return sum / std::max(present, 1.0);
}

/// Makes room for `count` sums, keeping those that there are. New ones are 0.
static double* GrowSums(Device device, Buffer& sums, size_t count) {
  if (const size_t bytes = count * sizeof(double); bytes > sums.size()) {
    const Buffer larger(device, bytes);
    ZeroBytes(device, larger.data(), bytes);
    CopyBytes(device, larger.data(), sums.data(), sums.size());
    sums = larger;
  }
  return sums.data<double>();
}

MeanScores::MeanScores(Device device, std::vector<NetOutput> outputs, std::vector<BlobBase*> losses)
    : device_(device),
      outputs_(std::move(outputs)),
      losses_(std::move(losses)),
      output_sums_(outputs_.size()),
      label_counts_(outputs_.size()) {
  for (size_t i = 0; i < outputs_.size(); ++i) {
    if (const auto version = outputs_[i].detections) detectors_.emplace(i, Detector{*version});
  }
}

void MeanScores::Add(double share) {
  for (size_t i = 0; i < outputs_.size(); ++i) {
    const BlobBase& blob = *outputs_[i].blob;
    if (const auto detector = detectors_.find(i); detector != detectors_.end()) {
      detector->second.precisions.Add(HostFloats(blob));
      continue;
    }
    Storage& data = blob.data_storage();
    double* sums = GrowSums(device_, output_sums_[i], blob.count());
    if (const auto& labels = outputs_[i].labels) {
      TallyShares(device_, data.dtype(), data.Read(device_), blob.count(), outputs_[i].by_class,
                  labels->blob->data_storage().Read(device_), labels->blob->count(), labels->rule,
                  sums, GrowSums(device_, label_counts_[i], blob.count()));
    } else {
      TallyEach(device_, data.dtype(), data.Read(device_), blob.count(), sums,
                outputs_[i].class_counts ? 1 : share);
    }
  }
  for (const BlobBase* loss : losses_) {
    Storage& data = loss->data_storage();
    double* sum = GrowSums(device_, loss_sum_, 1);
    TallyDot(device_, data.dtype(), data.Read(device_), loss->diff_storage().Read(device_),
             loss->count(), sum, /*accumulate=*/true, nullptr, {}, share);
  }
  passes_ += share;
}

void MeanScores::Merge(Communicator& ranks) {
  for (auto& [output, detector] : detectors_) {
    std::vector<double> score = ranks.rank() == 0 ? ScoreOf(output) : std::vector<double>{0};
    ranks.SumOnHost(score);
    detector.agreed = score[0];
  }
  std::vector<Buffer*> all = {&loss_sum_};
  for (size_t i = 0; i < outputs_.size(); ++i) {
    all.insert(all.end(), {&output_sums_[i], &label_counts_[i]});
  }
  // A rank that ran no pass has no sums. Each tells its sizes in a row of its own.
  std::vector<double> sizes(ranks.size() * all.size() + 1);
  for (size_t i = 0; i < all.size(); ++i) {
    sizes[ranks.rank() * all.size() + i] = static_cast<double>(all[i]->size());
  }
  sizes.back() = passes_;
  ranks.SumOnHost(sizes);
  passes_ = sizes.back();
  for (size_t i = 0; i < all.size(); ++i) {
    size_t count = 0;
    for (int rank = 0; rank < ranks.size(); ++rank) {
      count = std::max(count, static_cast<size_t>(sizes[rank * all.size() + i]) / sizeof(double));
    }
    if (count == 0) continue;
    double* sums = GrowSums(device_, *all[i], count);
    ranks.Watch([&] { ranks.Sum(sums, count, DType::kF64, kMainStream); });
  }
}

std::vector<double> MeanScores::ToHost(const Buffer& sums) const {
  std::vector<double> values(sums.size() / sizeof(double));
  if (device_ == Device::kCpu) {
    CopyBytes(device_, values.data(), sums.data(), sums.size());
  } else if (!values.empty()) {
    Download(values.data(), sums.data(), sums.size());
  }
  return values;
}

std::vector<double> MeanScores::ScoreOf(size_t output) const {
  const auto found = detectors_.find(output);
  if (found == detectors_.end()) {
    std::vector<double> means = ToHost(output_sums_.at(output));
    if (outputs_[output].class_counts) return {MeanIou(means)};
    const std::vector<double> counts = ToHost(label_counts_[output]);
    for (size_t i = 0; i < means.size(); ++i) {
      means[i] /= counts.empty() ? passes_ : std::max(counts[i], 1.0);
    }
    return means;
  }
  const Detector& detector = found->second;
  if (detector.agreed) return {*detector.agreed};
  const std::map<int, double> by_class = detector.precisions.ByClass(detector.version);
  double sum = 0;
  for (const auto& [label, precision] : by_class) sum += precision;
  return {sum / static_cast<double>(std::max<size_t>(by_class.size(), 1))};
}

void MeanScores::LogClasses(bool each) const {
  for (const auto& [output, detector] : detectors_) {
    const std::vector<int> absent = detector.precisions.ClassesWithoutObjects();
    LOG_IF(WARNING, !absent.empty())
        << "The test had no object of these classes, which count as 0 in " << outputs_[output].name
        << ": " << Joined(absent, " ");
    if (!each) continue;
    for (const auto& [label, precision] : detector.precisions.ByClass(detector.version)) {
      LOG(INFO) << "class" << label << ": " << precision;
    }
  }
}

double MeanScores::Loss() const {
  return loss_sum_.size() > 0 ? ToHost(loss_sum_)[0] / passes_ : 0;
}

double MeanScores::Mean(const std::string& output) const {
  const auto found = std::ranges::find(outputs_, output, &NetOutput::name);
  const std::vector<double> means = ScoreOf(found - outputs_.begin());
  return means.empty() ? NAN : means[0];
}

std::vector<std::string> MeanScores::Lines() const {
  std::vector<std::string> lines;
  for (size_t i = 0; i < outputs_.size(); ++i) {
    for (const double mean : ScoreOf(i)) lines.push_back(DescribeScore(outputs_[i], mean));
  }
  return lines;
}

std::vector<Score> MeanScores::Values() const {
  std::vector<Score> scores;
  scores.reserve(outputs_.size());
  for (size_t i = 0; i < outputs_.size(); ++i) {
    scores.push_back({outputs_[i].name, ScoreOf(i)});
  }
  return scores;
}

}  // namespace caffe::core
