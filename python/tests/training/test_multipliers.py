"""The solver's fields for transformers: `decay_norms_and_biases`, `layer_decay` and recomputing."""

import numpy as np
import pytest

import caffe
from caffe import layers as L
from support import assert_close, random

FILLED = {"axis": -1, "weight_filler": {"type": "xavier"}, "bias_filler": {"value": 0.5}}


def transformer(depth, tokens=5, width=8, batch=2):
    n = caffe.NetSpec()
    n.x = L.Input(shape={"dim": [batch, tokens, width]})
    x = n.embed = L.InnerProduct(n.x, num_output=width, **FILLED)
    for i in range(depth):
        y = n[f"norm{i}"] = L.LayerNorm(x)
        y = n[f"qkv{i}"] = L.InnerProduct(y, num_output=3 * width, **FILLED)
        y = L.GELU(L.Attention(y, heads=2))
        y = n[f"proj{i}"] = L.InnerProduct(y, num_output=width, **FILLED)
        x = L.Eltwise(x, L.DropPath(y, ratio=0.3))
    n.head = L.InnerProduct(x, num_output=1, **FILLED)
    n.loss = L.Reduction(n.head, operation="SUMSQ", coeff=1e-3, loss_weight=1)
    return n.to_proto()


def changes(net, steps=1, **fields):
    """What some steps add to each parameter."""
    settings = {"base_lr": 0.1, "lr_policy": "fixed", "random_seed": 1, **fields}
    solver = caffe.get_solver(settings, net=net)
    solver.net.blobs["x"].data[...] = random(*solver.net.blobs["x"].shape)
    params = {(name, i): x for name, xs in solver.net.params.items() for i, x in enumerate(xs)}
    before = {key: blob.data.copy() for key, blob in params.items()}
    solver.step(steps)
    return {key: blob.data - before[key] for key, blob in params.items()}


def test_norms_and_biases_can_be_spared_from_decay(device):
    net = transformer(1)
    plain, decayed = changes(net), changes(net, weight_decay=0.5)
    spared = changes(net, weight_decay=0.5, decay_norms_and_biases=False)
    assert not np.allclose(plain["norm0", 0], decayed["norm0", 0])
    for key, change in spared.items():
        assert_close(change, (decayed if change.ndim > 1 else plain)[key], 1e-5)


def test_each_block_learns_at_a_share_of_the_next_ones_rate(device):
    net = transformer(2)
    plain, decayed = changes(net, base_lr=10), changes(net, base_lr=10, layer_decay=0.5)
    shares = {"embed": 1 / 8, "head": 1}
    shares |= {f"{name}{i}": 2**i / 4 for name in ("norm", "qkv", "proj") for i in range(2)}
    for (name, i), change in decayed.items():
        assert_close(change, shares[name] * plain[name, i], 1e-4)


@pytest.mark.parametrize("share", [0, 1.5, float("nan")])
def test_a_share_out_of_range_is_refused(share):
    with pytest.raises(caffe.Error, match=r"layer_decay.*above 0 and at most 1"):
        changes(transformer(1), layer_decay=share)


def test_recomputing_activations_changes_no_result(device):
    net = transformer(6)
    plain, recomputed = changes(net, 3), changes(net, 3, recompute_activations=True)
    for key, change in plain.items():
        assert_close(recomputed[key], change, 0 if device == "cpu" else 1e-5)
