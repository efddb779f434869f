"""A blob belongs to its GPU, and ranks agree on their CUDA graphs."""

import sys

import pytest

from fake_gpus import NET, SOLVER, gpus_used, lines_of, logs, needs_fake_gpus, start
from rank_support import CAFFE, mpirun, require
from support import BUILD

pytestmark = needs_fake_gpus

PRELUDE = f"""
import caffe, gc, threading, numpy as np
from concurrent.futures import ThreadPoolExecutor
def net_on(gpu):
    caffe.set_device(gpu)
    caffe.set_mode_gpu()
    return caffe.Net({NET!r}, caffe.TRAIN)
def in_new_thread(work):
    with ThreadPoolExecutor() as pool:
        return pool.submit(work).result()
caffe.set_precision("bf16")  # So that reading a blob takes a kernel.
"""


def run_script(text, folder):
    with start([sys.executable, "-c", PRELUDE + text], folder) as job:
        output = job.wait()
    (log,) = logs(folder)
    assert lines_of(log, "foreign") == []
    return output, log


@pytest.mark.parametrize(
    "work",
    [
        "[blob.data.sum() + blob.diff.sum() for blob in net.blobs.values()]",
        "net.params['a'][0].diff.sum(), net.save('weights')",
        "net.blobs['a']._gpu_data_ptr, net.blobs['a']._gpu_diff_ptr",
        "net.blobs['a'].dlpack(device='gpu').__dlpack__(stream=7)",
        "net.blobs['a'].reshape(100, 100)",
        "net.forward(), net.backward()",  # A new thread is in CPU mode.
        "globals().pop('net') and gc.collect()",
    ],
    ids=["read", "save", "pointers", "dlpack", "grow", "run on the CPU", "free"],
)
def test_another_thread_uses_only_the_nets_gpu(work, tmp_path):
    text = f"""
net = net_on(1)
net.forward(), net.backward()
in_new_thread(lambda: ({work}))
"""
    _, log = run_script(text, tmp_path)
    assert gpus_used(log) == {1}


def test_a_blob_is_read_on_its_gpu_while_another_is_current(tmp_path):
    text = """
net = net_on(1)
net.forward(x=np.full((2, 8, 4, 4), 3))
blob = net.blobs["x"]
blob._gpu_data_ptr  # Now only the GPU has its values.
caffe.set_device(0)
capsule = blob.__dlpack__(dl_device=(2, 1))
print("got", blob.data.mean(), net.blobs["b"].data.shape, blob.__dlpack_device__())
try:
    blob.__dlpack__(dl_device=(2, 0))
except BufferError as error:
    print(error)
"""
    output, log = run_script(text, tmp_path)
    assert "got 3.0 (2, 8, 4, 4) (2, 1)" in output
    assert "its own GPU" in output
    assert [line for line in log if line.startswith("gpu 0")] == ["gpu 0 cudaSetDevice"]


def test_an_exported_tensor_describes_its_blob(tmp_path):
    text = """
import ctypes, struct
blob = net_on(1).blobs["x"]
capsule = blob.__dlpack__(max_version=(1, 0))
pointer = ctypes.pythonapi.PyCapsule_GetPointer
pointer.restype, pointer.argtypes = ctypes.c_void_p, (ctypes.py_object, ctypes.c_char_p)
tensor = ctypes.string_at(pointer(capsule, b"dltensor"), 48)
data, *kind, shape, strides, offset = struct.unpack("PiiiBBHPPQ", tensor)
sizes = [struct.unpack("4q", ctypes.string_at(each, 32)) for each in (shape, strides)]
print("got", data + offset == blob._gpu_data_ptr, kind, *sizes)
"""
    output, _ = run_script(text, tmp_path)
    assert "got True [2, 1, 4, 2, 32, 1] (2, 8, 4, 4) (128, 16, 4, 1)" in output


def test_a_thread_on_another_gpu_can_save_a_solver_but_not_step_it(tmp_path):
    text = f"""
caffe.set_device(1)
caffe.set_mode_gpu()
solver = caffe.get_solver({SOLVER!r} + ' snapshot_prefix: "run"')
solver.step(3)
try:
    in_new_thread(lambda: (caffe.set_mode_gpu(), solver.snapshot(), solver.step(1)))
except caffe.DeviceError as error:
    print(error)
solver.step(1)
"""
    output, log = run_script(text, tmp_path)
    assert "on GPU 1 cannot be used on GPU 0" in output
    assert gpus_used(log) == {1}
    assert (tmp_path / "run_iter_3.caffemodel").exists()


