"""Several ranks train what one does with their batches together."""

import json
import re
import sys

import numpy as np
import pytest

import caffe
from rank_support import (
    CAFFE,
    command,
    finish,
    mpirun,
    net_text,
    read_weights,
    require,
    write_solver,
)
from support import ROOT

PYTHON_LAYER = ("Python", 'python_param { module: "rank_worker" layer: "Copy" }')
# Every net has shared weights. The clipping acts in most steps.
ACCUMULATED = "iter_size: 2 clip_gradients: 0.8"
SOLVERS = {
    "sgd": f"momentum: 0.9 {ACCUMULATED}",
    "nesterov": 'type: "Nesterov" momentum: 0.9',
    "adagrad": f'type: "AdaGrad" base_lr: 0.02 delta: 1e-6 {ACCUMULATED}',
    "rmsprop": 'type: "RMSProp" base_lr: 0.002 delta: 1e-6 clip_gradients: 0.5',
    "adadelta": 'type: "AdaDelta" base_lr: 1 momentum: 0.95 delta: 1e-6 iter_size: 3',
    "adam": f'type: "Adam" base_lr: 0.005 momentum: 0.9 delta: 1e-6 {ACCUMULATED}',
    "norm": "momentum: 0.9 batch_norm_across_ranks: true",
}
# rank_worker.py acts on "watched" and "by_hand".
VARIANTS = {
    "adamw": 'type: "AdamW" base_lr: 0.005 momentum: 0.9 delta: 1e-6 weight_decay: 0.1',
    "lars": 'type: "LARS" momentum: 0.9 lars_eta: 0.1 warmup_iter: 5 lr_policy: "cosine"',
    "buckets": f"momentum: 0.9 reduce_bucket_mb: 0.01 {ACCUMULATED}",
    "after_backward": "reduce_bucket_mb: 0.01 layer_wise_reduce: false",
    "watched": f"momentum: 0.9 reduce_bucket_mb: 0.01 {ACCUMULATED}",
    "watched_norm": "reduce_bucket_mb: 0.01 batch_norm_across_ranks: true",
    "python_layer": "reduce_bucket_mb: 0.01 iter_size: 2",
    "averaged": "momentum: 0.9 ema_decay: 0.8 snapshot: 50",
    "by_hand": 'lr_policy: "fixed"',
}
HALVES = {
    "bf16_net": 'precision: "bf16"',
    "fp16_net": 'precision: "fp16" reduce_precision: "fp16"',
}
CASES = SOLVERS | VARIANTS | HALVES | {"bf16": 'reduce_precision: "bf16"', "own_layer": ""}


def solver_for(case, database, folder, ranks):
    middle = PYTHON_LAYER if case == "python_layer" else ("TanH", "")
    if case == "own_layer":
        middle = ("OwnCopy" if ranks > 1 else "Power", "")
    net = net_text(database, ranks, "norm" in case, middle)
    return write_solver(folder, f"{case}{ranks}", net, CASES[case])


def assert_like_one_rank(case, database, folder, file, tolerance=1e-4):
    solver = caffe.get_solver(solver_for(case, database, folder, 1))
    solver.net.save(folder / "start")
    solver.solve()
    alone = read_weights(folder / f"{case}1_iter_50.caffemodel")
    assert abs(alone - read_weights(folder / "start")).max() > 0.02
    weights = read_weights(file)
    print(f"{file.name}: off by {abs(weights - alone).max():.1e}")
    np.testing.assert_allclose(weights, alone, rtol=0, atol=tolerance)


def train_by_protocol(cases, transport, ranks, database, folder, tolerance=1e-4):
    solvers = [solver_for(case, database, folder, ranks) for case in cases]
    finish(command("python", transport, ranks, *solvers), folder)
    for case in cases:
        files = [folder / f"{case}{ranks}.rank{rank}" for rank in range(ranks)]
        assert len({read_weights(file).tobytes() for file in files}) == 1, case
        averages = folder / f"{case}{ranks}_iter_50.caffemodel"
        weights = averages if case == "averaged" else files[0]
        assert_like_one_rank(case, database, folder, weights, tolerance)


@pytest.mark.parametrize("ranks", [2, 4])
def test_python_protocol_matches_one_rank(transport, ranks, database, tmp_path):
    train_by_protocol(SOLVERS, transport, ranks, database, tmp_path)


