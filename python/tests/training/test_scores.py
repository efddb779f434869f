"""A test's scores are what they say, and a test leaves the training net alone."""

import re
from pathlib import Path

import h5py
import numpy as np
import pytest

import caffe
from rank_support import CAFFE, command, finish, write_solver
from run_support import REGRESSION, hdf5_layer, solver_of, weights_of
from support import ONE_WEIGHT, random, run

IGNORED = 9
# In batches of three, with 3, 1, 0 and 2 labels that count. Class 3 has none.
LABELS = np.array([0, 0, 1, 9, 9, 1, 9, 9, 9, 2, 9, 0])
GUESSES = np.array([0, 0, 1, 0, 1, 0, 2, 2, 2, 2, 1, 1])
SCORES = [4 / 6, 2 / 3, 1 / 2, 1, 0]


def scored_net():
    with h5py.File("rows.h5", "w") as file:
        file["x"], file["label"] = np.eye(4, dtype=np.float32)[GUESSES], np.float32(LABELS)
    Path("rows.txt").write_text("rows.h5\n")
    return f"""
        layer {{ name: "data" type: "HDF5Data" top: "x" top: "label"
                 hdf5_data_param {{ source: "rows.txt" batch_size: 3 }} }}
        layer {{ name: "gain" type: "Scale" bottom: "x" top: "y" }}
        layer {{ name: "copy" type: "Power" bottom: "label" top: "computed" }}
        layer {{ name: "hits" type: "Accuracy" bottom: "y" bottom: "computed" top: "all" top: "each"
                 accuracy_param {{ ignore_label: {IGNORED} }} }}
        layer {{ name: "loss" type: "SoftmaxWithLoss" bottom: "y" bottom: "computed" top: "loss"
                 loss_param {{ ignore_label: {IGNORED} }} }}"""


def logged_scores(log):
    return [float(value) for value in re.findall(r"(?:\]|Test net.*:) (?:all|each) = (\S+)", log)]


@pytest.fixture
def solver_file(tmp_path):
    path = write_solver(tmp_path, "run", scored_net(), "max_iter: 0")
    path.write_text(path.read_text().replace("test_iter: 7", "test_iter: 4"))
    return path


def test_accuracy_is_over_all_the_labels_that_count(device, solver_file):
    flags = ["--gpu=0"] if device == "gpu" else []
    log = run(CAFFE, "train", "--solver", solver_file, *flags).stderr
    assert logged_scores(log) == pytest.approx(SCORES, abs=1e-5)
    Path("net.prototxt").write_text(scored_net())
    words = ["test", "--model=net.prototxt", "--weights=run_iter_0.caffemodel", "--iterations=4"]
    assert logged_scores(run(CAFFE, *words, *flags).stderr) == pytest.approx(SCORES, abs=1e-5)


def test_ranks_add_up_the_labels_that_count(transport, solver_file, tmp_path):
    log = finish(command("cli", transport, 3, solver_file), tmp_path)
    assert logged_scores(log) == pytest.approx(SCORES, abs=1e-5)


def normalized_net(settings=""):
    norm = f"""layer {{ name: "norm" type: "BatchNorm" bottom: "x" top: "x"
                       batch_norm_param {{ {settings} }} }}"""
    return hdf5_layer(random(11, 4)) + norm + REGRESSION


def test_tests_leave_the_training_statistics_alone(device):
    net = normalized_net("use_global_stats: false")
    plain, tested = (
        solver_of(net, f"random_seed: 1 {tests}") for tests in ("", "test_iter: 3 test_interval: 2")
    )
    for solver in (plain, tested):
        solver.step(5)
    tested.test_nets[0].forward()
    np.testing.assert_array_equal(weights_of(tested), weights_of(plain))


def test_a_users_layer_cannot_move_the_training_net_in_a_test():
    counter = """layer { name: "count" type: "Python" top: "x" param { lr_mult: 0 }
                         python_param { module: "sample_layers" layer: "PassCounter" } }"""
    solver = solver_of(counter + REGRESSION, "test_iter: 3 test_interval: 2")
    solver.step(5)
    assert solver.net.params["count"][0].data == 5


def test_the_last_test_scores_the_saved_weights(device):
    solver = solver_of(normalized_net(), "max_iter: 4 display: 2 test_iter: 1 test_interval: 4")
    solver.solve()
    restored = solver_of(normalized_net())
    restored.restore("run_iter_4.solverstate")
    np.testing.assert_array_equal(weights_of(solver), weights_of(restored))


@pytest.mark.parametrize(
    "schedule", ['"poly"', '"cosine"', '"step"', '"plateau"', '"fixed" momentum_policy: "poly"']
)
def test_a_solver_that_only_scores_needs_no_schedule(schedule):
    settings = f"lr_policy: {schedule} test_iter: 1 test_interval: 9 snapshot_after_train: false"
    solver = caffe.get_solver(settings, net=ONE_WEIGHT)
    solver.solve()
    assert solver.test_nets[0].blobs["loss"].data == 4.5
    with pytest.raises(caffe.SolverError, match="policy"):
        solver.step(1)


def test_the_cpu_flag_overrides_the_solvers_mode(solver_file):
    solver_file.write_text(solver_file.read_text() + "solver_mode: GPU device_id: 99")
    words = [CAFFE, "train", "--solver", solver_file]
    assert "--cpu" in run(*words, status=1).stderr
    assert "Use CPU." in run(*words, "--cpu").stderr
    assert "not both" in run(*words, "--cpu", "--gpu=0", status=1).stderr
