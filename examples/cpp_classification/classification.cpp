// Prints the five likeliest classes of an image. It uses only what BVLC Caffe's API has too.
#include <algorithm>
#include <caffe/caffe.hpp>
#include <exception>
#include <fstream>
#include <iomanip>
#include <iostream>
#include <numeric>
#include <opencv2/imgproc.hpp>
#include <span>
#include <stdexcept>
#include <string>
#include <vector>

namespace {

constexpr size_t kClassesShown = 5;

struct Files {
  std::string deploy, weights, mean, labels, image;
};

std::vector<std::string> ReadLabels(const std::string& path) {
  std::ifstream file(path);
  if (!file) throw std::runtime_error(path + ": cannot be opened");
  std::vector<std::string> labels;
  for (std::string label; std::getline(file, label);) {
    if (label.ends_with('\r')) label.pop_back();
    labels.push_back(label);
  }
  return labels;
}

/// One average for each channel, since the mean image is often larger than the net's input.
std::vector<float> ReadChannelMeans(const std::string& path, int channels) {
  caffe::BlobProto message;
  caffe::ReadProtoFromBinaryFileOrDie(path, &message);
  caffe::Blob<float> image;
  image.FromProto(message);
  if (image.num_axes() < 3 || image.shape(-3) != channels || image.count() == 0) {
    throw std::runtime_error(path + ": the mean is " + image.shape_string() +
                             ", but the net takes " + std::to_string(channels) + " channels");
  }
  const size_t area = image.count(image.num_axes() - 2);
  std::vector<float> means(channels);
  for (int channel = 0; channel < channels; ++channel) {
    const float* plane = image.cpu_data() + channel * area;
    means[channel] = static_cast<float>(std::accumulate(plane, plane + area, 0.0) / double(area));
  }
  return means;
}

/// Makes the image, scaled to the size of `input` and less the mean, a batch of one.
void LoadImage(const Files& files, caffe::Blob<float>& input) {
  if (input.num_axes() != 4 || (input.channels() != 1 && input.channels() != 3)) {
    throw std::runtime_error(files.deploy + ": the input is " + input.shape_string() +
                             ", which is no batch of gray or colour images");
  }
  const int channels = input.channels(), height = input.height(), width = input.width();
  const std::vector<float> means = ReadChannelMeans(files.mean, channels);
  cv::Mat image = caffe::ReadImageToCVMat(files.image);
  if (image.empty()) throw std::runtime_error(files.image + ": cannot be read as an image");
  if (channels == 1) cv::cvtColor(image, image, cv::COLOR_BGR2GRAY);
  cv::resize(image, image, cv::Size(width, height));

  input.Reshape(1, channels, height, width);
  float* value = input.mutable_cpu_data();
  for (int channel = 0; channel < channels; ++channel) {
    for (int y = 0; y < height; ++y) {
      for (int x = 0; x < width; ++x) *value++ = float(image.ptr(y, x)[channel]) - means[channel];
    }
  }
}

void PrintBest(std::span<const float> scores, const std::vector<std::string>& labels) {
  std::vector<size_t> ranking(scores.size());
  std::iota(ranking.begin(), ranking.end(), 0);
  std::stable_sort(ranking.begin(), ranking.end(),
                   [&](size_t a, size_t b) { return scores[a] > scores[b]; });
  ranking.resize(std::min(ranking.size(), kClassesShown));
  std::cout << std::fixed << std::setprecision(4);
  for (const size_t best : ranking) std::cout << scores[best] << " - \"" << labels[best] << "\"\n";
}

void Classify(const Files& files) {
  const std::vector<std::string> labels = ReadLabels(files.labels);
  if (const int gpu = caffe::Caffe::FindDevice(); gpu >= 0) {
    caffe::Caffe::SetDevice(gpu);
    caffe::Caffe::set_mode(caffe::Caffe::GPU);
  }

  caffe::Net<float> net(files.deploy, caffe::TEST);
  if (net.num_inputs() != 1 || net.num_outputs() != 1) {
    throw std::runtime_error(files.deploy + ": the net needs one input and one output");
  }
  net.CopyTrainedLayersFrom(files.weights);
  LoadImage(files, *net.input_blobs()[0]);
  net.Reshape();

  const caffe::Blob<float>& output = *net.Forward()[0];
  const std::span scores(output.cpu_data(), output.count());
  if (scores.size() != labels.size()) {
    throw std::runtime_error(files.labels + ": there are " + std::to_string(labels.size()) +
                             " labels, but the net has " + std::to_string(scores.size()) +
                             " classes");
  }
  std::cout << "---------- Prediction for " << files.image << " ----------\n";
  PrintBest(scores, labels);
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 6) {
    std::cerr << "usage: " << argv[0] << " DEPLOY WEIGHTS MEAN LABELS IMAGE\n";
    return 1;
  }
  google::InitGoogleLogging(argv[0]);
  try {
    Classify({.deploy = argv[1],
              .weights = argv[2],
              .mean = argv[3],
              .labels = argv[4],
              .image = argv[5]});
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
  return 0;
}
