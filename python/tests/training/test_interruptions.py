"""`caffe train` under signals, kills and a full disk."""

import os
import random
import re
import signal
import subprocess
import time
from pathlib import Path

import numpy as np
import pytest

from rank_support import (
    CAFFE,
    PATIENCE,
    Job,
    command,
    finish,
    net_text,
    read_weights,
    require,
    write_solver,
)
from run_support import folder_contents, read_state, saved_iterations
from support import ONE_WEIGHT, run

NEVER = 2_000_000_000
AUGMENTATION = "crop_size: 12 pad: 2 mirror: true random_erasing { probability: 0.5 }"


def noisy_net(database, ranks):
    net = net_text(database, ranks, normalize=True, middle=("Dropout", ""))
    net = net.replace("transform_param {", f"transform_param {{ {AUGMENTATION}", 1)
    return net.replace("backend: LMDB", "backend: LMDB shuffle: true")


def train_command(transport, ranks, solver, *flags):
    if ranks > 1:
        return command("cli", transport, ranks, solver, *flags)
    return [
        CAFFE,
        "train",
        "--solver",
        solver,
        *flags,
        *(["--gpu=0"] if transport == "nccl" else []),
    ]


def newest(folder):
    return max(saved_iterations(folder), default=0)


@pytest.mark.parametrize(
    ("device", "ranks", "precision"),
    [
        ("cpu", 1, "fp32"),
        ("cpu", 2, "fp32"),
        ("gpu", 1, "bf16"),
        ("gpu", 1, "fp16"),
        ("gpu", 2, "bf16"),
    ],
)
def test_five_kills_change_nothing(device, ranks, precision, database, tmp_path, request):
    transport = "nccl" if device == "gpu" else "mpi"
    if device == "gpu":
        request.getfixturevalue("gpu")
    if ranks > 1:
        require(transport)

    def words(name, iterations):
        folder = tmp_path / name
        folder.mkdir(exist_ok=True)
        settings = f"""max_iter: {iterations} momentum: 0.9 base_lr: 0.02 lr_policy: "multistep"
            gamma: 0.7 stepvalue: [30, 90, 200, 500] average_loss: 20 test_interval: 35
            snapshot: 7 snapshot_keep: 2 precision: "{precision}" """
        solver = write_solver(folder, "run", noisy_net(database, ranks), settings)
        return train_command(transport, ranks, solver, "--resume", "--deterministic")

    # The run has no end until the kills are over, so that each falls inside it on any machine.
    broken, starts = tmp_path / "broken", []
    for _ in range(5):
        with Job(words("broken", NEVER), tmp_path) as job:
            starts.append(newest(broken))
            job.await_condition(lambda: newest(broken) > starts[-1])
            time.sleep(random.uniform(0, 0.2))
        assert (f"Resuming from {broken}/run_iter_{starts[-1]}." in job.log) == (starts[-1] > 0)
    starts.append(newest(broken))
    end = starts[-1] + 80
    logs = [finish(words(name, end), tmp_path) for name in ("broken", "unbroken")]
    print(f"resumed at {starts[1:]}, and ended at {end}")

    ends = [tmp_path / name / f"run_iter_{end}" for name in ("broken", "unbroken")]
    weights = [stem.with_suffix(".caffemodel").read_bytes() for stem in ends]
    assert weights[0] == weights[1]
    states = [read_state(stem.with_suffix(".solverstate")) for stem in ends]
    for state in states:
        state.ClearField("learned_net")
        state.run.ClearField("run_id")
        state.run.ClearField("start_time")
    assert states[0] == states[1]
    assert len(states[0].run.rank) == ranks
    reports = [re.findall(r"(?:loss|accuracy|lr) = \S+", log) for log in logs]
    assert reports[0] == reports[1][-len(reports[0]) :]
    assert not list(broken.glob(".*"))


