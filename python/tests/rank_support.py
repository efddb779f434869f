"""Data, nets and launchers for the tests with real ranks."""

import contextlib
import os
import re
import shutil
import signal
import struct
import subprocess
import sys
import time
import uuid
from pathlib import Path

import numpy as np
import pytest
from google.protobuf import text_format

import caffe
from support import BUILD, ROOT, run

CAFFE = BUILD / "tools/caffe"
WORKER = Path(__file__).with_name("rank_worker.py")
TOTAL_BATCH = 16
PATIENCE = 180


def require(transport):
    """The transports are "mpi", for CPUs under mpirun, and "nccl", for ranks that share GPU 0."""
    if transport == "nccl" and not (caffe.has_nccl() and caffe.gpu_count()):
        pytest.skip("needs a GPU and NCCL")
    if transport == "mpi" and not (
        (BUILD / "lib/libcaffe_mpi.so").exists() and shutil.which("mpirun")
    ):
        pytest.skip("needs a build with MPI")


def write_database(folder):
    """203 noisy images, in which the class is the brightest row. No batch divides them."""
    random = np.random.default_rng(1)
    labels = random.integers(0, 10, 203, np.uint8)
    images = random.integers(0, 160, (len(labels), 12, 12), np.uint8)
    images[np.arange(len(labels)), labels] += 90
    (folder / "images").write_bytes(struct.pack(">4I", 0x803, *images.shape) + images.tobytes())
    (folder / "labels").write_bytes(struct.pack(">2I", 0x801, len(labels)) + labels.tobytes())
    run(
        BUILD / "examples/mnist/convert_mnist_data",
        folder / "images",
        folder / "labels",
        folder / "db",
    )
    return folder / "db"


