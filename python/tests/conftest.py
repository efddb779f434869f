import os
import socket

os.environ.setdefault("GLOG_minloglevel", "2")

from pathlib import Path

import pytest

import caffe
import install_support
from rank_support import require, write_database
from support import BUILD


def pytest_addoption(parser):
    """The inputs of the long checks, which docs/internals/testing.md lists."""
    add = parser.getgroup("long checks").addoption
    paths = {"type": lambda path: Path(path).absolute(), "metavar": "PATH"}
    add(
        "--full-length",
        action="store_true",
        help="run the memory jobs whole, and timm's large nets",
    )
    add("--deploy-nets", action="append", **paths, help="a deploy net or a folder of them")
    add("--gradients-net", action="append", **paths, help="PROTOTXT[:BATCH] of a classifier")
    add("--photograph", action="append", **paths, help="FILE[=WORD], with a word of its class")
    add("--timm-seed", type=int, help="draws the architectures of timm to import")
    add("--nvcaffe", **paths, help="a checkout of NVIDIA/caffe")
    add("--fashion-mnist", **paths, help="the folder of Fashion-MNIST's .gz files")


@pytest.fixture(autouse=True)
def fresh_state(tmp_path, monkeypatch):
    """Every test starts on the CPU, seeded, in an empty folder."""
    monkeypatch.chdir(tmp_path)
    caffe.set_mode_cpu()
    caffe.set_precision("fp32")
    caffe.set_random_seed(7)


@pytest.fixture
def gpu():
    if caffe.gpu_count() == 0:
        pytest.skip("no GPU")
    caffe.set_mode_gpu()


@pytest.fixture(params=["cpu", "gpu"])
def device(request):
    """Runs a test in both modes."""
    if request.param == "gpu":
        request.getfixturevalue("gpu")
    return request.param


@pytest.fixture
def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


@pytest.fixture(scope="session")
def database(tmp_path_factory):
    return write_database(tmp_path_factory.mktemp("data"))


@pytest.fixture(scope="session")
def prefix(tmp_path_factory):
    """The installed package, moved after it was installed."""
    folder = tmp_path_factory.mktemp("installed")
    place = ["--prefix", folder / "first", "--component", "Caffe"]
    install_support.run("cmake", "--install", BUILD, *place)
    return (folder / "first").rename(folder / "moved")


@pytest.fixture(params=["mpi", "nccl"])
def transport(request):
    """Runs a test with ranks on CPUs, and with ranks that share a GPU."""
    require(request.param)
    if request.param == "nccl":
        caffe.set_mode_gpu()
    return request.param
