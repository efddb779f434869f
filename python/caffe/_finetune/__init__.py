"""The parts of `caffe finetune`."""
