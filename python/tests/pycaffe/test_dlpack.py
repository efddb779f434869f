import gc

import numpy as np
import pytest

import caffe
from support import ONE_WEIGHT, assert_close, mlp, mlp_by_numpy, random


def test_numpy_shares_data_and_diff():
    blob = mlp().blobs["x"]
    data, diff = np.from_dlpack(blob), np.from_dlpack(blob.dlpack("diff"))
    blob.data[...], blob.diff[...] = random(2, 3), 4
    assert (data == random(2, 3)).all() and (diff == 4).all() and data.dtype == np.float32
    assert np.shares_memory(data, blob.data)


def test_export_follows_passes_and_outlives_the_net():
    net = mlp()
    y = np.from_dlpack(net.blobs["y"])
    net.forward(x=random(2, 3))
    want, _ = mlp_by_numpy(net, random(2, 3))
    del net
    gc.collect()
    assert_close(y, want)


def test_blob_without_axes():
    net = caffe.Net(ONE_WEIGHT, caffe.TEST)
    net.forward()
    assert np.from_dlpack(net.blobs["loss"]).tolist() == 4.5


def test_both_versions_of_the_protocol():
    blob = mlp().blobs["x"]
    assert '"dltensor"' in repr(blob.__dlpack__())
    assert '"dltensor_versioned"' in repr(blob.__dlpack__(max_version=(1, 2)))
    assert blob.__dlpack_device__() == (1, 0)


def test_impossible_requests():
    blob = mlp().blobs["x"]
    with pytest.raises(BufferError, match="copy"):
        blob.__dlpack__(copy=True)
    with pytest.raises(BufferError, match="not on"):
        blob.__dlpack__(dl_device=(8, 0))
    with pytest.raises(ValueError, match="grad"):
        blob.dlpack("grad")


def test_torch_reads_and_writes_across_passes(device):
    torch = pytest.importorskip("torch")
    net = mlp()
    x, y = torch.from_dlpack(net.blobs["x"]), torch.from_dlpack(net.blobs["y"])
    dx = torch.from_dlpack(net.blobs["x"].dlpack("diff"))
    assert x.is_cuda == (device == "gpu")
    for seed in range(4):
        x.copy_(torch.from_numpy(values := random(2, 3, seed=seed)))
        net._forward(0, 3)
        net.blobs["y"].diff[...] = 1
        net._backward(3, 0)
        want, gradient = mlp_by_numpy(net, values)
        assert_close(y.cpu().numpy(), want)
        assert_close(dx.cpu().numpy(), gradient)


def test_gpu_torch_in_half_precision_on_another_stream(gpu):
    torch = pytest.importorskip("torch")
    net = mlp()
    net.set_precision("bf16")
    x = torch.from_dlpack(net.blobs["x"])
    assert x.data_ptr() == net.blobs["x"]._gpu_data_ptr
    for seed in range(4):
        x.copy_(torch.from_numpy(values := random(2, 3, seed=seed)))
        net._forward(0, 3)
        with torch.cuda.stream(torch.cuda.Stream()):
            y = torch.from_dlpack(net.blobs["y"]).cpu().numpy()
        assert_close(y, mlp_by_numpy(net, values)[0], 0.1)


def test_gpu_cupy_edits_weights(gpu):
    cupy = pytest.importorskip("cupy")
    net, x = mlp(), random(2, 3)
    bias = cupy.from_dlpack(net.params["fc2"][1])
    before = net.forward(x=x)["y"].copy()
    bias.set(np.full(2, 10, np.float32))
    assert_close(net.forward(x=x)["y"], before + 10)
    assert_close(np.from_dlpack(net.blobs["y"].dlpack(device="cpu")), before + 10)


def test_gpu_tensor_and_host_view_both_keep_their_writes(gpu):
    torch = pytest.importorskip("torch")
    net = mlp()
    x = torch.from_dlpack(net.blobs["x"])
    x[...] = 1
    assert net.blobs["x"].data.tolist() == [[1, 1, 1], [1, 1, 1]]
    net.blobs["x"].data[0] = 2
    x[1, 0] = 3
    net._forward(0, 3)
    assert x.tolist() == [[2, 2, 2], [3, 1, 1]]
    assert net.blobs["x"].data[1, 2] == 1
    x[1, 2] = 4
    del x
    assert net.blobs["x"].data.tolist() == [[2, 2, 2], [3, 1, 4]]


def test_gpu_tensor_is_live_in_a_solvers_callbacks(gpu, tmp_path):
    torch = pytest.importorskip("torch")
    (tmp_path / "solver").write_text(f'net_param {{ {ONE_WEIGHT} }} base_lr: 1 lr_policy: "fixed"')
    solver = caffe.get_solver(str(tmp_path / "solver"))
    weight = solver.net.params["fc"][0]
    gradient, seen = torch.from_dlpack(weight.dlpack("diff")), []

    def halve():
        seen.append(gradient.item())
        gradient.mul_(0.5)

    solver.add_callback(on_gradients_ready=halve)
    solver.step(2)
    assert (seen, weight.data.item()) == ([-3, -1.5], 2.25)
