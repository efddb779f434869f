"""Which snapshots are written and kept, and that all files stay whole."""

import fcntl
import resource
from contextlib import contextmanager
from pathlib import Path

import h5py
import numpy as np
import pytest

import caffe
from caffe.draw import draw_net_to_file
from caffe.proto import caffe_pb2
from run_support import (
    REGRESSION,
    folder_contents,
    hdf5_layer,
    saved_iterations,
    solver_of,
    weights_of,
)
from support import MLP, ONE_WEIGHT, mlp, random


@contextmanager
def room_for(size):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


@pytest.mark.parametrize("form", ["BINARYPROTO", "HDF5"])
def test_snapshots_in_the_background_are_those_of_their_iterations(device, form):
    # Its weights take several pieces to leave a GPU.
    net = hdf5_layer(random(6, 900_000) / 1000) + REGRESSION
    settings = f"random_seed: 1 snapshot_diff: true snapshot_format: {form}"
    solver_of(net, f"{settings} snapshot: 2").step(5)
    assert saved_iterations() == [2, 4]
    live, restored = solver_of(net, settings), solver_of(net, settings)
    live.step(2)
    restored.restore(next(Path().glob("run_iter_2.solverstate*")))
    np.testing.assert_array_equal(weights_of(restored), weights_of(live))
    if form == "BINARYPROTO":
        saved = caffe_pb2.NetParameter.FromString(Path("run_iter_2.caffemodel").read_bytes())
        np.testing.assert_array_equal(saved.layer[1].blobs[1].diff, live.net.params["fc"][1].diff)
    for solver in (live, restored):
        solver.step(1)
    np.testing.assert_array_equal(weights_of(restored), weights_of(live))


def test_a_callback_finds_the_last_snapshot():
    solver = caffe.get_solver('lr_policy: "fixed" snapshot: 1 snapshot_prefix: "run"', ONE_WEIGHT)
    seen = []
    solver.add_callback(lambda: seen.append(saved_iterations()))
    solver.step(3)
    assert seen == [[], [1], [1, 2]]


def test_a_failed_write_stops_the_steps_and_can_be_repeated():
    solver = solver_of(ONE_WEIGHT, "snapshot: 3")
    with room_for(10), pytest.raises(caffe.FileError, match=r"write run_iter_3\.caffemodel"):
        solver.step(10**9)
    assert folder_contents() == {}
    solver.snapshot()
    assert saved_iterations() == [solver.iter]


def test_a_folder_that_is_missing_is_refused_before_the_first_step():
    for settings in ("snapshot: 5", 'test_iter: 1 test_interval: 5 snapshot_best: "loss"'):
        solver = caffe.get_solver(
            f'lr_policy: "fixed" snapshot_prefix: "no/run" {settings}', ONE_WEIGHT
        )
        with pytest.raises(caffe.SolverError, match="no/run"):
            solver.step(5)
        assert solver.iter == 0


@pytest.mark.parametrize(("prefix", "reason"), [("run", "Is a directory"), ("r" * 250, "too long")])
def test_a_last_name_that_cannot_be_taken_is_refused_before_training(prefix, reason):
    Path("run_iter_9.solverstate").mkdir()
    settings = f'lr_policy: "fixed" max_iter: 9 snapshot_prefix: "{prefix}"'
    solver = caffe.get_solver(settings, ONE_WEIGHT)
    with pytest.raises(caffe.SolverError, match=f"_iter_9.*{reason}"):
        solver.solve()
    assert solver.iter == 0


def test_only_the_temporaries_of_dead_writers_are_removed():
    names = [".run_iter_1.caffemodel.7-0.tmp", ".run_iter_2.caffemodel.8-0.tmp", ".other.9-0.tmp"]
    for name in names:
        Path(name).touch()
    with open(names[1], "w") as alive:
        fcntl.flock(alive, fcntl.LOCK_EX)
        solver_of(ONE_WEIGHT, "snapshot: 1").step(1)
    assert [Path(name).exists() for name in names] == [False, True, True]


def test_a_write_removes_what_a_killed_one_left_of_its_file():
    names = [".w.caffemodel.7-0.tmp", ".w.caffemodel.notes.tmp", ".w.caffemodel.h5.8-0.tmp"]
    for name in names:
        Path(name).touch()
    caffe.Net(ONE_WEIGHT, caffe.TEST).save("w.caffemodel")
    assert [Path(name).exists() for name in names] == [False, True, True]


