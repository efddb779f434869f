"""Python layers for the tests."""

import numpy as np

import caffe


class Gain(caffe.Layer):
    """y = gain * x, with a learnable gain that starts at `param_str`."""

    def setup(self, bottom, top):
        self.blobs.add_blob(1)
        self.blobs[0].data[...] = float(self.param_str)
        self.bottom = bottom[0]

    def reshape(self, bottom, top):
        top[0].reshape(*bottom[0].shape)

    def forward(self, bottom, top):
        top[0].data[...] = self.blobs[0].data * bottom[0].data

    def backward(self, top, propagate_down, bottom):
        self.blobs[0].diff[...] += (top[0].diff * bottom[0].data).sum()
        if propagate_down[0]:
            bottom[0].diff[...] = self.blobs[0].data * top[0].diff


class WrongOnOneEngine(Gain):
    def backward(self, top, propagate_down, bottom):
        super().backward(top, propagate_down, bottom)
        if caffe.engine() == "caffe":
            bottom[0].diff[...] *= 1.01


class OwnNoise(Gain):
    def forward(self, bottom, top):
        top[0].data[...] = np.random.default_rng().normal(size=tuple(bottom[0].shape))


class OwnError(Exception):
    pass


class Failing(caffe.Layer):
    """Raises in the method that `param_str` names."""

    def fail_in(self, method):
        if method == self.param_str:
            raise OwnError(f"trouble in {method}")

    def setup(self, bottom, top):
        self.fail_in("setup")

    def reshape(self, bottom, top):
        self.fail_in("reshape")
        top[0].reshape(bottom[0].shape)

    def forward(self, bottom, top):
        self.fail_in("forward")

    def backward(self, top, propagate_down, bottom):
        self.fail_in("backward")


class ForwardOnly(caffe.Layer):
    def reshape(self, bottom, top):
        top[0].reshape(bottom[0].shape)

    def forward(self, bottom, top):
        top[0].data[...] = self.phase


class Counter(caffe.Layer):
    """Gives 0, 1, 2 and so on, in tenths; and NaN in the place of `param_str`."""

    def setup(self, bottom, top):
        self.count = 0

    def reshape(self, bottom, top):
        top[0].reshape(2, 1)

    def forward(self, bottom, top):
        top[0].data[...] = float("nan") if str(self.count) == self.param_str else self.count / 10
        self.count += 1


class ResumingCounter(Counter):
    def save_solver_state(self):
        return b"\0\xff%d" % self.count

    def restore_solver_state(self, state):
        self.count = int(state[2:])


class PassCounter(caffe.Layer):
    """Counts its forward passes in a parameter, as a layer with statistics of its own would."""

    def setup(self, bottom, top):
        self.blobs.add_blob(1)

    def reshape(self, bottom, top):
        top[0].reshape(1, 1)

    def forward(self, bottom, top):
        self.blobs[0].data[...] += 1
