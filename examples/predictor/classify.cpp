// Names what image files show, with a model's own preprocessing and labels.
#include <caffe/predictor.hpp>

#include <algorithm>
#include <fstream>
#include <iostream>
#include <iterator>

int main(int argc, char** argv) try {
  if (argc < 3) throw caffe::Error("usage: classify MODEL_FOLDER IMAGE...");
  const caffe::Predictor predictor(argv[1]);

  for (int i = 2; i < argc; ++i) {
    std::ifstream file(argv[i], std::ios::binary);
    if (!file) throw caffe::FileError("cannot read ", argv[i]);
    const std::string bytes(std::istreambuf_iterator<char>(file), {});

    const auto scores = predictor.RunPictures({{bytes.data(), bytes.size()}})[0].values;
    const size_t best = std::max_element(scores.begin(), scores.end()) - scores.begin();
    const std::vector<std::string>& labels = predictor.labels();
    std::cout << argv[i] << '\t' << scores.at(best) << '\t'
              << (best < labels.size() ? labels[best] : std::to_string(best)) << '\n';
  }
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
