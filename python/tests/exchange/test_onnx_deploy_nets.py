"""Exports whole deploy nets with random weights, and compares ONNX Runtime's outputs with ours."""

import math
import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pytest

import caffe
from support import ROOT

pytest.importorskip("onnxruntime")
pytest.importorskip("caffe.onnx", exc_type=ImportError)

TOLERANCE = 1e-4
# Types with one of these in their name are linear in their blobs.
LINEAR = ("Convolution", "Deconvolution", "InnerProduct")


def deploy_nets(paths: list[Path]) -> Iterator[Path]:
    """Files as they are, and from folders every prototxt that is fed by Input layers alone."""
    for path in paths:
        if not path.is_dir():
            yield path
            continue
        for file in sorted(path.rglob("*.prototxt")):
            if "solver" not in file.name:
                sources = {layer.type for layer in caffe.read_net(file).layer if not layer.bottom}
                if sources == {"Input"}:
                    yield file


def noise(shapes: dict[str, tuple[int, ...]], seed: int) -> dict[str, np.ndarray]:
    """Each channel of each item has a mean of its own, which poolings do not average away."""
    normal = np.random.default_rng(seed).standard_normal
    return {
        name: normal(shape, np.float32) + normal(shape[:2] + (1,) * len(shape[2:]), np.float32)
        for name, shape in shapes.items()
    }


def draw_weights(net: caffe.Net) -> None:
    """Random weights, scaled layer by layer so that the signal neither dies nor explodes."""
    random = np.random.default_rng(0)
    shapes = {name: tuple(net.blobs[name].shape) for name in net.inputs}
    for name, values in noise(shapes, 0).items():
        net.blobs[name].data[...] = values
    for index, layer in enumerate(net.layers):
        blobs = [blob.data for blob in layer.blobs]
        for place, blob in enumerate(blobs):
            values = random.random(blob.shape, np.float32)
            if layer.type in ("BatchNorm", "BN", "Normalize", "PReLU", "Scale"):
                is_shift = place == 0 if layer.type == "BatchNorm" else place in (1, 2)
                blob[...] = (values - 0.5) / 2 if is_shift else (values + 1) / 2
            else:
                blob[...] = (2 * values - 1) * math.sqrt(3 * len(blob) / blob.size) / (place + 1)
        net._forward(index, index)
        if any(kind in layer.type for kind in LINEAR):
            top = net._blobs[net._top_ids(index)[0]].data
            if len(blobs) == 2 and top.ndim == 4 and top[0, 0].size >= 64:
                # With the whole mean left in, it drowns what sets images apart. With none, other
                # images than this one make the signal explode.
                means = top.mean(axis=(0, 2, 3)) / 2
                blobs[1] -= means
                top -= means[:, None, None]
            # Mostly positive, or a last ReLU over few outputs could leave nothing.
            gain = math.copysign(1, top.mean()) / np.sqrt(np.mean(np.square(top)))
            for array in (top, *blobs):
                array *= gain


def with_batch_of_one(path: Path) -> caffe.Net:
    """Or with its own, if it takes no other."""
    net = caffe.Net(path, caffe.TEST)
    for name in net.inputs:
        net.blobs[name].reshape(1, *net.blobs[name].shape[1:])
    try:
        net.reshape()
    except caffe.NetError:
        return caffe.Net(path, caffe.TEST)
    return net


def pytest_generate_tests(metafunc):
    usual = [ROOT / "models" / name for name in ("lenet", "resnet14")]
    paths = list(deploy_nets(metafunc.config.getoption("deploy_nets") or usual))
    assert paths, "there is no deploy net in --deploy-nets"
    metafunc.parametrize("path", paths, ids=lambda path: f"{path.parent.name}/{path.name}")


def test_onnx_runtime_gives_our_outputs(path):
    net = with_batch_of_one(path)
    draw_weights(net)
    # Probabilities are small and hide errors, so the scores before a Softmax are compared too.
    last = caffe.read_net(path).layer[-1]
    outputs = [*net.outputs, *(last.bottom if last.type == "Softmax" else ())]
    with warnings.catch_warnings(record=True) as batch_is_fixed:
        warnings.simplefilter("ignore")
        warnings.simplefilter("always", caffe.onnx.ConversionWarning)
        conversion = caffe.onnx.export_net(path, net, outputs=outputs)
    for batch in [None] if batch_is_fixed else [1, 2]:
        ours, theirs = conversion.run_both(noise(conversion.input_shapes(batch), 1))
        for name, values in ours.items():
            assert values.shape == theirs[name].shape, name
            largest, difference = np.abs(values).max(), np.abs(values - theirs[name]).max()
            print(f"{name}, batch {batch or 'fixed'}: {difference / largest:.1e} of the largest")
            assert difference <= TOLERANCE * min(largest, 1), name
            # If another input gave much the same output, agreement would say little.
            earlier = np.resize(net.blobs[name].data, values.shape)
            assert np.abs(values - earlier).max() > 10 * TOLERANCE * largest, name
