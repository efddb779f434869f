// Classifies several inputs at once, each on a thread of its own, with one Predictor.
#include <caffe/predictor.hpp>

#include <algorithm>
#include <fstream>
#include <future>
#include <iostream>

static std::vector<float> ReadFloats(const std::string& path, size_t count) {
  std::vector<float> values(count);
  std::ifstream file(path, std::ios::binary);
  file.read(reinterpret_cast<char*>(values.data()),
            static_cast<std::streamsize>(count * sizeof(float)));
  if (!file || file.peek() != EOF) {
    throw caffe::FileError(path, " is missing, or is not ", count, " 32-bit floats");
  }
  return values;
}

static std::string BestClass(const caffe::Predictor& predictor, const std::string& path) {
  caffe::Predictor::Shape shape = predictor.inputs()[0].shape;
  shape.at(0) = 1;
  size_t count = 1;
  for (const int size : shape) count *= size;
  const std::vector<float> image = ReadFloats(path, count);

  const std::vector<float> scores = predictor.Run({{image.data(), shape}})[0].values;
  const auto best = std::max_element(scores.begin(), scores.end());
  return caffe::Text(path, ": class ", best - scores.begin(), ", score ", *best);
}

int main(int argc, char** argv) try {
  if (argc < 4)
    throw caffe::Error("usage: predict DEPLOY.prototxt WEIGHTS.caffemodel INPUT.f32...");
  caffe::Predictor::Options options;
  options.threads = 1;  // The callers are the parallelism here.
  const caffe::Predictor predictor(argv[1], argv[2], options);

  std::vector<std::future<std::string>> answers;
  answers.reserve(argc);
  for (int i = 3; i < argc; ++i) {
    answers.push_back(std::async(std::launch::async, BestClass, predictor, argv[i]));
  }
  for (auto& answer : answers) std::cout << answer.get() << '\n';
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
