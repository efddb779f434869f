"""A loss that is not finite ends a run, with its iteration and the first layer at fault."""

import numpy as np
import pytest

import caffe
from run_support import (
    REGRESSION,
    hdf5_layer,
    python_layer,
    saved_iterations,
    solver_of,
    weights_of,
)
from support import ONE_WEIGHT, random


def rows_with(value, row):
    rows = 0.5 + abs(random(80, 4)) / 10
    rows[row, 2] = value
    return rows


def behind(kind, place="x", settings=""):
    """REGRESSION, behind a layer of that type."""
    layer = f'layer {{ name: "middle" type: "{kind}" bottom: "x" top: "{place}" {settings} }}'
    return layer + REGRESSION.replace('bottom: "x"', f'bottom: "{place}"')


# It is not finite either, but no loss depends on it.
BYSTANDER = """
layer { name: "minus" type: "Power" bottom: "x" top: "minus" power_param { scale: -1 } }
layer { name: "aside" type: "Log" bottom: "minus" top: "aside" }
"""


@pytest.mark.parametrize(("iter_size", "iteration"), [(1, 19), (3, 6)])
@pytest.mark.parametrize(
    ("value", "layers", "finding"),
    [
        (np.nan, REGRESSION, r'"data" \(HDF5Data\): its top "x" holds NaN'),
        (-1, behind("Log", "y"), r'"middle" \(Log\): its top "y" holds NaN'),
        (200, behind("Exp"), r'"middle" \(Exp\): its top "x" holds inf'),
        (1e30, BYSTANDER + REGRESSION, r'"bend" \(Power\): its top "error" holds inf'),
    ],
    ids=["data", "log", "in place", "overflow"],
)
def test_the_first_layer_at_fault_is_named(device, value, layers, finding, iter_size, iteration):
    net = hdf5_layer(rows_with(value, 39)) + layers
    settings = f"random_seed: 1 iter_size: {iter_size}"
    solver = solver_of(net, f"{settings} snapshot: 2", rate=0.001)
    with pytest.raises(caffe.Error, match=f"loss of iteration {iteration} is .*{finding}"):
        solver.step(100)
    assert solver.iter == iteration
    assert saved_iterations() == list(range(2, iteration + 1, 2))

    # The weights are those that gave that loss, and can go on past the bad batch.
    sound = solver_of(net, settings, rate=0.001)
    sound.step(iteration)
    np.testing.assert_array_equal(weights_of(solver), weights_of(sound))
    solver.step(2)
    assert np.isfinite(weights_of(solver)).all()
    assert (weights_of(solver) != weights_of(sound)).any()


@pytest.mark.parametrize("loss", ["SoftmaxWithLoss", "HingeLoss", "SigmoidCrossEntropyLoss"])
def test_no_loss_hides_scores_that_are_nan(device, loss):
    labels = "dim: [2, 4]" if "Sigmoid" in loss else "dim: 2"
    net = f"""{hdf5_layer(rows_with(np.nan, 7))}
      layer {{ name: "y" type: "DummyData" top: "y" dummy_data_param {{ shape {{ {labels} }} }} }}
      layer {{ name: "fc" type: "InnerProduct" bottom: "x" top: "fc"
               inner_product_param {{ num_output: 4 weight_filler {{ type: "xavier" }} }} }}
      layer {{ name: "loss" type: "{loss}" bottom: "fc" bottom: "y" top: "loss" }}"""
    with pytest.raises(caffe.Error, match=r'iteration 3 is NaN.* at fault is "data"'):
        solver_of(net).step(20)


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
@pytest.mark.parametrize(
    "kinds", [["ReLU"], ["BatchNorm", "ReLU"], ["ReLU", "Pooling"]], ids="-".join
)
def test_fused_kernels_hide_no_nan(device, kinds, precision):
    if (device, precision) == ("cpu", "bf16"):
        pytest.skip("not every CPU has bf16")
    images = random(40, 8, 12, 12)
    images[7, 1, 3, 3] = np.nan
    net = f"""{hdf5_layer(images)}
      layer {{ name: "conv" type: "Convolution" bottom: "x" top: "0" convolution_param {{
               num_output: 16 kernel_size: 3 weight_filler {{ type: "xavier" }} }} }}"""
    for index, kind in enumerate(kinds):
        window = "pooling_param { kernel_size: 2 stride: 2 }" if kind == "Pooling" else ""
        blobs = f'bottom: "{index}" top: "{index + 1}"'
        net += f'layer {{ name: "{kind}" type: "{kind}" {blobs} {window} }}'
    net += REGRESSION.replace('bottom: "x"', f'bottom: "{len(kinds)}"')
    with pytest.raises(caffe.Error, match=r'iteration 3 is NaN.* at fault is "data"'):
        solver_of(net, f'precision: "{precision}"', rate=1e-4).step(15)


def test_a_python_layer_with_a_bad_batch_is_named(device):
    with pytest.raises(caffe.Error, match=r'iteration 4 is NaN.*"data" \(Python\)'):
        solver_of(python_layer("Counter", 4) + REGRESSION).step(20)


def test_weights_that_are_not_finite_are_named(device):
    solver = solver_of(ONE_WEIGHT)
    solver.step(2)
    solver.net.params["fc"][0].data[...] = np.inf
    with pytest.raises(caffe.Error, match=r'iteration 2 is .*"fc" \(InnerProduct\): its weights'):
        solver.step(20)


@pytest.mark.parametrize("steps", [1, 20])
def test_weights_that_are_not_finite_never_replace_a_snapshot(device, steps):
    solver = solver_of(ONE_WEIGHT, "snapshot: 1 snapshot_keep: 1")
    solver.step(1)
    good = weights_of(solver)
    solver.lr = 3e38  # The loss before this update is finite.
    with pytest.raises(caffe.Error, match=r'training has diverged.*"fc"'):
        solver.step(steps)
    with pytest.raises(
        caffe.Error, match=r'(weights of layer "fc"|"fc".*its weights) are not finite'
    ):
        solver.snapshot()
    assert saved_iterations() == [1]
    solver.resume()
    assert weights_of(solver) == good


def test_an_overflow_that_the_loss_scale_absorbs_is_no_divergence(gpu):
    net = hdf5_layer(random(8, 8) * 30) + REGRESSION
    solver = solver_of(net, 'precision: "fp16" snapshot: 1', rate=1e-5)
    start = weights_of(solver)
    solver.step(1)
    np.testing.assert_array_equal(weights_of(solver), start)
    solver.step(30)
    assert np.isfinite(weights_of(solver)).all()
    assert (weights_of(solver) != start).any()
