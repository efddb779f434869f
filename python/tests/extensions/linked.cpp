// Usage: linked MODEL [PLUGIN]. Prints the first result for an input of ones.
#include <caffe/plugin.hpp>
#include <caffe/predictor.hpp>
#include <iostream>

int main(int argc, char** argv) {
  if (argc > 2) caffe::LoadPlugin(argv[2]);
  const float one = 1;
  std::cout << caffe::Predictor(argv[1], "").Run({{&one, {1}}})[0].values[0];
}
