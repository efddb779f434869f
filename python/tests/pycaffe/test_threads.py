"""Threads: whatever team OpenMP grants, forks, binding, quotas and busy hosts."""

import ctypes
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import caffe
from rank_support import CAFFE, mpirun, require
from support import run

CPUS = sorted(os.sched_getaffinity(0))[:2]
two_cpus = pytest.mark.skipif(len(CPUS) < 2, reason="needs two CPUs")

PRELUDE = """
import os, sys, caffe, numpy as np
def convolution(settings="num_output: 32 group: 2"):
    caffe.set_random_seed(1)
    net = caffe.Net('''force_backward: true
      layer { name: "x" type: "Input" top: "x"
              input_param { shape { dim: 8 dim: 32 dim: 32 dim: 32 } } }
      layer { name: "c" type: "Convolution" bottom: "x" top: "c"
              convolution_param { kernel_size: 3 weight_filler { type: "xavier" } %s } }'''
      % settings, caffe.TRAIN)
    net.blobs["x"].data[...] = np.random.default_rng(0).normal(size=(8, 32, 32, 32))
    return net
def gradient(net):
    net.clear_param_diffs()
    net.backward(c=net.forward()["c"].copy())
    return net.params["c"][0].diff.copy()
def threads():
    return [int(thread) for thread in os.listdir("/proc/self/task")]
"""


@pytest.fixture(autouse=True)
def default_openmp(monkeypatch):
    for name in [name for name in os.environ if name.startswith(("OMP_", "GOMP_"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "1")


def script(text, settings="", launcher=()):
    confined = ["taskset", "-c", ",".join(map(str, CPUS)), "env", *settings.split()]
    return run(*confined, *launcher, sys.executable, "-c", PRELUDE + text).stdout.strip()


@pytest.mark.parametrize(
    "settings",
    ["OMP_THREAD_LIMIT=1", "OMP_THREAD_LIMIT=3", "OMP_DYNAMIC=true", "OMP_MAX_ACTIVE_LEVELS=0"],
)
def test_gradients_are_right_with_fewer_threads_than_were_asked_for(settings):
    compare = """
for settings in ("num_output: 32 group: 32", "num_output: 32 group: 2", "num_output: 4"):
    plain = convolution(settings)
    plain.set_reference(True)
    want = gradient(plain)
    print(abs(gradient(convolution(settings)) - want).max() / abs(want).max())
"""
    errors = script(compare, f"OMP_NUM_THREADS=5 {settings}").split()
    assert [float(error) < 1e-4 for error in errors] == [True] * 3


def test_a_forked_child_runs_its_parents_net_and_its_own_on_a_full_team():
    fork = """
import signal
net = convolution()
want = gradient(net)
if os.fork() == 0:
    signal.alarm(60)
    same = [(gradient(each) == want).all() for each in (net, convolution())]
    os._exit(0 if all(same) and len(threads()) >= 3 else 1)
print(os.wait()[1], (gradient(net) == want).all())
"""
    assert script(fork, "OMP_NUM_THREADS=3") == "0 True"


@two_cpus
@pytest.mark.skipif(not Path("/proc/self/schedstat").exists(), reason="needs scheduler statistics")
def test_threads_sleep_beside_other_work_and_give_the_same_bits():
    """A thread that sleeps at barriers gives up its CPU several times in every pass."""
    if hasattr(ctypes.CDLL(caffe._core.__file__), "kmp_set_blocktime"):
        pytest.skip("LLVM's OpenMP yields its CPU without sleeping")
    beside_busy_processes = """
import resource, subprocess
def sleeps():
    return resource.getrusage(resource.RUSAGE_SELF).ru_nvcsw
net = convolution()
want = gradient(net)
busy = [subprocess.Popen(["sh", "-c", "while :; do :; done"]) for _ in range(3)]
try:
    before = sleeps()
    same = all((gradient(net) == want).all() for _ in range(40))
    print(same, sleeps() - before > 40)
finally:
    for process in busy:
        process.kill()
"""
    # With this count, a thread that spins never sleeps.
    assert script(beside_busy_processes, "GOMP_SPINCOUNT=10G") == "True True"


@two_cpus
@pytest.mark.parametrize(
    "binding", ["OMP_PROC_BIND=true", "OMP_PLACES=threads", "GOMP_CPU_AFFINITY", "mpirun"]
)
def test_decoders_are_not_confined_with_the_main_thread(binding, database):
    launcher = []
    if binding == "mpirun":
        require("mpi")
        launcher = [word if word != "none" else "hwthread" for word in mpirun(1)]
        binding = ""
    elif binding == "GOMP_CPU_AFFINITY":
        if len(CPUS) < os.cpu_count():
            pytest.skip("OpenMP's places hide the rest of taskset's mask")
        binding += f"={CPUS[0]}"
    masks = f"""
before = set(threads())
net = caffe.Net('''layer {{ name: "d" type: "Data" top: "x"
    data_param {{ source: "{database}" backend: LMDB batch_size: 4 }} }}''', caffe.TEST)
net.forward()
started = set(threads()) - before
print(len(os.sched_getaffinity(0)), *{{len(os.sched_getaffinity(each)) for each in started}})
"""
    assert script(masks, f"OMP_NUM_THREADS=1 {binding}", launcher) == "1 2"


@two_cpus
def test_thread_counts_follow_the_cgroups_quota():
    limit = """mount -t tmpfs none /sys/fs/cgroup && cd /sys/fs/cgroup && mkdir cpu &&
        echo 80000 100000 | tee cpu.max > cpu/cpu.max && exec "$@" """
    limited = ["unshare", "--mount", "sh", "-c", limit, "sh"]
    if subprocess.run([*limited, "true"]).returncode != 0:
        pytest.skip("cannot mount a private /sys/fs/cgroup")
    report = run(*limited, CAFFE, "doctor").stdout
    assert "threads 1, cores 1" in report
    assert re.search(r"Decoders: .*, threads 1;", report)
    in_new_thread = """
import threading
def work():
    gradient(convolution())
    print(len(threads()))
threading.Thread(target=work).start()
"""
    assert script(in_new_thread, launcher=limited) == "2"
    assert int(script(in_new_thread, "OMP_NUM_THREADS=2", limited)) > 2
    if hasattr(ctypes.CDLL(caffe._core.__file__), "openblas_get_num_threads"):
        blas = "import ctypes; print(ctypes.CDLL(caffe._core.__file__).openblas_get_num_threads())"
        assert script(blas, launcher=limited) == "1"