@pytest.mark.parametrize(("before", "after"), [(1, 2), (2, 1)])
def test_another_number_of_ranks_goes_on_in_the_data(transport, before, after, database, tmp_path):
    def train(name, ranks, iterations):
        settings = f'max_iter: {iterations} lr_policy: "fixed" momentum: 0.9'
        solver = write_solver(tmp_path, name, net_text(database, ranks), settings)
        finish(train_command(transport, ranks, solver, "--resume"), tmp_path)
        return read_weights(tmp_path / f"{name}_iter_{iterations}.caffemodel")

    train("run", before, 9)
    np.testing.assert_allclose(train("run", after, 20), train("unbroken", 1, 20), atol=1e-4)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.parametrize(
    ("settings", "cue"),
    [
        ("", b"Iteration 0, lr"),
        ("snapshot_after_train: false snapshot_format: HDF5", b"Iteration 0, lr"),
        (f"test_interval: 5 test_iter: {NEVER} test_initialization: false", b"Testing net"),
    ],
)
def test_a_signal_saves_and_stops_with_the_log_closed(number, settings, cue, tmp_path):
    solver = Path("solver.prototxt")
    solver.write_text(
        f"""base_lr: 0.1 lr_policy: "fixed" max_iter: {NEVER} display: 1000000
        snapshot_prefix: "run" net_param {{ {ONE_WEIGHT} }} {settings}"""
    )
    env = dict(os.environ, GLOG_minloglevel="0", GLOG_logtostderr="1")
    child = subprocess.Popen([CAFFE, "train", "--solver", solver], stderr=subprocess.PIPE, env=env)
    try:
        assert any(cue in line for line in child.stderr)
        child.stderr.close()
        child.send_signal(number)
        assert child.wait(PATIENCE) == 0
    finally:
        child.kill()
    (iteration,) = saved_iterations()
    assert iteration > 0


@pytest.mark.parametrize("form", ["BINARYPROTO", "HDF5"])
def test_a_full_disk_stops_the_run_and_leaves_the_folder_as_it_was(form, database, tmp_path):
    folder = tmp_path / "out"
    folder.mkdir()
    net = net_text(database, 1)
    settings = f'type: "Adam" base_lr: 0.001 lr_policy: "fixed" snapshot: 5 snapshot_format: {form}'
    finish(
        train_command("mpi", 1, write_solver(folder, "run", net, f"{settings} max_iter: 5")),
        tmp_path,
    )
    solver = write_solver(folder, "run", net, f"{settings} max_iter: {NEVER} snapshot_keep: 1")
    before = folder_contents(folder)
    # There is room for the weights, but not for the state.
    (weights,) = folder.glob("*.caffemodel*")
    for flags in (["--resume"], []):
        done = subprocess.run(
            [
                "prlimit",
                f"--fsize={weights.stat().st_size}",
                *train_command("mpi", 1, solver, *flags),
            ],
            env=dict(os.environ, GLOG_logtostderr="1"),
            capture_output=True,
            text=True,
            timeout=PATIENCE,
        )
        assert done.returncode == 1
        assert re.search(r"cannot write .*run_iter_\d+\.solverstate.*too large", done.stderr)
        if not flags:
            (folder / ".run_iter_started").unlink()  # A new run's note, for --resume.
        assert folder_contents(folder) == before


@pytest.mark.parametrize("call", ["solve()", f"step({NEVER})"])
@pytest.mark.parametrize("after_train", ["true", "false"])
def test_sigterm_saves_before_it_ends_a_script(call, after_train, tmp_path):
    settings = f"""base_lr: 0.1 lr_policy: "fixed" max_iter: {NEVER} snapshot_prefix: "run"
        snapshot_after_train: {after_train} net_param {{ {ONE_WEIGHT} }}"""
    script = f"""import caffe, os, signal
solver = caffe.get_solver({settings!r})
solver.add_callback(lambda: solver.iter == 5 and os.kill(os.getpid(), signal.SIGTERM), lambda: 0)
solver.{call}
print("went on")"""
    assert run("-c", script, status=-signal.SIGTERM).stdout == ""
    assert saved_iterations(tmp_path) == [6]
