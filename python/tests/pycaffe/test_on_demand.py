"""Blobs that a pass has left out are computed when they are read."""

import gc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import caffe
from caffe import layers as L
from support import assert_close, random

SETTINGS = {"base_lr": 0.1, "momentum": 0.9, "lr_policy": "fixed", "random_seed": 3}
FILLED = {"weight_filler": {"type": "msra"}, "bias_filler": {"type": "gaussian"}}


def spec():
    """Fusion leaves `relu` and `pool` in memory, and neither `conv` nor `norm`."""
    n = caffe.NetSpec()
    n.data, n.label = L.Input(shape=[{"dim": [4, 3, 8, 8]}, {"dim": [4]}], ntop=2)
    n.conv = L.Convolution(n.data, num_output=8, kernel_size=3, **FILLED)
    n.norm = L.Scale(n.conv, bias_term=True, filler={"type": "gaussian"})
    n.relu = L.ReLU(n.norm)
    n.pool = L.Pooling(n.relu, kernel_size=2, stride=2)
    n.drop = L.Dropout(n.pool)
    n.mean = L.Pooling(n.drop, pool="AVE", global_pooling=True)
    n.fc = L.InnerProduct(n.mean, num_output=3, **FILLED)
    n.loss = L.SoftmaxWithLoss(n.fc, n.label)
    return n


def batch(seed=0, size=8):
    return {"data": random(4, 3, size, size, seed=seed), "label": np.arange(4) % 3}


def twins():
    """A net, and one with its weights that writes every blob."""
    nets = []
    for reference in (False, True):
        caffe.set_random_seed(1)
        nets.append(caffe.Net(spec(), caffe.TEST))
        nets[-1].set_reference(reference)
        nets[-1](**batch())
    return nets


def solvers():
    made = [caffe.get_solver(SETTINGS, spec()) for _ in range(2)]
    made[1].net.set_reference()
    return made


def contents(net, side="data"):
    return {name: getattr(blob, side).copy() for name, blob in net.blobs.items()}


def assert_same_blobs(net, reference, side="data"):
    for name, values in contents(reference, side).items():
        assert_close(getattr(net.blobs[name], side), values, 1e-4)


def test_they_are_those_of_the_pass_after_inputs_and_weights_have_changed(device):
    net, reference = twins()
    for each in (net, reference):
        each.blobs["data"].reshape(4, 3, 12, 12)
        each.blobs["data"].data[...] = 5
        each.params["conv"][0].data[...] *= -2
    assert_same_blobs(net, reference)


def test_they_are_those_of_the_pass_after_a_tensor_has_overwritten_the_input(device):
    net, reference = twins()
    blob = net.blobs["data"]
    images = blob.data if device == "cpu" else pytest.importorskip("torch").from_dlpack(blob)
    net.forward()
    images[...] = 5
    assert_close(net.blobs["conv"].data, reference.blobs["conv"].data, 1e-4)


def test_they_outlive_their_net(device):
    net, reference = twins()
    blobs = dict(net.blobs)
    del net
    gc.collect()
    for name in ("conv", "pool"):
        assert_close(blobs[name].data, reference.blobs[name].data, 1e-4)


def test_a_step_leaves_the_data_and_diffs_of_the_weights_before_it(device):
    solver, reference = solvers()
    for seed in range(4):
        for each in (solver, reference):
            each.step(2, **batch(seed))
        for side in ("diff", "data") if seed % 2 else ("data", "diff"):
            assert_same_blobs(solver.net, reference.net, side)


def test_the_diffs_of_a_step_survive_a_forward_pass(device):
    solver, reference = solvers()
    for each in (solver, reference):
        each.step(**batch())
        each.net.forward(**batch(1))
    assert_same_blobs(solver.net, reference.net, "diff")


@pytest.mark.parametrize("edited", [None, "conv", "relu"])
def test_a_backward_pass_can_follow(device, edited):
    net, reference = twins()
    for each in (net, reference):
        if edited:
            each.blobs[edited].data[::2] *= -1
        each.backward()
    assert_same_blobs(net, reference, "diff")
    assert_close(net.params["conv"][0].diff, reference.params["conv"][0].diff, 1e-4)


def test_a_partial_pass_starts_from_them(device):
    net, reference = twins()
    for each in (net, reference):
        each.blobs["data"].data[...] = 0
        each.forward(start="relu")
    assert_same_blobs(net, reference)


def test_a_failed_pass_leaves_an_error_and_not_made_up_values():
    net = twins()[0]
    net.set_lean()
    net.forward()
    net.set_lean(False)
    with pytest.raises(caffe.Error, match='"conv" was not kept'):
        net.forward(start="norm")
    with pytest.raises(caffe.Error, match="has failed"):
        _ = net.blobs["pool"].data


def test_reading_changes_no_bit_of_any_result(device):
    net = twins()[0]
    first = contents(net)
    for _ in range(3):
        net(**batch())
        for name, values in contents(net).items():
            np.testing.assert_array_equal(values, first[name])

    watched, alone = (caffe.get_solver(SETTINGS, spec()) for _ in range(2))
    for seed in range(4):
        for solver in (watched, alone):
            solver.step(**batch(seed))
        contents(watched.net), contents(watched.net, "diff")
    np.testing.assert_array_equal(watched.net.params["conv"][0], alone.net.params["conv"][0])


def test_a_kept_view_follows_every_pass():
    net, reference = twins()
    views = {name: net.blobs[name].data for name in ("conv", "pool")}
    for seed in (1, 2):
        for each in (net, reference):
            each.forward(**batch(seed))
        for name, view in views.items():
            assert_close(view, reference.blobs[name].data, 1e-4)


def test_another_thread_can_read_them(device):
    net, reference = twins()
    with ThreadPoolExecutor(1) as pool:
        pool.submit(assert_same_blobs, net, reference).result()
