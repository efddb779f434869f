"""fp32 on a GPU, in a net so large that its kernels are tuned, and its passes pay."""

import numpy as np

import caffe
from caffe import layers as L
from support import random

MSRA = {"weight_filler": {"type": "msra"}}


def block(x, outputs, kernel, stride=1, mean=0.0):
    shape = {"num_output": outputs, "kernel_size": kernel, "stride": stride, "pad": kernel // 2}
    fixed = [{}, {"lr_mult": 0}]  # The BatchNorm leaves the bias no gradient but rounding.
    x = L.Convolution(x, **shape, **MSRA, bias_filler={"value": mean}, param=fixed)
    return L.ReLU(L.Scale(L.BatchNorm(x), bias_term=True))


def trained(images, targets):
    """The loss, and what a step adds to each parameter."""
    n = caffe.NetSpec()
    n.x, n.y = L.Input(shape=[{"dim": list(each.shape)} for each in (images, targets)], ntop=2)
    x = block(n.x, 64, 7, stride=2)
    x = block(L.Concat(block(x, 64, 3), block(x, 128, 1)), 128, 3, stride=2, mean=100.0)
    x = L.ReLU(L.InnerProduct(x, num_output=4096, **MSRA))
    n.loss = L.EuclideanLoss(L.InnerProduct(x, num_output=8, **MSRA), n.y)
    solver = caffe.get_solver({"base_lr": 1, "lr_policy": "fixed", "random_seed": 1}, net=n)
    params = [blob for blobs in solver.net.params.values() for blob in blobs]
    before = [blob.data.copy() for blob in params]
    solver.step(x=images, y=targets)
    return solver.loss, [blob.data - old for blob, old in zip(params, before, strict=True)]


def test_a_step_on_the_gpu_is_the_cpus(gpu):
    batch = random(256, 3, 24, 24), random(256, 8)
    loss, changes = trained(*batch)
    caffe.set_mode_cpu()
    expected_loss, expected_changes = trained(*batch)
    np.testing.assert_allclose(loss, expected_loss, rtol=1e-5)
    for change, expected in zip(changes, expected_changes, strict=True):
        # A few values are on the other side of a ReLU's kink.
        assert np.linalg.norm(change - expected) <= 1e-2 * np.linalg.norm(expected)
