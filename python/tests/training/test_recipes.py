"""Averaged weights, lengths in epochs, tests of the whole set, plateaus and early stopping."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import caffe
from run_support import REGRESSION, hdf5_layer, read_state, solver_of, weights_of
from support import ONE_WEIGHT, assert_close, random

WATCHED = 'test_iter: 1 test_interval: 2 snapshot_best: "loss"'


def test_tests_and_snapshots_have_the_average_and_training_the_weights(device):
    plain, solver = solver_of(ONE_WEIGHT), solver_of(ONE_WEIGHT, f"ema_decay: 0.5 {WATCHED}")
    average = 0
    for step in range(14):
        plain.step(1)
        average += (1 - min(0.5, step / (step + 10))) * (weights_of(plain) - average)
    solver.step(14)
    solver.snapshot()
    assert (weights_of(solver) == weights_of(plain)).all()
    saved = caffe.Net(ONE_WEIGHT, caffe.TEST, weights="run_iter_14.caffemodel")
    assert_close(saved.params["fc"][0].data.ravel(), average)
    solver.step(1)
    assert_close(solver.test_nets[0].blobs["loss"].data, (average[0] - 3) ** 2 / 2)


@pytest.mark.parametrize("snapshot_format", ["BINARYPROTO", "HDF5"])
@pytest.mark.parametrize("stop", [4, 7])
def test_a_run_with_all_of_them_resumes_exactly(device, snapshot_format, stop):
    net = hdf5_layer(random(9, 4), "batch_size: 2 shuffle: true") + REGRESSION
    settings = f"""base_lr: 0.05 momentum: 0.9 lr_policy: "plateau" gamma: 0.5 plateau_patience: 2
        ema_decay: 0.9 epochs: 4 test_interval: 2 test_whole_set: true snapshot_best: "loss"
        snapshot_best_goal: "max" snapshot: {stop} snapshot_prefix: "run" random_seed: 3
        snapshot_format: {snapshot_format}"""
    ending = ".h5" * (snapshot_format == "HDF5")
    results = []
    for state in (None, f"run_iter_{stop}.solverstate{ending}"):
        solver = caffe.get_solver(settings, net)
        solver.net.set_lean()
        solver.solve(state)
        saved = caffe.Net(net, caffe.TEST, weights=f"run_iter_20.caffemodel{ending}")
        results.append((*weights_of(solver), *saved.params["fc"][0].data.ravel(), solver.lr))
    assert results[0] == results[1]
    assert 0 < solver.lr < 0.05 / 3


def test_training_stops_once_the_tests_no_longer_improve():
    settings = f"max_iter: 100 early_stop_patience: 3 {WATCHED}"
    for state in (None, "run_iter_6.solverstate"):
        solver = solver_of(ONE_WEIGHT, settings, rate=0)
        solver.solve(state)
        assert solver.iter == 6


def test_epochs_count_batches_and_iter_size():
    solver = solver_of(hdf5_layer(random(9, 4)) + REGRESSION, "epochs: 2 iter_size: 2")
    solver.solve()
    assert solver.iter == 6


@pytest.mark.parametrize("score", ["mean", "mIoU"])
def test_the_whole_set_counts_each_sample_once(device, score):
    pixels = np.random.default_rng(0).integers(256, size=(7, 2, 2, 3), dtype=np.uint8)
    masks = np.random.default_rng(1).integers(3, size=(7, 2, 2), dtype=np.uint8)
    for n in range(7):
        Image.fromarray(pixels[n, ..., ::-1]).save(f"{n}.png")
        Image.fromarray(masks[n]).save(f"mask{n}.png")
    Path("list.txt").write_text("".join(f"{n}.png mask{n}.png\n" for n in range(7)))
    net = """layer { name: "data" type: "ImageMaskData" top: "x" top: "y"
                     image_data_param { source: "list.txt" batch_size: 3 shuffle: true } }
             layer { name: "mean" type: "Reduction" bottom: "x" top: "mean"
                     reduction_param { operation: MEAN } }
             layer { name: "mIoU" type: "MeanIoU" bottom: "x" bottom: "y" top: "mIoU" }"""
    solver = solver_of(net, f'test_whole_set: true test_interval: 1 snapshot_best: "{score}"')
    solver.step(3)
    found = pixels.argmax(3)
    overlaps = [
        ((found == c) & (masks == c)).sum() / ((found == c) | (masks == c)).sum() for c in range(3)
    ]
    solver.snapshot()
    best = read_state("run_iter_3.solverstate").run.best_score
    assert_close(best, pixels.mean() if score == "mean" else np.mean(overlaps))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("epochs: 1 max_iter: 5", "epochs and max_iter are both set"),
        ("epochs: 1", "no data layer that can count"),
        ("test_whole_set: true test_interval: 1", "needs data layers that can count"),
        ("early_stop_patience: 2", "needs snapshot_best"),
        ("ema_decay: 1", r"in \[0, 1\)"),
    ],
)
def test_settings_that_cannot_work_are_refused(settings, message):
    with pytest.raises(caffe.Error, match=message):
        solver_of(ONE_WEIGHT, settings)