def test_other_ways_to_train_match_one_rank(transport, database, tmp_path):
    train_by_protocol(VARIANTS, transport, 2, database, tmp_path)


def test_half_precision_buckets_come_close(transport, database, tmp_path):
    train_by_protocol(["bf16"], transport, 2, database, tmp_path, tolerance=5e-3)


def test_gpu_ranks_in_half_precision_come_close(gpu, database, tmp_path):
    require("nccl")
    train_by_protocol(HALVES, "nccl", 2, database, tmp_path, tolerance=1e-2)


@pytest.mark.parametrize("ranks", [2, 4])
def test_cpp_run_matches_one_rank(transport, ranks, database, tmp_path):
    cases = [*SOLVERS, "own_layer"]
    solvers = [solver_for(case, database, tmp_path, ranks) for case in cases]
    log = finish(command("c++", transport, ranks, *solvers), tmp_path)
    assert log.count("weights of all ranks are identical") == len(cases)
    mains = solvers[0].with_suffix(".prototxt.mains").read_text().split()
    assert len(mains) == (ranks if transport == "mpi" else 1)
    for case in cases:
        assert_like_one_rank(
            case, database, tmp_path, tmp_path / f"{case}{ranks}_iter_50.caffemodel"
        )


@pytest.mark.parametrize("case", SOLVERS)
@pytest.mark.parametrize("ranks", [2, 4])
def test_command_line_matches_one_rank(transport, ranks, case, database, tmp_path):
    log = finish(
        command("cli", transport, ranks, solver_for(case, database, tmp_path, ranks)), tmp_path
    )
    assert "weights of all ranks are identical" in log
    assert ("Gradient clipping" in log) == ("clip_gradients" in CASES[case])
    assert ("That is slow" in log) == (transport == "nccl")
    assert_like_one_rank(case, database, tmp_path, tmp_path / f"{case}{ranks}_iter_50.caffemodel")


@pytest.mark.parametrize("case", ["nesterov", "python_layer"])
def test_the_log_is_that_of_one_rank(transport, case, database, tmp_path):
    """Once each, with the mean loss of all ranks and the scores of all their test batches."""
    device = ["--gpu=0"] if transport == "nccl" else []
    solvers = [solver_for(case, database, tmp_path, ranks) for ranks in (1, 2)]
    logs = [
        finish([CAFFE, "train", *device, "--solver", solvers[0]], tmp_path),
        finish(command("cli", transport, 2, solvers[1]), tmp_path),
    ]
    pattern = r"(?:, loss|Test net output #\d: \w+|, lr) = (\S+)"
    alone, together = (np.array(re.findall(pattern, log), float) for log in logs)
    assert len(alone) == 17
    np.testing.assert_allclose(together, alone, rtol=1e-3)
    assert logs[1].count("Snapshotting to") == logs[1].count("Solver scaffolding") == 1


def test_each_rank_runs_a_part_of_a_test(transport, database, tmp_path):
    solver = write_solver(tmp_path, "run", net_text(database, 2), "max_iter: 3 test_interval: 2")
    log = finish(command("python", transport, 2, solver), tmp_path)
    labels = np.fromfile(database.with_name("labels"), np.uint8, offset=8).astype(float)
    # The second test has batches 7 to 13, of five records each.
    for rank, last_batch in enumerate([10, 13]):
        assert f"rank {rank} last tested {labels[5 * last_batch :][:5].tolist()}" in log


def test_a_trace_shows_buckets_sent_during_backward(transport, database, tmp_path):
    solver = solver_for("buckets", database, tmp_path, 2)
    finish(command("cli", transport, 2, solver, "--trace", tmp_path / "trace.json"), tmp_path)
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    names = [event["name"] for event in events]
    assert names.count("update") == names.count("all-reduce bucket 0") == 1
    assert names.count("data: Data") == 2
    assert {"lane 0", "ranks"} <= {event["args"].get("name") for event in events}
    if transport == "mpi":  # On a GPU, so small a net is a race.
        assert names.index("all-reduce bucket 0") < names.index("pack bucket 1")
        assert any(
            name.startswith("conv1:") for name in names[names.index("all-reduce bucket 0") :]
        )