def test_a_folder_is_listed_only_at_its_first_write():
    net = caffe.Net(ONE_WEIGHT, caffe.TEST)
    early, late = Path(".second.7-0.tmp"), Path(".second.8-0.tmp")
    early.touch()
    net.save("first")
    late.touch()
    net.save("second")
    assert (early.exists(), late.exists()) == (False, True)


def test_the_last_few_are_kept():
    others = ["run_iter_1.caffemodel", "run_iter_99.caffemodel", "run_iter_99.solverstate"]
    for name in others:
        Path(name).touch()
    solver_of(ONE_WEIGHT, "snapshot: 2 snapshot_keep: 2 max_iter: 9").solve()
    ours = [f"run_iter_{n}.{ending}" for n in (8, 9) for ending in ("caffemodel", "solverstate")]
    assert set(folder_contents()) == {*others, *ours}


@pytest.mark.parametrize(
    ("goal", "choose"), [("", np.argmin), ('snapshot_best_goal: "max"', np.argmax)]
)
def test_the_best_is_kept_across_a_resume(device, goal, choose):
    # Momentum makes the weight overshoot, so the best loss is not the last.
    plain, losses = solver_of(ONE_WEIGHT), []
    for _ in range(21):
        plain.step(1)
        losses.append(plain.loss)
    settings = (
        f'test_iter: 1 test_interval: 1 snapshot: 5 snapshot_keep: 1 snapshot_best: "loss" {goal}'
    )
    for end in (12, 20):
        solver = solver_of(ONE_WEIGHT, f"{settings} max_iter: {end}")
        solver.resume()
        solver.solve()
        assert saved_iterations() == [choose(losses[: end + 1]), end]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ('snapshot_best: "los"', 'did you mean "loss"'),
        ('snapshot_best: "loss" snapshot_best_goal: "low"', '"low"'),
        ('snapshot_best_goal: "min"', "needs snapshot_best"),
        ("snapshot_keep: -1", "snapshot_keep is -1"),
    ],
)
def test_wrong_settings_are_refused(settings, message):
    with pytest.raises(caffe.SolverError, match=message):
        solver_of(ONE_WEIGHT, f"test_iter: 1 test_interval: 1 {settings}")


def draw(path):
    pytest.importorskip("pydot")
    draw_net_to_file(caffe_pb2.NetParameter(name=MLP), path)


@pytest.mark.parametrize(
    "write", [lambda path: mlp().save(path), lambda path: mlp().save_hdf5(path), draw]
)
def test_a_full_disk_leaves_the_earlier_file(write):
    write("file.gv")
    before = folder_contents()
    with room_for(20), pytest.raises((caffe.FileError, OSError), match=r"file\.gv"):
        write("file.gv")
    assert folder_contents() == before


OUTPUT = """
layer { name: "in" type: "Input" top: "x" top: "y"
        input_param { shape { dim: [1, 50000] } shape { dim: 1 } } }
layer { name: "out" type: "HDF5Output" bottom: "x" bottom: "y"
        hdf5_output_param { file_name: "out.h5" } }
"""


def append(net, *labels):
    for label in labels:
        net.blobs["y"].data[...] = label
        net.forward()


def stored_labels():
    with h5py.File("out.h5") as file:
        assert len(file["data"]) == len(file["label"])
        return file["label"][...].ravel().tolist()


def test_hdf5_output_keeps_its_batches_when_the_disk_is_full():
    net = caffe.Net(OUTPUT, caffe.TEST)
    append(net, 0, 1, 2)
    with (
        room_for(Path("out.h5").stat().st_size + 1000),
        pytest.raises(caffe.FileError, match=r"out\.h5"),
    ):
        append(net, 3)
    assert stored_labels() == [0, 1, 2]
    append(net, 4, 5)
    del net
    assert stored_labels() == [0, 1, 2, 4, 5]
    assert list(folder_contents()) == ["out.h5"]


def test_hdf5_output_bears_a_reader_and_a_second_writer():
    first, second = caffe.Net(OUTPUT, caffe.TEST), caffe.Net(OUTPUT, caffe.TEST)
    append(first, 0, 1)
    with h5py.File("out.h5") as reader:
        append(first, 2, 3, 4)
        assert len(reader["label"]) == 2
    append(second, 5)
    append(first, 6, 7)
    assert stored_labels() == list(range(8))
