#include "snake.hpp"

#include <caffe/util/device_alternate.hpp>

namespace snake {

using caffe::CAFFE_CUDA_NUM_THREADS, caffe::CAFFE_GET_BLOCKS;

template <typename T>
__global__ void SnakeForward(Snake<T> snake, int count, const T* x, T* y) {
  CUDA_KERNEL_LOOP(i, count) y[i] = snake.Value(x[i]);
}

template <typename T>
__global__ void SnakeBackward(Snake<T> snake, int count, const T* x, const T* dy, T* dx) {
  CUDA_KERNEL_LOOP(i, count) dx[i] = dy[i] * snake.Slope(x[i]);
}

template <typename T>
void Snake<T>::ForwardOnGpu(int count, const T* x, T* y) const {
  if (count == 0) return;
  SnakeForward<<<CAFFE_GET_BLOCKS(count), CAFFE_CUDA_NUM_THREADS>>>(*this, count, x, y);
  CUDA_POST_KERNEL_CHECK;
}

template <typename T>
void Snake<T>::BackwardOnGpu(int count, const T* x, const T* dy, T* dx) const {
  if (count == 0) return;
  SnakeBackward<<<CAFFE_GET_BLOCKS(count), CAFFE_CUDA_NUM_THREADS>>>(*this, count, x, dy, dx);
  CUDA_POST_KERNEL_CHECK;
}

template struct Snake<float>;
template struct Snake<double>;

}  // namespace snake