def test_caffe_train_in_one_call(transport, database, tmp_path):
    solver = solver_for("python_layer", database, tmp_path, 2)
    if transport == "mpi":
        finish(
            [*mpirun(2), sys.executable, "-c", f"import caffe; caffe.train('{solver}')"], tmp_path
        )
    else:
        assert caffe.train(solver, gpus=[0, 0]) == str(
            tmp_path / "python_layer2_iter_50.caffemodel"
        )
    assert_like_one_rank(
        "python_layer", database, tmp_path, tmp_path / "python_layer2_iter_50.caffemodel"
    )


def test_caffe_train_without_ranks(database, tmp_path):
    solver = solver_for("sgd", database, tmp_path, 1)
    assert caffe.train(solver) == str(tmp_path / "sgd1_iter_50.caffemodel")
    with pytest.raises(caffe.RankError, match=r"rank \d exited with status 1"):
        caffe.train(solver, gpus=[998, 999])
    caffe.set_solver_count(2)
    try:
        with pytest.raises(caffe.RankError, match="mpirun"):
            caffe.NCCL(caffe.get_solver(solver), caffe.NCCL.new_uid())
    finally:
        caffe.set_solver_count(1)


def test_a_world_of_one_trains_without_mpi(database, tmp_path):
    solver = solver_for("sgd", database, tmp_path, 1)
    for interface in ("cli", "python", "c++"):
        words = command(interface, "mpi", 1, solver)[len(mpirun(1)) :]
        assert "Iteration 40," in finish(words, tmp_path, WORLD_SIZE="1", MASTER_ADDR="localhost")


@pytest.mark.parametrize("launcher", ["train.py", "mpirun", "torchrun", "by hand"])
def test_gpu_ranks_meet_under_each_launcher(launcher, database, tmp_path):
    require("nccl")
    caffe.set_mode_gpu()
    solver = solver_for("sgd", database, tmp_path, 2)
    train = [CAFFE, "train", "--gpu=0", "--solver", solver]
    if launcher == "train.py":
        words = [sys.executable, ROOT / "python/train.py", "--solver", solver, "--timing"]
        words += ["--gpus", 0, 0]
    elif launcher == "mpirun":
        require("mpi")
        words = [*mpirun(2), *train]
    elif launcher == "torchrun":
        pytest.importorskip("torch")
        words = [sys.executable, "-m", "torch.distributed.run", "--no-python", "--nproc-per-node=2"]
        words += ["--master-addr=127.0.0.1", *train]
    else:
        # Another form of 127.0.0.1, so that they meet as ranks of several hosts would.
        script = 'RANK=1 NCCL_HOSTID=b "$@" & RANK=0 NCCL_HOSTID=a "$@" && wait $!'
        words = ["env", "WORLD_SIZE=2", "NCCL_COMM_ID=0x7f000001:29777", "NCCL_SOCKET_IFNAME=lo"]
        words += ["NCCL_RAS_ENABLE=0", "sh", "-c", script, "sh", *train]
    assert "Ranks: 2, over NCCL" in finish(words, tmp_path)
    assert_like_one_rank("sgd", database, tmp_path, tmp_path / "sgd2_iter_50.caffemodel")


@pytest.mark.parametrize("ranks", [2, 4])
def test_epochs_and_the_whole_test_set_are_one_ranks(transport, ranks, database, tmp_path):
    """A test that took one of the 203 images twice, or none, would have another loss."""
    recipe = """epochs: 3 test_interval_epochs: 1 test_whole_set: true
      lr_policy: "plateau" snapshot_best: "accuracy" """
    solvers = []
    for count in (1, ranks):
        solvers.append(tmp_path / f"whole{count}.prototxt")
        solvers[-1].write_text(
            f"base_lr: 0.05 gamma: 0.5 random_seed: 5 ema_decay: 0.8 {recipe} "
            f"net_param {{ {net_text(database, count)} }}"
        )
    device = ["--gpu=0"] if transport == "nccl" else []
    logs = [
        finish([CAFFE, "train", *device, "--solver", solvers[0]], tmp_path),
        finish(command("cli", transport, ranks, solvers[1]), tmp_path),
    ]
    pattern = r"Test net output #\d: \w+ = (\S+)"
    alone, together = (np.array(re.findall(pattern, log), float) for log in logs)
    assert len(alone) == 8
    np.testing.assert_allclose(together, alone, rtol=1e-4)