@pytest.mark.parametrize("kind", ["Scale", "Python"])
def test_nets_on_two_gpus_cannot_share_weights(kind, tmp_path):
    layer = f"""layer {{ name: "x" type: "Input" top: "x"
                 input_param {{ shape {{ dim: 2 dim: 3 }} }} }}
        layer {{ name: "a" type: "{kind}" bottom: "x" top: "a"
                 python_param {{ module: "__main__" layer: "OwnKernel" }} }}"""
    text = f"""
class OwnKernel(caffe.Layer):
    def setup(self, bottom, top): self.blobs.add_blob(3)
    def reshape(self, bottom, top): top[0].reshape(3)
    def forward(self, bottom, top): self.blobs[0]._gpu_data_ptr
caffe.set_mode_gpu()
nets = []
for gpu in (0, 1):
    caffe.set_device(gpu)
    nets.append(caffe.Net({layer!r}, caffe.TEST))
    nets[gpu].share_with(nets[0])
    try:
        nets[gpu].forward()
    except caffe.DeviceError as error:
        print(error)
"""
    output, _ = run_script(text, tmp_path)
    assert output.count("a blob that is on GPU 0 cannot be used on GPU 1") == 1


RANK = f"""
import caffe, sys
caffe.use_launcher_rank([0, 1])
rank = caffe.solver_rank()
solver = caffe.get_solver({SOLVER!r} + " " + sys.argv[1])
net, nccl = solver.net, caffe.NCCL(solver)
exec(sys.argv[2])
solver.add_callback(nccl)
for step in range(24):
    exec(sys.argv[3])
    solver.step(1)
"""


@pytest.mark.parametrize("launcher", ["shared memory", "tcp", "mpi"])
@pytest.mark.parametrize(
    ("settings", "first", "each_step", "some_graphs"),
    [
        ("", "", "", True),
        ("iter_size: 2 batch_norm_across_ranks: true", "", "", True),
        ("", "", "net.blobs['x'].reshape(3 if rank and step % 3 == 0 else 2, 8, 4, 4)", True),
        ("", "", "net.blobs['x'].reshape(2 + rank * step, 8, 4, 4)", False),
        ("", "rank or net.after_backward(lambda layer: None)", "", None),
        ("", "rank or solver.add_callback(lambda: None, lambda: None)", "", None),
    ],
    ids=["alike", "batch norm", "two shapes", "new shapes", "hook", "callback"],
)
def test_ranks_agree_on_which_exchanges_are_captured(
    launcher, settings, first, each_step, some_graphs, free_port, tmp_path
):
    words = [sys.executable, "-c", RANK, settings, first, each_step]
    if launcher == "mpi":
        require("mpi")
        words = [*mpirun(2), *words]
    else:
        both = 'RANK=1 LOCAL_RANK=1 "$@" & RANK=0 LOCAL_RANK=0 "$@" && wait $!'
        local = 1 if launcher == "tcp" else 2
        words = ["env", f"LOCAL_WORLD_SIZE={local}", "WORLD_SIZE=2", "sh", "-c", both, "sh", *words]
    with start(words, tmp_path, NCCL_COMM_ID=f"127.0.0.1:{free_port}") as job:
        job.wait()
    first_rank, second_rank = (lines_of(log, "exchange") for log in logs(tmp_path))
    assert first_rank == second_rank
    assert some_graphs in (None, any(how.startswith("graph") for how in first_rank))


def test_caffe_train_returns_the_weights_of_its_ranks(tmp_path):
    settings = SOLVER.replace("snapshot_after_train: false", 'snapshot_prefix: "run"')
    text = f"import caffe; print('saved', caffe.train({settings!r}, 'all'))"
    with start([sys.executable, "-c", text], tmp_path) as job:
        assert "saved run_iter_12.caffemodel" in job.wait()
    assert (tmp_path / "run_iter_12.caffemodel").exists()


@pytest.mark.parametrize("interface", ["cli", "python", "c++", "world of one"])
def test_each_rank_of_a_host_uses_only_its_own_gpu(interface, tmp_path):
    (tmp_path / "solver.prototxt").write_text(SOLVER)
    words = [CAFFE, "train", "--solver", "solver.prototxt", "--gpu", "all"]
    if interface == "python":
        words = [sys.executable, "-c", "import caffe; caffe.train('solver.prototxt', 'all')"]
    elif interface == "c++":
        words = [BUILD / "test/run_ranks", "0,1", "solver.prototxt"]
    elif interface == "world of one":
        words = ["env", "WORLD_SIZE=1", "MASTER_ADDR=localhost", *words]
    with start(words, tmp_path) as job:
        assert "Ranks: 2, over NCCL" in job.wait()
    assert sorted(tuple(gpus_used(log)) for log in logs(tmp_path)) == [(0,), (1,)]
