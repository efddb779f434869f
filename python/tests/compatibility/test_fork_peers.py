"""The forks' layers against OpenCV 4's dnn, PyTorch and torchvision, where those are installed."""

from pathlib import Path

import numpy as np
import pytest

from fork_support import input_layer, layer_text, net_of
from support import assert_close, random

X = random(2, 18, 12, 16)


@pytest.fixture
def dnn():
    cv2 = pytest.importorskip("cv2")
    if not hasattr(cv2.dnn, "readNetFromCaffe"):
        pytest.skip("OpenCV 5 reads no Caffe models")
    return cv2.dnn


def regions(count, width, height):
    """Within an image of that size."""
    dice = np.random.default_rng(1)
    corners = np.sort(dice.uniform(0, [width - 1, height - 1], (count, 2, 2)), axis=1)
    return np.float32(np.column_stack([dice.integers(0, 2, count), corners.reshape(-1, 4)]))


# Axpy is left out: OpenCV 4.14 scales its third bottom, and SENet its second.
@pytest.mark.parametrize(
    ("layer", "inputs"),
    [
        ("Permute permute_param { order: [0, 2, 3, 1] }", [X]),
        ("Normalize norm_param { across_spatial: false channel_shared: false }", [X]),
        ("Normalize", [X]),
        ("ShuffleChannel shuffle_channel_param { group: 3 }", [X]),
        ("Interp interp_param { height: 17 width: 7 }", [X]),
        ("ReLU6", [X * 4]),
        ("Pooling pooling_param { kernel_size: 3 stride: 2 ceil_mode: false }", [X]),
        ("BatchNorm batch_norm_param { scale_bias: true }", [X]),
        ("ConvolutionDepthwise convolution_param { num_output: 18 kernel_size: 3 }", [X]),
        ("Dropout dropout_param { dropout_ratio: 0.25 scale_train: false }", [X]),
        (
            "ROIPooling roi_pooling_param { pooled_h: 3 pooled_w: 2 spatial_scale: 0.25 }",
            [X, regions(40, 60, 44)],
        ),
        (
            "PSROIPooling psroi_pooling_param { output_dim: 2 group_size: 3 spatial_scale: 0.25 }",
            [X, regions(40, 64, 48)],
        ),
    ],
    ids=lambda value: value.split()[0] if isinstance(value, str) else "",
)
def test_opencv_agrees(dnn, layer, inputs):
    net = net_of(layer, *inputs)
    for i, blob in enumerate(net.params.get("it", [])):
        blob.data[...] = 0.5 + np.abs(random(*blob.shape, seed=i))
    net.save("w.caffemodel")
    text = "".join(input_layer(f"x{i}", x.shape) for i, x in enumerate(inputs))
    Path("net.prototxt").write_text(text + layer_text(layer, len(inputs)))
    peer = dnn.readNetFromCaffe("net.prototxt", "w.caffemodel")
    for i, x in enumerate(inputs):
        peer.setInput(np.ascontiguousarray(x), f"x{i}")
    assert_close(net.forward()["y0"], peer.forward(), 1e-4)


@pytest.mark.parametrize(
    ("layer", "section"),
    [
        ("Reorg reorg_param { stride: 2 }", "[reorg]\nstride=2"),
        ("Upsample upsample_param { scale: 3 }", "[upsample]\nstride=3"),
    ],
)
def test_opencvs_darknet_layers_agree(dnn, layer, section):
    x = random(1, 8, 6, 10)
    Path("net.cfg").write_text(f"[net]\nwidth=10\nheight=6\nchannels=8\n{section}\n")
    peer = dnn.readNetFromDarknet("net.cfg")
    peer.setInput(x)
    assert_close(net_of(layer, x).forward()["y0"], peer.forward())


def assert_torch_agrees(net, function):
    """`function` takes x0 as a tensor. Values and gradients are compared."""
    torch = pytest.importorskip("torch")
    x = torch.tensor(net.blobs["x0"].data, requires_grad=True)
    y = function(x)
    assert_close(net.forward()["y0"], y.detach().numpy(), 1e-4)
    diff = np.float32(np.random.default_rng(2).normal(size=y.shape) if y.ndim else 1)
    y.backward(torch.tensor(diff))
    net.blobs["y0"].diff[...] = diff
    net.backward()
    assert_close(net.blobs["x0"].diff, x.grad.numpy(), 1e-4)


def test_torchvisions_roi_pool_agrees(device):
    torch, ops = pytest.importorskip("torch"), pytest.importorskip("torchvision.ops")
    boxes = regions(200, 80, 60)
    layer = "ROIPooling roi_pooling_param { pooled_h: 7 pooled_w: 6 spatial_scale: 0.25 }"
    assert_torch_agrees(
        net_of(layer, X, boxes), lambda x: ops.roi_pool(x, torch.tensor(boxes), (7, 6), 0.25)
    )


def test_torchvisions_ps_roi_pool_agrees(device):
    torch, ops = pytest.importorskip("torch"), pytest.importorskip("torchvision.ops")
    # There a region ends before x2 and y2, and never has an image's last row or column.
    boxes = regions(200, 14, 10).round()
    ends = torch.tensor(boxes + np.float32([0, 0, 0, 1, 1]))
    layer = "PSROIPooling psroi_pooling_param { output_dim: 2 group_size: 3 spatial_scale: 1 }"
    assert_torch_agrees(net_of(layer, X, boxes), lambda x: ops.ps_roi_pool(x, ends, 3))


@pytest.mark.parametrize(
    ("layer", "inputs", "function"),
    [
        (
            "Interp interp_param { height: 29 width: 7 }",
            [X],
            lambda nn, x: nn.interpolate(x, (29, 7), mode="bilinear", align_corners=True),
        ),
        (
            "SmoothL1Loss smooth_l1_loss_param { sigma: 3 }",
            [X, 0 * X],
            lambda nn, x: nn.smooth_l1_loss(x, 0 * x.detach(), reduction="sum", beta=1 / 9) / 2,
        ),
        (
            "NdPooling pooling_param { kernel_shape { dim: [2, 3, 3] } "
            "pad_shape { dim: [1, 1, 0] } stride_shape { dim: [2, 2, 2] } }",
            [X.reshape(2, 3, 6, 12, 16)],
            lambda nn, x: nn.max_pool3d(x, (2, 3, 3), 2, (1, 1, 0)),
        ),
    ],
    ids=["Interp", "SmoothL1Loss", "NdPooling"],
)
def test_pytorch_agrees(device, layer, inputs, function):
    functional = pytest.importorskip("torch.nn.functional")
    assert_torch_agrees(net_of(layer, *inputs), lambda x: function(functional, x))
