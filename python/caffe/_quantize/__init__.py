"""The steps of `caffe quantize`."""
