// Classifies one input through the C API.
#include <caffe/c_api.h>
#include <stdio.h>
#include <stdlib.h>

static void Check(caffe_status status) {
  if (status == CAFFE_OK) return;
  fprintf(stderr, "%s\n", caffe_last_error());
  exit(1);
}

static size_t Count(const caffe_tensor* tensor) {
  size_t count = 1;
  for (int axis = 0; axis < tensor->axes; ++axis) count *= (size_t)tensor->shape[axis];
  return count;
}

static float* ReadFloats(const char* path, size_t count) {
  float* values = malloc(count * sizeof(float));
  FILE* file = fopen(path, "rb");
  if (!values || !file || fread(values, sizeof(float), count, file) != count ||
      fgetc(file) != EOF) {
    fprintf(stderr, "%s is missing, or is not %zu 32-bit floats\n", path, count);
    exit(1);
  }
  fclose(file);
  return values;
}

int main(int argc, char** argv) {
  if (argc != 4) {
    fputs("usage: predict DEPLOY.prototxt WEIGHTS.caffemodel INPUT.f32\n", stderr);
    return 1;
  }
  caffe_predictor* predictor = NULL;
  Check(caffe_predictor_open(argv[1], argv[2], NULL, &predictor));

  caffe_tensor image = {0};
  Check(caffe_predictor_input(predictor, 0, NULL, &image));
  image.shape[0] = 1;
  image.values = ReadFloats(argv[3], Count(&image));

  caffe_tensor scores = {0};  // Without values, so the library allocates them.
  Check(caffe_predictor_run(predictor, &image, 1, &scores, 1, NULL));
  size_t best = 0;
  for (size_t i = 1; i < Count(&scores); ++i) {
    if (scores.values[i] > scores.values[best]) best = i;
  }
  printf("%s: class %zu, score %g\n", argv[3], best, scores.values[best]);

  caffe_tensor_free(&scores);
  free(image.values);
  caffe_predictor_close(predictor);
  return 0;
}