def net_text(database, ranks, normalize=False, middle=("TanH", "")):
    """Two convolutions, and three inner products of which two share weights.

    `middle` is the type and settings of the layer between those two.
    """
    xavier = 'weight_filler { type: "xavier" }'

    def data(phase, batch):
        return f"""layer {{ name: "data" type: "Data" top: "data" top: "label"
          include {{ phase: {phase} }} transform_param {{ scale: 0.008 mean_value: 90 }}
          data_param {{ source: "{database}" backend: LMDB batch_size: {batch} }} }}"""

    def layer(name, kind, bottom, rest="", top=None):
        blobs = f'bottom: "{bottom}" top: "{top or name}"'
        return f'layer {{ name: "{name}" type: "{kind}" {blobs} {rest} }}'

    def convolution(name, bottom, outputs):
        bias = str(not normalize).lower()
        settings = f"num_output: {outputs} kernel_size: 3 bias_term: {bias} {xavier}"
        layers = [layer(name, "Convolution", bottom, f"convolution_param {{ {settings} }}")]
        if normalize:
            layers.append(layer(f"{name}_norm", "BatchNorm", name, top=name))
            layers.append(
                layer(f"{name}_scale", "Scale", name, "scale_param { bias_term: true }", name)
            )
        return [*layers, layer(f"{name}_tanh", "TanH", name, top=name)]

    def product(name, bottom, outputs, rest=""):
        settings = f"inner_product_param {{ num_output: {outputs} {xavier} }}"
        return layer(name, "InnerProduct", bottom, f"{settings} {rest}")

    shared = 'param { name: "shared" } param { lr_mult: 2 decay_mult: 0 }'
    layers = [
        data("TRAIN", TOTAL_BATCH // ranks),
        data("TEST", 5),
        *convolution("conv1", "data", 8),
        layer("pool", "Pooling", "conv1", "pooling_param { pool: AVE kernel_size: 2 stride: 2 }"),
        *convolution("conv2", "pool", 3),
        product("fc1", "conv2", 27, shared),
        layer("middle", middle[0], "fc1", middle[1]),
        product("fc2", "middle", 27, shared),
        product("scores", "fc2", 10),
        layer("accuracy", "Accuracy", "scores", 'bottom: "label" include { phase: TEST }'),
        layer("loss", "SoftmaxWithLoss", "scores", 'bottom: "label"'),
    ]
    return "\n".join(layers)


def write_solver(folder, name, net, settings):
    """Later settings replace the defaults."""
    param = caffe.proto.caffe_pb2.SolverParameter()
    text_format.Merge(
        f"""base_lr: 0.05 lr_policy: "poly" power: 1 max_iter: 50 weight_decay: 0.001 random_seed: 5
        display: 10 test_interval: 25 test_iter: 7 snapshot_prefix: "{folder / name}"
        net_param {{ {net} }} {settings}""",
        param,
    )
    path = folder / f"{name}.prototxt"
    path.write_text(str(param))
    return path


def read_weights(path):
    """All the blobs of a .caffemodel, end to end."""
    net = caffe.proto.caffe_pb2.NetParameter.FromString(Path(path).read_bytes())
    return np.concatenate([np.array(blob.data) for layer in net.layer for blob in layer.blobs])


def mpirun(ranks):
    words = ["mpirun", "--oversubscribe", "--bind-to", "none", "-n", ranks]
    return [*words, "--allow-run-as-root"] if os.geteuid() == 0 else words


def command(interface, transport, ranks, *arguments):
    """Trains with "cli", or each of some solvers with "python" or "c++"."""
    launcher = mpirun(ranks) if transport == "mpi" else []
    gpus = "cpu" if transport == "mpi" else ",".join("0" * ranks)
    if interface == "cli":
        flags = [] if transport == "mpi" else [f"--gpu={gpus}"]
        return [*launcher, CAFFE, "train", *flags, "--solver", *arguments]
    program = [sys.executable, WORKER] if interface == "python" else [BUILD / "test/run_ranks"]
    return [*launcher, *program, gpus, *arguments]


class Job:
    """A command with ranks, whose processes are known by a mark in their environment."""

    def __init__(self, words, folder, **settings):
        name = uuid.uuid4().hex
        self._mark = f"TEST_JOB={name}".encode()
        self._log = folder / f"{name}.log"
        folders = [ROOT / "python", Path(__file__).parent, os.environ.get("PYTHONPATH", "")]
        env = dict(os.environ, TEST_JOB=name, PYTHONPATH=os.pathsep.join(map(str, folders)))
        env.update(GLOG_minloglevel="0", GLOG_logtostderr="1", OMP_NUM_THREADS="1", **settings)
        with self._log.open("w") as log:
            self._process = subprocess.Popen(
                list(map(str, words)), env=env, stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )
        self.pid = self._process.pid

    def __enter__(self):
        return self

    def __exit__(self, *_):
        while processes := self.processes():
            for pid in processes:
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
        self._process.wait()

    @property
    def log(self):
        return self._log.read_text(errors="replace")

    def processes(self):
        """Those that still run, with their environments."""
        found = {}
        for folder in Path("/proc").glob("[0-9]*"):
            with contextlib.suppress(OSError):
                if self._mark in (settings := (folder / "environ").read_bytes().split(b"\0")):
                    found[int(folder.name)] = settings
        return found

    def rank_pid(self, rank):
        if named := re.search(rf"rank {rank} is process (\d+)", self.log):
            return int(named[1])
        marks = {f"{name}={rank}".encode() for name in ("CAFFE_RANK", "OMPI_COMM_WORLD_RANK")}
        (pid,) = (pid for pid, settings in self.processes().items() if marks & set(settings))
        return pid

    def await_log(self, text):
        self.await_condition(lambda: text in self.log)

    def await_condition(self, holds):
        deadline = time.monotonic() + PATIENCE
        while not holds():
            assert self._process.poll() is None, self.log[-3000:]
            assert time.monotonic() < deadline, self.log[-3000:]
            time.sleep(0.02)

    def wait(self, succeeds=True):
        """Returns the log, once the command has ended and has left no process."""
        status = self._process.wait(PATIENCE)
        assert (status == 0) == succeeds, self.log[-3000:]
        deadline = time.monotonic() + 5
        while self.processes():
            assert time.monotonic() < deadline, f"processes are left: {list(self.processes())}"
            time.sleep(0.02)
        return self.log


def finish(words, folder, succeeds=True, **settings):
    with Job(words, folder, **settings) as job:
        return job.wait(succeeds)
