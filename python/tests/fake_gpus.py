"""Runs programs on the stand-in for two GPUs and NCCL (src/caffe/test/programs/fake_gpus.cpp)."""

import pytest

from rank_support import Job
from support import BUILD

LIBRARY = BUILD / "test/libfake_gpus.so"
needs_fake_gpus = pytest.mark.skipif(not LIBRARY.exists(), reason="needs a build with NCCL")

# Only layers whose kernels are Doppio's own: cuBLAS and cuDNN need a real GPU.
LAYERS = """
layer { name: "norm" type: "BatchNorm" bottom: "x" top: "norm" }
layer { name: "a" type: "Scale" bottom: "norm" top: "a" scale_param { bias_term: true } }
layer { name: "tanh" type: "TanH" bottom: "a" top: "tanh" }
layer { name: "b" type: "Scale" bottom: "tanh" top: "b" }
layer { name: "loss" type: "Reduction" bottom: "b" top: "loss" loss_weight: 1 }
"""
NET = f"""
layer {{ name: "x" type: "Input" top: "x"
         input_param {{ shape {{ dim: 2 dim: 8 dim: 4 dim: 4 }} }} }} {LAYERS}"""
SOLVER = f"""net_param {{ {NET} }} base_lr: 0.1 lr_policy: "fixed" max_iter: 12
    snapshot_after_train: false reduce_bucket_mb: 0.0001"""


def start(words, folder, **settings):
    return Job(words, folder, LD_PRELOAD=str(LIBRARY), FAKE_GPUS=str(folder), **settings)


def logs(folder):
    """The lines of each process that has used a GPU."""
    return [path.read_text().splitlines() for path in folder.glob("*.calls")]


def lines_of(log, kind):
    return [line.removeprefix(f"{kind} ") for line in log if line.startswith(f"{kind} ")]


def gpus_used(log):
    return {int(line.split()[0]) for line in lines_of(log, "gpu")}


def joins(folder):
    """What each rank has told NCCL, by rank."""
    return sorted(line for log in logs(folder) for line in lines_of(log, "join"))
