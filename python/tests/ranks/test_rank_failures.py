"""What ranks do when one of them dies, hangs, gets a signal, or is not like the others."""

import os
import re
import shutil
import signal
import subprocess
from pathlib import Path

import pytest

from rank_support import (
    CAFFE,
    Job,
    command,
    finish,
    mpirun,
    net_text,
    require,
    write_solver,
)

RANKS = 3
ENDLESS = 'max_iter: 100000000 lr_policy: "fixed" base_lr: 0.01 test_interval: 1000'


def timeout(transport):
    """Long enough for the ranks to start, on a busy machine."""
    return "5" if transport == "mpi" else "8"


def endless_job(interface, transport, database, folder, settings="", middle=("TanH", "")):
    net = net_text(database, RANKS, middle=middle)
    solver = write_solver(folder, "run", net, f"{ENDLESS} {settings}")
    words = command(interface, transport, RANKS, solver)
    return Job(words, folder, CAFFE_RANK_TIMEOUT=timeout(transport))


def assert_named_by_all_others(log, culprit, what):
    for rank in set(range(RANKS)) - {culprit}:
        assert re.search(rf"Rank {rank} gives up: rank {culprit} .*{what}", log), log[-3000:]


@pytest.mark.parametrize(
    ("interface", "culprit", "number", "what"),
    [
        ("cli", 1, signal.SIGKILL, "has died"),
        ("cli", 0, signal.SIGSTOP, "has been stopped"),
        ("python", 0, signal.SIGKILL, "has died"),
        ("python", 2, signal.SIGSTOP, "has been stopped"),
    ],
)
def test_a_lost_rank_is_named_and_the_run_resumes(
    transport, interface, culprit, number, what, database, tmp_path
):
    with endless_job(interface, transport, database, tmp_path, "snapshot: 20") as job:
        job.await_condition(lambda: (tmp_path / "run_iter_20.solverstate").exists())
        os.kill(job.rank_pid(culprit), number)
        assert_named_by_all_others(job.wait(succeeds=False), culprit, what)
    if interface == "python":
        return

    last = max(int(path.stem.split("_")[-1]) for path in tmp_path.glob("run_iter_*.solverstate"))
    solver = write_solver(tmp_path, "resumed", net_text(database, 2), f"max_iter: {last + 10}")
    state = tmp_path / f"run_iter_{last}.solverstate"
    log = finish(command("cli", transport, 2, solver, "--snapshot", state), tmp_path)
    assert re.findall(r"Iteration (\d+) \(", log) == [str(last)]
    assert "weights of all ranks are identical" in log
    assert (tmp_path / f"resumed_iter_{last + 10}.solverstate").exists()


def test_a_rank_that_hangs_in_a_layer_is_named(transport, database, tmp_path):
    middle = ("Python", 'python_param { module: "rank_worker" layer: "Copy" param_str: "1" }')
    with endless_job("python", transport, database, tmp_path, middle=middle) as job:
        assert_named_by_all_others(job.wait(succeeds=False), 1, "hangs")


def test_ranks_that_share_no_memory_ask_over_mpi(database, tmp_path):
    """As those of different hosts do."""
    require("mpi")
    private = ["unshare", "--mount", "sh", "-c", 'mount -t tmpfs none /dev/shm && exec "$@"', "sh"]
    if not shutil.which("unshare") or subprocess.run([*private, "true"]).returncode != 0:
        pytest.skip("cannot mount a /dev/shm for each rank")
    solver = write_solver(tmp_path, "run", net_text(database, RANKS), ENDLESS)
    words = [*mpirun(RANKS), "--mca", "btl", "self,tcp", "--mca", "btl_tcp_if_include", "lo"]
    words += [*private, CAFFE, "train", "--solver", solver, "--rank_timeout", timeout("mpi")]
    with Job(words, tmp_path) as job:
        job.await_log("Iteration 10,")
        os.kill(job.rank_pid(1), signal.SIGSTOP)
        assert_named_by_all_others(job.wait(succeeds=False), 1, "does not answer")


def listening_addresses(pid):
    """The local addresses of a process's TCP and UDP sockets, in /proc's hexadecimal."""
    links = {os.readlink(link) for link in Path(f"/proc/{pid}/fd").iterdir() if link.exists()}
    tables = [Path(f"/proc/{pid}/net/{kind}") for kind in ("tcp", "tcp6", "udp", "udp6")]
    rows = [line.split() for t in tables if t.exists() for line in t.read_text().splitlines()[1:]]
    return {row[1].split(":")[0] for row in rows if f"socket:[{row[9]}]" in links}


def test_signals_to_any_rank_act_on_all_and_sockets_are_local(transport, database, tmp_path):
    with endless_job("cli", transport, database, tmp_path) as job:
        job.await_log("Iteration 10,")
        for rank in range(RANKS):
            assert listening_addresses(job.rank_pid(rank)) <= {"0100007F"}
        os.kill(job.rank_pid(1), signal.SIGHUP)
        job.await_log("Snapshotting solver state")
        os.kill(job.rank_pid(2), signal.SIGTERM)
        log = job.wait()
    assert log.count("Optimization stopped early") == 1
    assert "weights of all ranks are identical" in log
    assert len(list(tmp_path.glob("run_iter_*.solverstate"))) == 2


def test_ctrl_c_in_python_stops_all_at_one_iteration(transport, database, tmp_path):
    with endless_job("python", transport, database, tmp_path) as job:
        job.await_log("Iteration 10,")
        os.kill(job.rank_pid(1), signal.SIGINT)
        log = job.wait()
    assert re.findall(r"rank (\d) was interrupted", log) == ["1"]
    ends = re.findall(r"ended at (\d+)", log)
    assert len(ends) == RANKS
    assert len(set(ends)) == 1


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("base_lr: 0.05", "base_lr: 0.5", "the solver rank 1 has `base_lr: 0.5` where rank 0 has"),
        ("num_output: 10", "num_output: 11", 'layer "scores" of the training net rank 1 has'),
    ],
)
def test_ranks_that_differ_are_refused(transport, old, new, message, database, tmp_path):
    require("mpi")
    first = write_solver(tmp_path, "run", net_text(database, 2), "")
    second = tmp_path / "other.prototxt"
    second.write_text(first.read_text().replace(old, new))
    train = [CAFFE, "train", *(["--gpu=0"] if transport == "nccl" else []), "--solver"]
    log = finish([*mpirun(1), *train, first, ":", "-n", 1, *train, second], tmp_path, False)
    assert message in log
    assert "Iteration" not in log


def test_divergence_ends_every_rank(transport, database, tmp_path):
    net = net_text(database, 2, middle=("Exp", ""))
    solver = write_solver(tmp_path, "run", net, "base_lr: 1e6")
    log = finish(command("cli", transport, 2, solver), tmp_path, succeeds=False)
    assert re.search(r'training has diverged.* first layer at fault is "middle"', log)
    assert "gives up" not in log
    assert not list(tmp_path.glob("*.caffemodel"))
